"""The stage that finds the cells of a source's first step that the routine never wrote.

`batch.empty` is marked for that step. Floats get a NaN that no arithmetic makes, and wide integers
one large number. Narrow ones could hold any constant on purpose, so they get random bytes.
"""

import math

import numpy as np

from keras_gpu_sources.devices.base import Array, Device
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.steps import Make
from keras_gpu_sources.feed.workspace import Workspace

_MOST_BYTES = 256 << 20  # of an array that is marked
_FALSE_ALARM = 1e-7


def check_first_step(parent: Make, batch: Batch, workspace: Workspace) -> outputs.Flat:
    device, done = workspace.device, workspace.runtime.done
    if ("written", device.name) in done:
        return parent(batch, workspace)
    workspace.mark = _mark
    arrays, structure = parent(batch, workspace)
    workspace.mark = None
    for name, array in zip(outputs.output_names(structure), arrays, strict=True):
        require_written(device, name, array, batch.step)
    done.add(("written", device.name))
    return arrays, structure


def _mark(device: Device, array: Array) -> None:
    if not 0 < array.nbytes <= _MOST_BYTES:
        return
    if (byte := _constant_mark(array.dtype)) is not None:
        device.fill_bytes(array, byte)
    else:
        device.copy(array, _random_mark(array.nbytes).view(array.dtype).reshape(array.shape))


def require_written(device: Device, name: str, array: Array, step: int) -> None:
    """Waits for `array`."""
    if not 0 < array.nbytes <= _MOST_BYTES:
        return
    data = np.ascontiguousarray(device.to_host(array)).reshape(-1).view(np.uint8)
    byte = _constant_mark(array.dtype)
    is_mark = data == (_random_mark(data.size) if byte is None else byte)
    cells = is_mark.reshape(-1, array.itemsize).all(axis=1)
    count = np.count_nonzero(cells)
    by_chance = cells.size / 254.0**array.itemsize if array.dtype.kind in "biu" else 0.0
    # Chernoff's bound on the chance of so many.
    if count and math.e * by_chance / count < _FALSE_ALARM ** (1 / count):
        first = tuple(map(int, np.unravel_index(cells.argmax(), array.shape)))
        raise ValueError(
            f"`{name}` has cells that were never written: about {count} of {cells.size} at step "
            f"{step}, the first near {first}. `batch.empty` holds stale values. By default a "
            "launch has a thread for each row, so loop over the row in the kernel or pass `grid`. "
            "For padding use `batch.zeros`."
        )


def _constant_mark(dtype: np.dtype) -> int | None:
    if dtype.kind not in "biu":
        return 0xFF
    return 0x7A if dtype.itemsize >= 4 else None


def _random_mark(nbytes: int) -> np.ndarray:
    return np.random.default_rng(0x6B6773).integers(2, 256, nbytes, np.uint8)
