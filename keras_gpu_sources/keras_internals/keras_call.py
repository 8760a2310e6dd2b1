"""The `fit`, `evaluate` or `predict` that is reading a source, as its frames tell it.

Keras tells a data adapter nothing: not which method is calling, nor its arguments, nor the model.
They are read here, from the frame of that call. Where a frame is not as expected, this raises.
"""

import dataclasses
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

import keras

from keras_gpu_sources.keras_internals.errors import KerasChangedError

_EPOCH_ITERATOR = "keras.src.trainers.epoch_iterator"
_TRAINER = f"keras.src.backend.{keras.backend.backend()}.trainer"
# For each method, a local variable that is first bound after Keras has built the model.
_BOUND_AFTER_BUILDING = {"fit": "epoch", "evaluate": "logs", "predict": "outputs"}
_STEPS = "`steps` (in `fit`, `validation_steps`)"


def trainer_frames() -> Iterator[FrameType]:
    """The frames of Keras's trainer that enclose the caller, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_globals.get("__name__") == _TRAINER:
            yield frame
        frame = frame.f_back


class DataArguments(NamedTuple):
    """What was passed beside a data set."""

    steps: int | None
    steps_name: str
    y: Any = None
    sample_weight: Any = None


@dataclasses.dataclass(frozen=True)
class KerasCall:
    """One such call, and its arguments."""

    method: str
    model: Any
    data: DataArguments
    steps_per_execution: int
    is_building: bool  # Keras only wants shapes and dtypes, to build the model
    has_compiled_loss: bool
    # The rest is for `fit` alone.
    validation_x: Any = None
    validation: DataArguments | None = None
    batch_size: int | None = None
    class_weight: Any = None
    has_users_callbacks: bool = False
    epochs: range = range(0)
    epoch: int = 0
    kept: dict[str, Any] = dataclasses.field(default_factory=dict)  # for as long as the call lasts

    @property
    def steps_run(self) -> int | None:
        """The step count that was given, rounded up to whole executions as Keras does."""
        steps, each = self.data.steps, self.steps_per_execution
        return -(-steps // each) * each if steps else None

    @classmethod
    def find(cls) -> "KerasCall":
        frame = _calling_method()
        method, names = frame.f_code.co_name, frame.f_locals
        try:
            iterator = names["epoch_iterator"]
            if iterator._enumerate_iterator.__module__ != _EPOCH_ITERATOR:
                raise KerasChangedError("its epoch iterator has moved")
            steps_name = "`steps_per_epoch`" if method == "fit" else _STEPS
            given = () if method == "predict" else (names["y"], names["sample_weight"])
            call = cls(
                method,
                names["self"],
                DataArguments(iterator.steps_per_epoch, steps_name, *given),
                iterator.steps_per_execution,
                is_building=_BOUND_AFTER_BUILDING[method] not in names,
                has_compiled_loss=names["self"]._compile_loss is not None,
            )
            if method != "fit":
                return call
            validation = None
            if names["validation_data"] is not None:
                given = names["val_y"], names["val_sample_weight"]
                validation = DataArguments(names["validation_steps"], "`validation_steps`", *given)
            return dataclasses.replace(
                call,
                validation_x=validation and names["val_x"],
                validation=validation,
                batch_size=names["batch_size"],
                class_weight=names["class_weight"],
                has_users_callbacks=any(map(_is_users, _listed(names["callbacks"]))),
                epochs=range(names["initial_epoch"], names["epochs"]),
                epoch=names["initial_epoch" if call.is_building else "epoch"],
                kept=vars(iterator).setdefault("_kgs_kept", {}),
            )
        except (KeyError, AttributeError) as error:
            raise KerasChangedError(f"`{method}` no longer has {error}") from error


def _listed(callbacks: Any) -> list[Any]:
    """`fit` turns its argument into a `CallbackList`, once it has built the model."""
    return callbacks.callbacks if isinstance(callbacks, keras.callbacks.CallbackList) else []


def _is_users(callback: Any) -> bool:
    package = type(callback).__module__.partition(".")[0]
    is_stock = package in ("keras", "keras_gpu_sources")
    return not is_stock or isinstance(callback, keras.callbacks.LambdaCallback)


def _calling_method() -> FrameType:
    for frame in trainer_frames():
        code = frame.f_code
        if marker := _BOUND_AFTER_BUILDING.get(code.co_name):
            if marker not in code.co_varnames + code.co_cellvars:
                raise KerasChangedError(f"`{code.co_name}` no longer has `{marker}`")
            return frame
    raise KerasChangedError("the source was not read by `fit`, `evaluate` or `predict`")


def is_epoch_iterator(frame: FrameType) -> bool:
    """Whether `frame` is Keras addressing the source as its data adapter."""
    return frame.f_globals.get("__name__") == _EPOCH_ITERATOR


def is_end_of_epoch(frame: FrameType) -> bool:
    """Whether this `on_epoch_end` follows the steps of an epoch. Keras also calls it to reset."""
    return frame.f_code.co_name == "_enumerate_iterator"


def drop_negative_steps(frame: FrameType) -> None:
    """Has the epoch iterator in `frame` take a negative step count as none: all the data.

    That is what one means with arrays. But Keras would find the end only by running out of data,
    and could not say when the last step has been trained on.
    """
    iterator = frame.f_locals["self"]
    if (iterator.steps_per_epoch or 0) < 0:
        iterator.steps_per_epoch = None


def training_steps_given(frame: FrameType) -> int | None:
    """`steps_per_epoch`, if `frame` is setting up the training data of a `fit` that has it."""
    method = _calling_method()
    # Validation data are set up later, inside the loop over epochs.
    if method.f_code.co_name == "fit" and "epoch" not in method.f_locals:
        return frame.f_locals["self"].steps_per_epoch
    return None
