"""Draws, and arithmetic on them, that is written down first and then computed in one launch.

On torch each operation is a launch of its own, and a chain's draws and matrices take hundreds. A
layer's `matrix` is plain arithmetic, so it takes an `Expression` as well as it takes a tensor.
"""

import functools
import importlib.util
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keras_gpu_sources.ops.cpu import calling, choice
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.native.interface import Tensor

# A step of a program is one of these and four numbers. Most take the places of earlier steps.
NUMBER, INPUT, DRAW = range(3)
ADD, SUBTRACT, MULTIPLY, DIVIDE, MINIMUM, MAXIMUM, WHERE = range(3, 10)
ABS, FLOOR, SQRT, EXP, LOG, COS, SIN = range(10, 17)
LESS, AT_LEAST, AND, OR = range(17, 21)  # these give booleans
STEP_WORDS = 5

# The constants of the hash in `ops/draws.py`. The first spreads seeds and steps out, so that no
# small change of the salt equals a small change of them.
ODD = 0x2C1B3C6D
MIX = ((16, 0x7FEB352D), (15, 0x846CA68B))
BITS = 23  # so that the half fits in float32, and neither 0 nor 1 can come out


def _operator(operation: int, is_reflected: bool = False) -> Callable:
    if is_reflected:
        return lambda self, other: Expression(operation, other, self)
    return lambda self, other: Expression(operation, self, other)


class Expression:
    """A float32 or a boolean for each sample. Its operands are such, or numbers, or tensors."""

    __slots__ = ("operands", "operation")
    __array_ufunc__ = None  # so that NumPy's numbers leave the operation to this class

    def __init__(self, operation: int, *operands: Any) -> None:
        self.operation, self.operands = operation, operands

    __add__ = __radd__ = _operator(ADD)
    __mul__ = __rmul__ = _operator(MULTIPLY)
    __sub__, __rsub__ = _operator(SUBTRACT), _operator(SUBTRACT, True)
    __truediv__, __rtruediv__ = _operator(DIVIDE), _operator(DIVIDE, True)
    __lt__, __ge__ = _operator(LESS), _operator(AT_LEAST)
    __and__ = __rand__ = _operator(AND)
    __or__ = __ror__ = _operator(OR)

    def __abs__(self) -> "Expression":
        return Expression(ABS, self)

    def __neg__(self) -> "Expression":
        return self * -1.0


def can_draw_from(state: Tensor) -> bool:
    device = native.eager_device(state)
    return (device == "cpu" and choice.enabled) or (device == "cuda" and _has_cuda_kernels())


@functools.cache
def _has_cuda_kernels() -> bool:
    if not all(map(importlib.util.find_spec, ("cupy", "numba_cuda"))):
        return False
    from keras_gpu_sources.kernels.numba import optional_cuda

    return optional_cuda.import_error is None


def draw(state: Tensor, salt: int, column: int, columns: int) -> Expression:
    """One column of the numbers that `Draws` hashes for a shape of `(batch, columns)`."""
    return Expression(DRAW, state, salt, column, columns)


class _Program:
    """Steps that each compute a value for all samples, from the values of earlier steps."""

    def __init__(self) -> None:
        self.words: list[float] = []
        self.states: dict[int, Tensor] = {}
        self.inputs: list[Tensor] = []
        self._places: dict[Expression, int] = {}

    def add(self, value: Any) -> int:
        """The number of the step that gives `value`."""
        if type(value) is not Expression:
            if isinstance(value, (int, float)):
                self.words += NUMBER, value, 0, 0, 0
            else:
                self.words += INPUT, len(self.inputs), 0, 0, 0
                self.inputs.append(value)
        elif value in self._places:
            return self._places[value]
        else:
            if value.operation == DRAW:
                state, *rest = value.operands
                self.states.setdefault(id(state), state)
                self.words += DRAW, 2 * list(self.states).index(id(state)), *rest
            else:
                step = value.operation, *map(self.add, value.operands), 0, 0, 0
                self.words += step[:STEP_WORDS]
            self._places[value] = len(self.words) // STEP_WORDS - 1
        return len(self.words) // STEP_WORDS - 1


def evaluate(values: Sequence[Any], count: int) -> list[Any]:
    """`values`, with a tensor of `(count,)` in place of each expression."""
    results, program = list(values), _Program()
    places = {i: program.add(x) for i, x in enumerate(values) if type(x) is Expression}
    rows = _run(program, count) if places else ()
    for i, place in places.items():
        results[i] = rows[place] != 0 if values[i].operation >= LESS else rows[place]
    return results


def uniform(state: Tensor, salt: int, shape: tuple[int, ...]) -> Tensor:
    (row,) = evaluate([draw(state, salt, 0, 1)], math.prod(shape))
    return native.reshape(row, shape)


def _run(program: _Program, count: int) -> Tensor:
    """The value of each step for each sample."""
    steps, states = np.array(program.words, np.float64), list(program.states.values())
    words = native.cast(native.concatenate(states) if len(states) > 1 else states[0], "int32")
    inputs = [native.cast(x, "float32").expand(count) for x in program.inputs]
    given = native.concatenate(inputs) if inputs else words  # which is then never read
    shape, replica = (len(steps) // STEP_WORDS, count), native.replica()
    if native.eager_device(words) == "cpu":
        return calling.run("expressions.kernel", shape, steps, words, given, replica)

    from keras_gpu_sources import ops
    from keras_gpu_sources.ops.expressions.on_gpu import kernel

    args = native.constant(steps, words.new_empty(0).double()), words, given, replica, count
    out = ops.Out((math.prod(shape),))
    return ops.launch(kernel, out, *args, grid=max(-(-count // 128), 1), block=128)[0].view(shape)
