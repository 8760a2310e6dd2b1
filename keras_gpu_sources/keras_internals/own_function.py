"""Stands in for a model's `train_function` or `test_function`, during the steps of one epoch.

Keras runs those steps within its epoch iterator's `catch_stop_iteration`. That is the one place
which sees every way out of them, so the model gets its own function back there.
"""

import contextlib
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NoReturn, Protocol

from keras_gpu_sources.keras_internals import epoch_iterator
from keras_gpu_sources.keras_internals.errors import KerasChangedError
from keras_gpu_sources.keras_internals.keras_call import KerasCall

_PREFIXES = {"fit": "train", "evaluate": "test"}


class Executions(Protocol):
    """What takes the place of one of Keras's iterators over batches."""

    def run(self, stock: Callable[..., Any], state: Any) -> Any:
        """Does what `stock`, the model's function, would. Only JAX has a `state`."""

    def end_epoch(self) -> None: ...


def step_of(model: Any, method: str) -> Callable[..., Any]:
    return getattr(model, f"{_PREFIXES[method]}_step")


def can_take_over(call: KerasCall) -> bool:
    return call.method in _PREFIXES and not call.is_building


def has_stock_function(call: KerasCall) -> bool:
    name = f"make_{_PREFIXES.get(call.method, call.method)}_function"
    return getattr(getattr(call.model, name), "__module__", "").startswith("keras.")


def require_stock_function(call: KerasCall) -> None:
    name = f"make_{_PREFIXES[call.method]}_function"
    if not has_stock_function(call):
        raise ValueError(
            f"This model has its own `{name}`, which a source with compiled=True would pass over. "
            f"Move that code into `{_PREFIXES[call.method]}_step`, or use compiled=False."
        )


def reduced(outputs: Any, strategy: Any) -> Any:
    """The logs of TensorFlow's replicas, joined as Keras joins them."""
    try:
        from keras.src.backend.tensorflow.trainer import reduce_per_replica
    except ImportError as error:
        raise KerasChangedError("`reduce_per_replica` has moved") from error
    return reduce_per_replica(outputs, strategy, reduction="auto")


def take_over(frame: FrameType) -> None:
    """Has the epoch iterator in `frame` ask its data adapter for `__kgs_executions__(call)`."""
    epoch_iterator.extend(frame, _TakesOver)


class _Turn:
    """Given to Keras as its iterator. Only the function that stands in knows what to do with it."""

    def __init__(self, executions: Executions) -> None:
        self.executions = executions

    def __iter__(self) -> "_Turn":
        return self

    def __next__(self) -> NoReturn:
        raise RuntimeError(
            "The model was compiled anew in `on_train_batch_begin` or `on_test_batch_begin`, where "
            "a source with compiled=True cannot follow. Use another method of the callback."
        )


class _Function:
    """Other data, such as a callback's `train_on_batch`, go on to the model's own function."""

    def __init__(self, stock: Callable[..., Any]) -> None:
        self.stock = stock

    def __call__(self, *args: Any) -> Any:
        *state, turn = args
        if not isinstance(turn, _Turn):
            return self.stock(*args)
        return turn.executions.run(self.stock, state[0] if state else None)


class _TakesOver:
    _is_in_steps = False
    _stands_for: Any = None  # Keras's iterator, which is never read
    _turn: _Turn | None = None
    _place: tuple[Any, str] | None = None

    @contextlib.contextmanager
    def catch_stop_iteration(self) -> Iterator[None]:
        self._is_in_steps = True
        try:
            with super().catch_stop_iteration():  # type: ignore[misc]
                yield
            if self._turn is not None:
                self._turn.executions.end_epoch()
        finally:
            self._is_in_steps = False
            self._give_back()

    def __next__(self) -> Any:
        *steps, iterator = super().__next__()  # type: ignore[misc]
        if not self._is_in_steps:
            return *steps, iterator
        if iterator is not self._stands_for:
            call = KerasCall.find()
            executions = self.data_adapter.__kgs_executions__(call)  # type: ignore[attr-defined]
            self._stands_for, self._turn = iterator, executions and _Turn(executions)
            self._place = executions and (call.model, f"{_PREFIXES[call.method]}_function")
        if self._place is None:
            return *steps, iterator
        model, name = self._place
        if not isinstance(function := getattr(model, name), _Function):
            if function is None:  # a callback has called `compile`
                getattr(model, f"make_{name}")()
            vars(model)[name] = _Function(getattr(model, name))
        return *steps, self._turn

    def _give_back(self) -> None:
        if self._place is not None:
            model, name = self._place
            if isinstance(function := getattr(model, name), _Function):
                vars(model)[name] = function.stock
