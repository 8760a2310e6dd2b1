"""Computes a program of expressions. A GPU runs the same function as the CPU's routine does."""

import math
from typing import Any

import numpy as np
from numba import float32, float64, int32
from numba.extending import register_jitable

from keras_gpu_sources.ops import expressions as e
from keras_gpu_sources.ops.cpu import words as w
from keras_gpu_sources.ops.cpu.vectors import pointer

_FIRST, _SECOND = (factor for _, factor in e.MIX)
_jitable = register_jitable(_nrt=False, error_model="numpy")


@_jitable
def _mix(word: Any) -> np.uint32:
    """`draws._mix`. Numba widens each result, so each is cut to 32 bits again."""
    word = np.uint32(word)
    word = np.uint32(np.uint32(word ^ (word >> np.uint32(16))) * np.uint32(_FIRST))
    word = np.uint32(np.uint32(word ^ (word >> np.uint32(15))) * np.uint32(_SECOND))
    return np.uint32(word ^ (word >> np.uint32(16)))


@_jitable
def _computed(operation: int, x: np.float32, y: np.float32, z: np.float32) -> Any:
    if operation == e.ADD:
        return x + y
    if operation == e.SUBTRACT:
        return x - y
    if operation == e.MULTIPLY or operation == e.AND:
        return x * y
    if operation == e.DIVIDE:
        return x / y
    if operation == e.MINIMUM:
        return y if y < x else x
    if operation == e.MAXIMUM or operation == e.OR:
        return y if y > x else x
    if operation == e.WHERE:
        return y if x else z
    if operation == e.ABS:
        return abs(x)
    if operation == e.FLOOR:
        return np.float32(math.floor(x))
    if operation == e.SQRT:
        return math.sqrt(x)
    if operation == e.EXP:
        return math.exp(x)
    if operation == e.LOG:
        return math.log(x)
    if operation == e.COS:
        return math.cos(x)
    if operation == e.SIN:
        return math.sin(x)
    return np.float32(x < y if operation == e.LESS else x >= y)


@_jitable
def evaluate(
    values: Any, program: Any, states: Any, inputs: Any, replica: int, shape: Any, samples: Any
) -> None:
    """Fill `values`, which is `(steps, count)` but flat, for a range of `samples`."""
    (steps, count), (first, end) = shape, samples
    for step in range(steps):
        at, row = e.STEP_WORDS * step, step * count
        operation, number = int(program[at]), program[at + 1]
        b, c, d = int(program[at + 2]), int(program[at + 3]), int(program[at + 4])
        if operation == e.NUMBER:
            for i in range(first, end):
                values[row + i] = number
            continue
        a = int(number)
        if operation == e.INPUT:
            for i in range(first, end):
                values[row + i] = inputs[a * count + i]
        elif operation == e.DRAW:
            seed = _mix(np.int64(states[a]) * e.ODD + b)
            call = np.uint32(_mix(np.int64(states[a + 1]) * e.ODD + b) + np.uint32(replica))
            for i in range(first, end):
                word = _mix(_mix(np.uint32(i * d + c) + seed) ^ call)
                bits = np.float32(np.int32(word >> np.uint32(32 - e.BITS)))
                values[row + i] = (bits + np.float32(0.5)) * np.float32(2.0**-e.BITS)
        else:
            for i in range(first, end):
                x, y, z = values[a * count + i], values[b * count + i], values[c * count + i]
                values[row + i] = _computed(operation, x, y, z)


def routine(plan: int, words: int, status: int) -> int:
    out = w.array(words, 0)
    values, program = pointer(out.data, float32), pointer(w.array(words, 2).data, float64)
    states, inputs = (
        pointer(w.array(words, 3).data, int32),
        pointer(w.array(words, 4).data, float32),
    )
    while True:
        sample, first, end = w.next_band(plan, words, 1, out.height)
        if sample < 0:
            return 0
        shape = out.samples, out.height
        evaluate(values, program, states, inputs, w.integer(words, 5), shape, (first, end))
