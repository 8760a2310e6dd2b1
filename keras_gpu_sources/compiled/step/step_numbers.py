"""What changes from step to step in a traced routine. The host computes it, as Python would."""

import numbers
import operator
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from keras_gpu_sources.compiled.call.packing import PerStepValue
from keras_gpu_sources.keras_internals.tensor_like import TensorLike
from keras_gpu_sources.kernels.random import keys
from keras_gpu_sources.ops.draws import KeyTensor


class StepId(NamedTuple):
    """Which part of which step is being made."""

    seed: int
    step: int
    offset: int


class StepKey(KeyTensor, PerStepValue):
    """What `batch.new_key()` gives."""

    def __init__(self, index: int, to_tensor: Callable[["StepKey"], Any]) -> None:
        self.index, self._to_tensor = index, to_tensor

    @property
    def words(self) -> Any:
        return self._to_tensor(self)

    def example(self) -> keys.Key:
        return keys.make_key(0, 0, 0, 0)

    def __repr__(self) -> str:
        return "a key"


class Formula(NamedTuple):
    """A function of numbers and other formulas. With no `inputs` it takes the `StepId`."""

    function: Callable[..., Any]
    inputs: tuple[Any, ...] = ()

    def at(self, step_id: StepId) -> Any:
        if not self.inputs:
            return self.function(step_id)
        return self.function(*(x.at(step_id) if type(x) is Formula else x for x in self.inputs))

    def identity(self) -> Hashable:
        """Unlike `==` on numbers, this tells 1 from 1.0, and finds NaN equal to itself."""
        return self.function, tuple(
            x.identity() if type(x) is Formula else repr(x) for x in self.inputs
        )


STEP, OFFSET = Formula(operator.attrgetter("step")), Formula(operator.attrgetter("offset"))
SEED = Formula(lambda step_id: keys.make_seed(*step_id))


class StepNumber(TensorLike, PerStepValue):
    """`batch.step`, `batch.seed` or a replica's `batch.offset`, or arithmetic on them."""

    shape, ndim = (), 0

    def __init__(
        self, name: str, formula: Formula, step_id: StepId, to_tensor: Callable[["StepNumber"], Any]
    ) -> None:
        self.origin, self.formula = name, formula
        self._step_id, self._to_tensor = step_id, to_tensor

    def example(self) -> Any:
        return self.formula.at(self._step_id)

    @property
    def dtype(self) -> np.dtype:
        """Of its tensor. A kernel gets all 64 bits."""
        kind = np.asarray(self.example()).dtype.kind
        return np.dtype({"b": bool, "f": np.float32}.get(kind, np.int32))

    @property
    def value(self) -> Any:
        return self._to_tensor(self)

    def apply(self, function: Callable[..., Any], *inputs: Any) -> Any:
        """`function(*inputs)` at each step. This number is among the inputs."""
        if not all(isinstance(x, StepNumber | numbers.Number | np.bool_) for x in inputs):
            return NotImplemented
        formula = Formula(function, tuple(getattr(x, "formula", x) for x in inputs))
        return StepNumber(self.origin, formula, self._step_id, self._to_tensor)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        is_plain = method == "__call__" and ufunc.nout == 1 and not options
        result = self.apply(ufunc, *inputs) if is_plain else NotImplemented
        return self._refuse() if result is NotImplemented else result

    def __repr__(self) -> str:
        return f"<a value computed from {self.origin}>"

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "With compiled=True the routine's Python does not run at each step, so it cannot read "
            f"the value of `{self.origin}`. Pass it to a kernel or to `keras.ops`. Arithmetic on "
            "it works, and so do NumPy's functions, such as `np.minimum(1, batch.step / 1000)`. "
            "For random numbers use `batch.new_key()`."
        )

    __bool__ = __int__ = __float__ = __index__ = __array__ = __hash__ = _refuse  # type: ignore[assignment]


def _define_operators() -> None:
    def forward(function: Any) -> Any:
        return lambda self, *other: self.apply(function, self, *other)

    def backward(function: Any) -> Any:
        return lambda self, other: self.apply(function, other, self)

    for name in "add sub mul truediv floordiv mod pow lshift rshift and or xor".split():  # noqa: SIM905
        setattr(StepNumber, f"__{name}__", forward(getattr(operator, f"__{name}__")))
        setattr(StepNumber, f"__r{name}__", backward(getattr(operator, f"__{name}__")))
    for name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert"):
        setattr(StepNumber, f"__{name}__", forward(getattr(operator, name)))


_define_operators()
