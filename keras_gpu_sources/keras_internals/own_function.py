"""Replaces a model's `train_function` or `test_function`, during the steps of one epoch."""

from collections.abc import Callable
from typing import Any, NoReturn, Protocol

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


def can_replace(call: KerasCall) -> bool:
    return call.method in _PREFIXES and not call.is_building


def is_stock(call: KerasCall) -> bool:
    name = f"make_{_PREFIXES.get(call.method, call.method)}_function"
    return getattr(getattr(call.model, name), "__module__", "").startswith("keras.")


def require_stock(call: KerasCall) -> None:
    name = f"make_{_PREFIXES[call.method]}_function"
    if not is_stock(call):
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


class ReplacedFunction:
    """Also a placeholder iterator, which Keras passes to the function, and only ours reads."""

    def __init__(self, call: KerasCall, executions: Executions) -> None:
        self.executions = executions
        self._model, self._name = call.model, f"{_PREFIXES[call.method]}_function"

    def install(self) -> "ReplacedFunction":
        """Call this before each execution, since a callback may have called `compile`."""
        model, name = self._model, self._name
        if not isinstance(function := getattr(model, name), _Function):
            if function is None:
                getattr(model, f"make_{name}")()
            vars(model)[name] = _Function(getattr(model, name))
        return self

    def restore(self) -> None:
        if isinstance(function := getattr(self._model, self._name), _Function):
            vars(self._model)[self._name] = function.stock

    def __iter__(self) -> "ReplacedFunction":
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
        *state, data = args
        if not isinstance(data, ReplacedFunction):
            return self.stock(*args)
        return data.executions.run(self.stock, state[0] if state else None)


def call(function: Any, tensors: list[Any]) -> Any:
    """The matching takes as long as several steps of a small model."""
    return function._call_flat(tensors, function.captured_inputs)
