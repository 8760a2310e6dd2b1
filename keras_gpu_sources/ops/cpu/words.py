"""How a routine reads its arguments, and shares its work with other threads.

A routine is a C function `(plan, words, status)` of three addresses. Each thread calls it once. It
takes bands of rows from the plan until none is left, and sets the status if it cannot run.
Addresses and offsets count bytes.
"""

from typing import NamedTuple

import numpy as np
from numba import float32, float64, uint8

from keras_gpu_sources.kernels.cpu.addresses import fetch_add, peek, poke
from keras_gpu_sources.kernels.cpu.workers import NEXT, TOTAL
from keras_gpu_sources.ops.cpu.codes import ARGUMENT_WORDS
from keras_gpu_sources.ops.cpu.vectors import allocate, copy, inline, native, pointer

ALIGNMENT = 64  # a line of the cache, and the widest vector
_FEWEST_ROWS = 16  # in a band


class Array(NamedTuple):
    """An array in C order. The lengths that it lacks are 1."""

    data: int
    itemsize: int
    samples: int
    height: int
    width: int
    channels: int


@inline
def array(words: int, place: int) -> Array:
    at = words + 8 * ARGUMENT_WORDS * place
    return Array(peek(at, 0), peek(at, 1), peek(at, 2), peek(at, 3), peek(at, 4), peek(at, 5))


@inline
def integer(words: int, place: int) -> int:
    return peek(words, ARGUMENT_WORDS * place + 1)


@native
def real(words: int, place: int, sample: int) -> np.float32:
    """A float, or a sample's entry in a vector of float32 or bool."""
    values = array(words, place)
    if not values.channels:
        return np.float32(pointer(words, float64)[ARGUMENT_WORDS * place + 1])
    at = values.data + (sample if values.samples > 1 else 0) * values.itemsize
    return pointer(at, float32)[0] if values.itemsize == 4 else np.float32(pointer(at, uint8)[0])


@inline
def row_of(images: Array, sample: int, row: int) -> int:
    """Its address. An array of one sample serves all."""
    sample = sample if images.samples > 1 else 0
    size = images.width * images.channels * images.itemsize
    return images.data + (sample * images.height + row) * size


@native
def next_band(plan: int, words: int, samples: int, height: int) -> tuple[int, int, int]:
    """A sample, its first row and the row after its last. Once all is done, the sample is -1."""
    cores = integer(words, 1)
    bands = max(1, min((cores + samples - 1) // max(samples, 1), height // _FEWEST_ROWS))
    unit = fetch_add(plan, NEXT, 1)
    if unit >= min(samples * bands, peek(plan, TOTAL)):
        return -1, 0, 0
    band = unit % bands
    return unit // bands, height * band // bands, height * (band + 1) // bands


@inline
def rounded_up(count: int, step: int) -> int:
    return (count + step - 1) // step * step


@native
def start(words: int, count: int, status: int) -> tuple[int, int]:
    """What to release, or 0 if the routine cannot run; and the address of `count` aligned zeros."""
    fits = True
    for place in range(2, array(words, 1).samples):  # a graph may not know its batch size
        given = array(words, place)
        fits &= given.samples == 1 or given.samples == array(words, 0).samples
    memory = allocate(count + ALIGNMENT) if fits else 0
    poke(status, 0, not memory)
    return memory, rounded_up(memory, ALIGNMENT)


@native
def read(target: int, source: int, itemsize: int, count: int) -> None:
    """Copy `count` values of float32 or uint8, as float32."""
    if itemsize == 4:
        copy(target, source, 4 * count)
        return
    floats, values = pointer(target, float32), pointer(source, uint8)
    for i in range(count):
        floats[i] = values[i]


@inline
def fill(target: int, value: float, count: int) -> None:
    floats = pointer(target, float32)
    for i in range(count):
        floats[i] = value
