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


class FitArguments(NamedTuple):
    """Those that can be read only before the first epoch."""

    initial_epoch: int = 0  # which Keras replaces when `BackupAndRestore` restores a run
    backup_dir: str | None = None


@dataclasses.dataclass(frozen=True)
class KerasCall:
    """One such call, and its arguments, as they are when an epoch begins."""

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
    fit: FitArguments | None = None
    epochs: range = range(0)
    epoch: int = 0

    @property
    def steps_run(self) -> int | None:
        """The step count that was given, rounded up to whole executions as Keras does."""
        steps, each = self.data.steps, self.steps_per_execution
        return -(-steps // each) * each if steps else None

    @classmethod
    def read(cls, iterator: Any, fit: FitArguments | None) -> "KerasCall":
        """`iterator` is the call's epoch iterator."""
        frame = _calling_method()
        if frame is None:
            raise KerasChangedError("the source was not read by `fit`, `evaluate` or `predict`")
        method, names = frame.f_code.co_name, frame.f_locals
        try:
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
                fit=fit,
                epochs=range(names["initial_epoch"], names["epochs"]),
                epoch=names["initial_epoch" if call.is_building else "epoch"],
            )
        except (KeyError, AttributeError) as error:
            raise KerasChangedError(f"`{method}` no longer has {error}") from error


def starting_fit() -> FitArguments | None:
    """Of the `fit` that encloses the caller, if it has yet to begin its first epoch."""
    frame = _calling_method()
    if frame is None or frame.f_code.co_name != "fit" or "epoch" in frame.f_locals:
        return None
    try:
        callbacks, initial_epoch = frame.f_locals["callbacks"], frame.f_locals["initial_epoch"]
    except KeyError as error:
        raise KerasChangedError(f"`fit` no longer has {error}") from error
    listed = keras.tree.flatten(getattr(callbacks, "callbacks", callbacks))
    backups = [each for each in listed if isinstance(each, keras.callbacks.BackupAndRestore)]
    return FitArguments(initial_epoch, str(backups[0].backup_dir) if backups else None)


def _calling_method() -> FrameType | None:
    for frame in trainer_frames():
        code = frame.f_code
        if marker := _BOUND_AFTER_BUILDING.get(code.co_name):
            if marker not in code.co_varnames + code.co_cellvars:
                raise KerasChangedError(f"`{code.co_name}` no longer has `{marker}`")
            return frame
    return None


def run_first(callback: Any) -> None:
    """Moves a callback to the front of the list that is calling its `set_params`."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_locals.get("self") is callback:  # a subclass's `set_params`
        frame = frame.f_back
    caller = frame.f_locals.get("self")
    callbacks = getattr(caller, "callbacks", None)
    if isinstance(caller, keras.callbacks.CallbackList) and isinstance(callbacks, list):
        callbacks.insert(0, callbacks.pop(callbacks.index(callback)))
    elif frame.f_globals.get("__name__", "").startswith("keras."):  # a user's loop has no list
        raise KerasChangedError("`set_params` no longer comes from a list in `CallbackList`")
