"""What changes from step to step in a traced routine: its keys and numbers.

The host computes them, as Python would, and passes each step's as a row of words.
"""

import numbers
import operator
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from keras_gpu_sources.compiled.call.calls import Packing, Slot
from keras_gpu_sources.keras_internals.tensor_like import TensorLike
from keras_gpu_sources.kernels.random import keys
from keras_gpu_sources.kernels.random.keys import PerStepValue
from keras_gpu_sources.ops.draws import KeyTensor

MOST_WORDS = 2**18
ARITHMETIC = "add sub mul truediv floordiv mod pow lshift rshift and or xor".split()  # noqa: SIM905
OTHER_OPS = "lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert"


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


class StepRows(PerStepValue):
    """`count` int32, which `of(steps, offset)` gives for each step of a replica."""

    def __init__(self, count: int, of: Callable[[range, int], np.ndarray]) -> None:
        self.count, self.of = count, of

    def example(self) -> np.void:
        return np.void(4 * self.count)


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


def _operator(name: str, is_reflected: bool = False) -> Callable[..., Any]:
    function, order = getattr(operator, f"__{name}__"), -1 if is_reflected else 1
    return lambda *inputs: inputs[0].apply(function, *inputs[::order])


for _name in (*ARITHMETIC, *OTHER_OPS):
    setattr(StepNumber, f"__{_name}__", _operator(_name))
for _name in ARITHMETIC:
    setattr(StepNumber, f"__r{_name}__", _operator(_name, is_reflected=True))


class ArgsLayout:
    """Fills in the places that one trace has laid out."""

    def __init__(self, packing: Packing, seed: int) -> None:
        if packing.nbytes > 4 * MOST_WORDS:
            raise ValueError(
                f"With compiled=True a routine's launches may take {MOST_WORDS // 4} numbers and "
                f"keys. Pass a table through `batch.resident`. Received: {len(packing.slots)}"
            )
        self._seed = seed
        self._constants = np.frombuffer(packing.constants() or bytes(16), np.uint8)
        self._keys = [(s.offset, s.value.index) for s in packing.slots if type(s.value) is StepKey]
        self._rows = [(s.offset // 4, s.value) for s in packing.slots if type(s.value) is StepRows]
        # Not the numbers themselves, which hold on to their batch.
        self._numbers = [
            slot._replace(value=slot.value.formula)
            for slot in packing.slots
            if type(slot.value) is StepNumber
        ]

    def identity(self) -> Hashable:
        formulas = tuple(slot.value.identity() for slot in self._numbers)
        return self._constants.tobytes(), tuple(self._keys), formulas

    def table(self, steps: range, offset: int) -> np.ndarray:
        """`(steps, words)` in uint32, for the replica whose first row is `offset`."""
        table = self._constants[None].repeat(len(steps), 0)
        for place, index in self._keys:
            words = table.view(np.uint64)[:, place // 8 :]
            words[:, 0], words[:, 1] = keys.bits_of(self._seed, steps, index), offset
        for first, rows in self._rows:
            table.view(np.int32)[:, first : first + rows.count] = rows.of(steps, offset)
        for slot in self._numbers:
            values = [slot.value.at(StepId(self._seed, step, offset)) for step in steps]
            column = _converted(slot, values).view(np.uint8).reshape(len(steps), -1)
            table[:, slot.offset : slot.offset + slot.dtype.itemsize] = column
        return table.view(np.uint32)


def _converted(slot: Slot, values: list[Any]) -> np.ndarray:
    """A check costs as much as a step, so it sees only one value of each type, and the extremes."""
    samples = list({type(value): value for value in values}.values())
    if all(isinstance(value, int | np.integer) for value in samples):
        samples += [min(values), max(values)]
    for value in samples:
        if (dtype := slot.convert(value).dtype) != slot.dtype:
            raise TypeError(
                f"A value computed from `batch.step` changed its dtype from {slot.dtype} to "
                f"{dtype}. Keep it one type, as in `2.0 ** -batch.step`. Received: {value!r}"
            )
    return np.array(values, slot.dtype)
