"""`drop_nonfinite`: on the device, puts a finite row in the place of each that is not."""

import math
from typing import Any

import numpy as np

from keras_gpu_sources.devices.base import Array, DeviceName
from keras_gpu_sources.feed import faults, outputs
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.steps import Make, Passes
from keras_gpu_sources.feed.workspace import Workspace
from keras_gpu_sources.kernels.cache.entries import cached
from keras_gpu_sources.kernels.launch import launch
from keras_gpu_sources.kernels.numba.optional_cuda import cuda
from keras_gpu_sources.kernels.random import samplers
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
    chosen: Array, counter: Array, counts: Array, is_bad: Array, length: int, key: Key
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
        counter[faults.FINITE_ROWS] = total
    if total == 0:
        chosen[row] = -1
    elif is_bad[row]:
        low, high, _, _ = samplers.bits4(key, row, 0)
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
def copy_rows(target: Array, source: Array, chosen: Array, spare: Array, lanes: int) -> None:
    """With no finite row it takes `spare`'s, or zeros, which keep NaN from the weights."""
    row, lane = divmod(cuda.grid(1), lanes)
    if row < target.shape[0]:
        other = chosen[row]
        for cell in range(lane, target.shape[1], lanes):
            if other >= 0:
                target[row, cell] = source[other, cell]
            elif spare.shape[0]:
                target[row, cell] = spare[0, cell]
            else:
                target[row, cell] = 0


class FiniteRows:
    """The stage. A short last batch with no finite row takes the first row of the batch before.

    Where rows may not be replaced, one that is not finite is a fault.
    """

    def __init__(self, passes: Passes, may_replace: bool) -> None:
        self._passes, self._may_replace = passes, may_replace
        self._spares: dict[DeviceName, list[Array]] = {}

    def __call__(self, parent: Make, batch: Batch, workspace: Workspace) -> outputs.Flat:
        arrays, structure = parent(batch, workspace)
        device = workspace.device
        rows = outputs.common_rows(arrays, structure, "`drop_nonfinite` replaces whole rows")
        arrays = [a if device.address_of(a) else workspace.copy_of(a, a.dtype) for a in arrays]
        spares = self._spares.pop(device.name, [])
        if [spare.shape[1:] for spare in spares] != [array.shape[1:] for array in arrays]:
            spares = []
        results = _replaced(batch, workspace, arrays, spares or [array[:0] for array in arrays])
        needed = (1 if rows and not spares else 0) if self._may_replace else None
        workspace.finite_rows = range(batch.offset, batch.offset + rows), needed
        if rows and self._passes.is_short(batch.step + 1):
            self._spares[device.name] = [workspace.copy_of(r[:1], r.dtype) for r in results]
        return results, structure


def _replaced(
    batch: Batch, workspace: Workspace, arrays: list[Array], spares: list[Array]
) -> list[Array]:
    rows, stream, counter = len(arrays[0]), workspace.device.stream, workspace.fault_counter()

    def launch_over_rows(kernel: Any, table: Array, *args: Any) -> None:
        if table.size:
            lanes = min(table.shape[1], _MOST_LANES) if stream else 1
            launch(kernel, (*args, lanes), rows=rows * lanes, stream=stream)

    is_bad = batch.zeros(rows, np.uint8)
    for array in arrays:
        if (exponent := _EXPONENTS.get(array.dtype.name)) is not None:
            words = _words(array, exponent.itemsize)
            launch_over_rows(mark_rows, words, is_bad, words, exponent)
    # With groups of this length, finding the n-th finite row takes about 2 * sqrt(rows) steps.
    length = math.isqrt(rows) + 1
    counts, chosen = batch.empty(-(-rows // length), np.int64), batch.empty(rows, np.int64)
    if rows:
        launch(count_groups, (counts, is_bad, length), rows=len(counts), stream=stream)
        args = chosen, counter, counts, is_bad, length, batch.new_key()
        launch(choose_rows, args, rows=rows, stream=stream)
    results = [batch.empty(array.shape, array.dtype) for array in arrays]
    for tables in zip(results, arrays, spares, strict=True):
        target, source, spare = (_words(each, min(each.itemsize, 4)) for each in tables)
        launch_over_rows(copy_rows, target, target, source, chosen, spare)
    return results


def _words(array: Array, size: int) -> Array:
    cells = math.prod(array.shape[1:]) * array.itemsize // size
    return array.reshape(-1).view(f"u{size}").reshape(len(array), cells)
