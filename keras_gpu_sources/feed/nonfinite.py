"""`drop_nonfinite`: on the device, puts a finite row in the place of each that is not."""

import math
from typing import Any

import numpy as np

from keras_gpu_sources import random
from keras_gpu_sources.devices.base import Array, Device
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.tallies import Tally
from keras_gpu_sources.kernels.cache.entries import cached
from keras_gpu_sources.kernels.launch import launch
from keras_gpu_sources.kernels.numba.optional_cuda import cuda
from keras_gpu_sources.kernels.random.keys import Key

# A float is NaN or infinite if all these bits are set. The kernels see words, so they take any
# dtype, and no `fastmath` can reason the test away.
_EXPONENTS: dict[str, np.unsignedinteger] = {
    "float16": np.uint16(0x7C00),
    "bfloat16": np.uint16(0x7F80),
    "float32": np.uint32(0x7F80_0000),
    "float64": np.uint64(0x7FF0_0000_0000_0000),
}
_EXPONENTS |= {"complex64": _EXPONENTS["float32"], "complex128": _EXPONENTS["float64"]}
_MOST_LANES = 256  # threads that share a row on a GPU


@cached
@cuda.jit
def mark_rows(is_bad: Array, words: Array, exponent: Any, lanes: int) -> None:
    row, lane = divmod(cuda.grid(1), lanes)
    if row < words.shape[0]:
        found = False
        for cell in range(lane, words.shape[1], lanes):
            found |= words[row, cell] & exponent == exponent
        if found:
            is_bad[row] = 1


@cached
@cuda.jit
def count_groups(counts: Array, is_bad: Array, length: int) -> None:
    """Counts the finite rows in each group of `length`."""
    group = cuda.grid(1)
    if group < counts.shape[0]:
        count = 0
        for row in range(group * length, min((group + 1) * length, is_bad.shape[0])):
            count += is_bad[row] == 0
        counts[group] = count


@cached
@cuda.jit
def choose_rows(
    chosen: Array, finite: Array, counts: Array, is_bad: Array, length: int, key: Key
) -> None:
    """A finite row chooses itself, and another one of the finite rows, or -1 if there is none."""
    row = cuda.grid(1)
    if row >= chosen.shape[0]:
        return
    chosen[row] = row
    if row > 0 and is_bad[row] == 0:
        return
    total = 0
    for group in range(counts.shape[0]):
        total += counts[group]
    if row == 0:
        finite[0] = total
    if total == 0:
        chosen[row] = -1
    elif is_bad[row]:
        low, high, _, _ = random.bits4(key, row, 0)
        rank = (np.int64(high) << 31 | np.int64(low) >> 1) % total
        group = 0
        while rank >= counts[group]:
            rank -= counts[group]
            group += 1
        other = group * length - 1
        while rank >= 0:
            other += 1
            rank -= is_bad[other] == 0
        chosen[row] = other


@cached
@cuda.jit
def copy_rows(target: Array, source: Array, chosen: Array, lanes: int) -> None:
    """With no finite row it writes zeros, which spare the weights until the error is raised."""
    row, lane = divmod(cuda.grid(1), lanes)
    if row < target.shape[0]:
        other = chosen[row]
        for cell in range(lane, target.shape[1], lanes):
            if other < 0:
                target[row, cell] = 0
            else:
                target[row, cell] = source[other, cell]


def replaced(
    batch: Batch,
    device: Device,
    arrays: list[Array],
    structure: outputs.Structure,
    dtypes: list[np.dtype],
) -> tuple[list[Array], Tally]:
    """New arrays with no such row, and their tally. `dtypes` are those that the model will get."""
    rows = outputs.common_rows(arrays, structure, "`drop_nonfinite` replaces whole rows")
    # Narrowed first, since that can make an infinity.
    arrays = [_plain(batch, device, *pair) for pair in zip(arrays, dtypes, strict=True)]

    def launch_over_rows(kernel: Any, table: Array, *args: Any) -> None:
        if table.size:
            lanes = min(table.shape[1], _MOST_LANES) if device.stream else 1
            launch(kernel, (*args, lanes), rows=rows * lanes, stream=device.stream)

    is_bad = batch.zeros(rows, np.uint8)
    for array in arrays:
        if (exponent := _EXPONENTS.get(array.dtype.name)) is not None:
            words = _words(array, exponent.itemsize)
            launch_over_rows(mark_rows, words, is_bad, words, exponent)
    # With groups of this length, finding the n-th finite row takes about 2 * sqrt(rows) steps.
    length = math.isqrt(rows) + 1
    counts = batch.empty(-(-rows // length), np.int64)
    chosen, finite = batch.empty(rows, np.int64), batch.zeros(1, np.int64)
    if rows:
        launch(count_groups, (counts, is_bad, length), rows=len(counts), stream=device.stream)
        args = chosen, finite, counts, is_bad, length, batch.new_key()
        launch(choose_rows, args, rows=rows, stream=device.stream)
    results = [batch.empty(array.shape, array.dtype) for array in arrays]
    for result, array in zip(results, arrays, strict=True):
        target, source = (_words(each, min(each.itemsize, 4)) for each in (result, array))
        launch_over_rows(copy_rows, target, target, source, chosen)
    places = range(batch.offset, batch.offset + rows)
    return results, Tally(batch.step, places, device.download(finite), device.finish())


def _plain(batch: Batch, device: Device, array: Array, dtype: np.dtype) -> Array:
    """`array`, C-ordered and on the device."""
    if array.dtype == dtype and device.address_of(array) is not None:
        return array
    copy = batch.empty(array.shape, dtype)
    with np.errstate(over="ignore"):
        device.copy(copy, array)
    return copy


def _words(array: Array, size: int) -> Array:
    cells = math.prod(array.shape[1:]) * array.itemsize // size
    return array.reshape(-1).view(f"u{size}").reshape(len(array), cells)
