"""All that sources use of Keras's private API: its data adapter, and its calling frames.

Keras tells a data adapter nothing: not which method is calling, nor its arguments, nor the model.
They are read here, from the frame of that call. Where a frame is not as expected, this raises.
"""

import dataclasses
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import keras


class KerasChangedError(RuntimeError):
    """Keras's internals are not what this package was written for."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"keras_gpu_sources cannot work with Keras {keras.__version__}: {what}. Upgrade "
            "keras_gpu_sources, or install a Keras release from 3.13 to 3.16."
        )


try:
    from keras.src.trainers.data_adapters import data_adapter_utils
    from keras.src.trainers.data_adapters.data_adapter import DataAdapter
except ImportError as error:
    raise KerasChangedError("its DataAdapter class has moved") from error

__all__ = ["DataAdapter", "KerasCall", "KerasChangedError"]

_EPOCH_ITERATOR = "keras.src.trainers.epoch_iterator"
_TRAINER = f"keras.src.backend.{keras.backend.backend()}.trainer"
# For each method, a local variable that is first bound after Keras's look at a first batch.
_BOUND_AFTER_LOOK = {"fit": "epoch", "evaluate": "logs", "predict": "outputs"}


def _trainer_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_globals.get("__name__") == _TRAINER:
            yield frame
        frame = frame.f_back


@dataclasses.dataclass(frozen=True)
class DataArguments:
    """What was passed beside a data set."""

    y: Any
    sample_weight: Any
    steps: int | None
    steps_name: str


@dataclasses.dataclass(frozen=True)
class KerasCall:
    """The `fit`, `evaluate` or `predict` that is reading a source."""

    method: str
    model: Any
    data: DataArguments
    steps_per_execution: int
    is_look: bool  # Keras only wants shapes and dtypes, to build the model
    # The rest is for `fit` alone.
    validation_x: Any = None
    validation: DataArguments | None = None
    batch_size: int | None = None
    class_weight: Any = None
    epochs: range = range(0)
    epoch: int = 0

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
            call = cls(
                method,
                names["self"],
                DataArguments(
                    None if method == "predict" else names["y"],
                    None if method == "predict" else names["sample_weight"],
                    iterator.steps_per_epoch,
                    "`steps_per_epoch`"
                    if method == "fit"
                    else "`steps` (in `fit`, `validation_steps`)",
                ),
                iterator.steps_per_execution,
                is_look=_BOUND_AFTER_LOOK[method] not in names,
            )
            if method != "fit":
                return call
            validation = None
            if names["validation_data"] is not None:
                validation = DataArguments(
                    names["val_y"],
                    names["val_sample_weight"],
                    names["validation_steps"],
                    "`validation_steps`",
                )
            return dataclasses.replace(
                call,
                validation_x=validation and names["val_x"],
                validation=validation,
                batch_size=names["batch_size"],
                class_weight=names["class_weight"],
                epochs=range(names["initial_epoch"], names["epochs"]),
                epoch=names["initial_epoch" if call.is_look else "epoch"],
            )
        except (KeyError, AttributeError) as error:
            raise KerasChangedError(f"`{method}` no longer has {error}") from error


def _calling_method() -> FrameType:
    for frame in _trainer_frames():
        code = frame.f_code
        if marker := _BOUND_AFTER_LOOK.get(code.co_name):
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


def training_steps_given(frame: FrameType) -> int | None:
    """`steps_per_epoch`, if `frame` is setting up the training data of a `fit` that has it."""
    method = _calling_method()
    # Validation data are set up later, inside the loop over epochs.
    if method.f_code.co_name == "fit" and "epoch" not in method.f_locals:
        return frame.f_locals["self"].steps_per_epoch
    return None


def unstacked_batches(batches: list[Any]) -> Any:
    """The batches of one JAX execution, marked so that Keras does not expect them stacked."""
    return data_adapter_utils.PartialBatchList(batches)


def has_compiled_loss(model: Any) -> bool:
    return getattr(model, "_compile_loss", None) is not None


def restore_jax_variables(call: KerasCall, *, for_good: bool = False) -> None:
    """Puts the values back into the model's variables, which Keras empties during a JAX step.

    That lets a routine read the model. With `for_good` it saves the weights from an exception that
    is about to unwind the step, after which Keras would leave them empty or stale.
    """
    if keras.backend.backend() != "jax" or call.is_look:
        return
    model = call.model
    state = next((s for f in _trainer_frames() if (s := f.f_locals.get("state"))), None)
    if state is None:
        return
    groups = [model.trainable_variables, model.non_trainable_variables]
    if call.method == "fit":
        groups.append(model.optimizer.variables)
    if call.method != "predict":
        groups.append(model.metrics_variables)
    for variables, values in zip(groups, state, strict=True):
        for variable, value in zip(variables, values, strict=True):
            variable._value = value
    if for_good:
        model._jax_state, model._jax_state_synced = None, True


def run_first(callback: Any) -> None:
    """Moves a callback to the front of the list that is calling its `set_params`."""
    caller = sys._getframe(2).f_locals.get("self")
    if isinstance(caller, keras.callbacks.CallbackList):
        caller.callbacks.insert(0, caller.callbacks.pop(caller.callbacks.index(callback)))
