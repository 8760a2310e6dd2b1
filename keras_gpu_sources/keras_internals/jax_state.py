"""The values of a model's variables, which Keras's JAX trainer takes out of them for a step.

The trainer keeps them in lists, in its local `state`, and each step destroys the values that it is
given. It reads the next batch after it has named those lists, but before it reads what they hold.
"""

import contextlib
import itertools
import operator
import traceback
import weakref
from collections.abc import Iterator
from typing import Any

import keras

from keras_gpu_sources.keras_internals.errors import KerasChangedError
from keras_gpu_sources.keras_internals.keras_call import KerasCall, trainer_frames

_ADVICE = (
    "On JAX, Keras takes the values out of a model's variables while it runs the model, so a "
    "source can use that model only between two steps. Pass prefetch=0 to the source."
)
_GROUP_NAMES = {
    "fit": ("trainable", "non_trainable", "optimizer", "metrics"),
    "evaluate": ("trainable", "non_trainable", "metrics"),
    "predict": ("trainable", "non_trainable"),
}
# For each model in `fit`, by id: what its variables held when a hook last had them. An entry says
# that a prefetch thread is at work, whose assignments the trainer would not see.
_left: dict[int, dict[int, weakref.ref[Any]]] = {}


def variables_of(call: KerasCall) -> "Variables | None":
    """None unless the trainer of this call takes the variables' values."""
    return Variables(call) if keras.backend.backend() == "jax" and not call.is_building else None


def rescue(call: KerasCall) -> None:
    if variables := variables_of(call):
        variables.rescue()


def wait_for_the_steps() -> None:
    """A step that fails on JAX raises only when its result is read.

    Keras ignores an error in reading the logs, so `fit` would return, with unreadable weights.
    """
    if keras.backend.backend() == "jax":
        import jax

        jax.block_until_ready(next(trainer_frames()).f_locals.get("logs"))


class Variables:
    """Lends the model to a hook or a routine, within one call of Keras's JAX trainer."""

    def __init__(self, call: KerasCall) -> None:
        self._method, self._model = call.method, call.model

    def begin(self) -> None:
        """Drops what an earlier reader has noted."""
        if self._method == "fit":
            _left.pop(id(self._model), None)

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        """Within this the model is whole, and what is assigned to it reaches the next step."""
        groups = self._with_values()
        for variables, values in groups:
            # Setting a name that Keras has dropped would do nothing.
            if variables and not hasattr(variables[0], "_value"):
                raise KerasChangedError("a variable no longer has `_value`")
            for variable, value in zip(variables, values, strict=True):
                variable._value = value
        # As between two calls: or a nested `predict`, or a callback, would put stale values back.
        vars(self._model)["_jax_state_synced"] = True
        try:
            yield
        finally:
            vars(self._model)["_jax_state_synced"] = False
            self._take(groups)

    @contextlib.contextmanager
    def lent_beside_prefetch(self) -> Iterator[None]:
        """Like `lent`, where the prefetch thread may assign to the model between two loans."""
        self._refuse_lost_assignments()
        with self.lent():
            yield
        if self._method == "fit":
            _left[id(self._model)] = {id(v): weakref.ref(v._value) for v in self._all()}

    @contextlib.contextmanager
    def lent_after_the_steps(self) -> Iterator[None]:
        """Like `lent`, once an epoch's last step has run."""
        is_whole = self._model._jax_state_synced  # a callback has had them, and may have set them
        if not is_whole:
            self._refuse_lost_assignments()
        if id(self._model) in _left:
            _left[id(self._model)] = {}
        with contextlib.nullcontext() if is_whole else self.lent():
            yield

    def require_not_run(self) -> None:
        """Raises if `predict` or the like has run since the trainer began to wait for a batch."""
        if self._model._jax_state_synced:
            raise RuntimeError(f"The routine ran the model on the prefetch thread. {_ADVICE}")

    def rescue(self) -> None:
        """Saves the weights from an exception, after which Keras would leave them empty."""
        self._require_names()
        for variables, values in self._with_values():
            for variable, value in zip(variables, values, strict=True):
                if not _is_deleted(value):  # else a nested call has left its successor there
                    variable._value = value
        self._model._jax_state, self._model._jax_state_synced = None, True

    def _groups(self) -> list[list[Any]]:
        """Never kept, since a callback may freeze a layer between two steps."""
        model = self._model
        groups = [model.trainable_variables, model.non_trainable_variables]
        if self._method == "fit":
            groups.append(model.optimizer.variables)
        if self._method != "predict":
            groups.append(model.metrics_variables)
        return groups

    def _all(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self._groups())

    def _with_values(self) -> list[tuple[list[Any], Any]]:
        """Each group of variables, with the trainer's own list of their values."""
        groups = self._groups()
        state = next((s for f in trainer_frames() if (s := f.f_locals.get("state"))), ())
        if list(map(len, state)) != list(map(len, groups)):
            raise KerasChangedError(
                f"`{self._method}` no longer keeps the variables' values in `state`"
            )
        return list(zip(groups, state, strict=True))

    def _take(self, groups: list[tuple[list[Any], Any]]) -> None:
        is_changed = False
        for variables, values in groups:
            now = [variable._value for variable in variables]
            if any(map(operator.is_not, now, values)):
                if not isinstance(values, list):
                    raise TypeError(
                        "A source has changed the model's variables, but the model's own step "
                        f"returns their values in a {type(values).__name__}, which cannot be "
                        "changed. Return each group of the state as a list."
                    )
                # None is what a nested call leaves behind if it fails.
                values[:] = [a if b is None else b for a, b in zip(values, now, strict=True)]
                is_changed = True
        if is_changed or vars(self._model).get("_jax_state", ()) is None:
            self._require_names()
            # If no step follows, Keras sets the variables from this.
            vars(self._model)["_jax_state"] = {
                f"{name}_variables": values
                for name, (_, values) in zip(_GROUP_NAMES[self._method], groups, strict=True)
            }

    def _require_names(self) -> None:
        names = {name for frame in trainer_frames() for name in frame.f_code.co_names}
        if not {"_jax_state", "_jax_state_synced"} <= names:
            raise KerasChangedError(f"`{self._method}` no longer uses `_jax_state`")

    def _refuse_lost_assignments(self) -> None:
        if (left := _left.get(id(self._model))) is None or self._method != "fit":
            return
        for variable in self._all():
            value, was = variable._value, left.get(id(variable), lambda: None)()
            if value is not None and value is not was and not _is_deleted(value):
                raise RuntimeError(
                    f"The value that was assigned to {variable.path!r} during the epoch had no "
                    f"effect. {_ADVICE}"
                )


def _is_deleted(value: Any) -> bool:
    return hasattr(value, "is_deleted") and value.is_deleted()


def explain(error: Exception) -> None:
    """Raises a clearer error if `error` came of reading a variable that the trainer has emptied."""
    if keras.backend.backend() != "jax":
        return
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    variable, text = frame.f_locals.get("self"), str(error)
    if (
        (isinstance(variable, keras.Variable) and variable._value is None)
        # From within a layer Keras passes on only the text.
        or ("'NoneType' object is not callable" in text and "encountered when calling" in text)
        or "has been deleted" in text
        or "deleted or donated" in text
    ):
        raise RuntimeError(f"The source read the model on another thread. {_ADVICE}") from error
