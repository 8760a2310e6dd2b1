"""The stages of one replica's rows, each of which wraps the one before, and the shard that results.

the routine -> as_arrays -> check_first_step -> narrowed -> FiniteRows -> the consumer's own
"""

import math
import warnings
from typing import NamedTuple

import numpy as np

from keras_gpu_sources.devices.base import Array, Device, Ready
from keras_gpu_sources.devices.pool import Lease
from keras_gpu_sources.feed import faults, outputs
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.steps import Make, Routine
from keras_gpu_sources.feed.workspace import Workspace
from keras_gpu_sources.handover.base import active_handover
from keras_gpu_sources.kernels.launch import launch

_MOST_AXES, _MOST_BYTES_MARKED, _FALSE_ALARM = 64, 256 << 20, 1e-7
_ALIKE = "Lengths may vary from step to step, but not the structure, dtypes or numbers of axes."


class Shard(NamedTuple):
    """One replica's rows of one step, in buffers that nobody else can write."""

    device: Device
    arrays: list[Array]
    leases: list[Lease]
    structure: outputs.Structure
    ready: Ready
    rows: int
    fault_counts: list[faults.FaultCount]  # its own, and those of the shards that it is made of

    def to_host(self) -> list[np.ndarray]:
        with self.device.activate():
            return list(map(self.device.to_host, self.arrays))


def as_arrays(routine: Routine, batch: Batch, workspace: Workspace) -> outputs.Flat:
    """What the routine returns, as arrays like those of the earlier steps."""
    runtime = workspace.runtime
    arrays, structure = outputs.flatten(routine(batch, workspace))
    arrays = outputs.converted(workspace.device.adopt, arrays, structure)
    layout = outputs.Layout.of(arrays, structure, f"step {batch.step}", _MOST_AXES)
    if runtime.layout is None:
        outputs.require_all_numeric(arrays, structure)
        runtime.layout = layout
    runtime.layout.require_same(layout, _ALIKE)
    return arrays, structure


def check_share(parent: Make, batch: Batch, workspace: Workspace) -> outputs.Flat:
    arrays, structure = parent(batch, workspace)
    if (batch.size,) not in [array.shape[:1] for array in arrays]:
        raise ValueError(
            f"This replica's share is {batch.size} rows, but no output has that many. Size the "
            "outputs with `batch.size`, not with the global batch size. Received: shapes "
            f"{[array.shape for array in arrays]}"
        )
    return arrays, structure


def check_first_step(parent: Make, batch: Batch, workspace: Workspace) -> outputs.Flat:
    """Refuses a first step on a device in which the routine has left cells unwritten."""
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
    """Floats get a NaN that no arithmetic makes, and wide integers one large number.

    Narrow ones could hold any constant on purpose, so they get random bytes.
    """
    if not 0 < array.nbytes <= _MOST_BYTES_MARKED:
        return
    if (byte := _constant_mark(array.dtype)) is not None:
        device.fill_bytes(array, byte)
    else:
        device.copy(array, _random_mark(array.nbytes).view(array.dtype).reshape(array.shape))


def require_written(device: Device, name: str, array: Array, step: int) -> None:
    """Waits for `array`."""
    if not 0 < array.nbytes <= _MOST_BYTES_MARKED:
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


def narrowed(parent: Make, batch: Batch, workspace: Workspace) -> outputs.Flat:
    """The arrays in dtypes that the framework takes."""
    (arrays, structure), device = parent(batch, workspace), workspace.device
    dtypes = workspace.runtime.keep(("dtypes", device.name), lambda: _dtypes_for(arrays, device))
    for n, (wide, dtype) in enumerate(zip(arrays, dtypes, strict=True)):
        if wide.dtype == dtype:
            continue
        arrays[n] = workspace.copy_of(wide, dtype)
        if dtype.kind not in "iu" or dtype.itemsize >= wide.itemsize or not wide.size:
            continue
        if isinstance(wide, np.ndarray):
            _require_fit(wide, dtype, f"`{outputs.output_names(structure)[n]}`")
        else:
            args = workspace.fault_counter(), arrays[n].ravel(), wide.ravel()
            launch(faults.flag_wrapped, args, rows=wide.size, stream=device.stream)
    return arrays, structure


def _dtypes_for(arrays: list[Array], device: Device) -> list[np.dtype]:
    dtype_for = active_handover().dtype_for
    wanted = {a.dtype: dtype_for(a.dtype.newbyteorder("="), device.name) for a in arrays}
    for own, dtype in wanted.items():
        if dtype.itemsize < own.itemsize and own.kind in "fc":
            warnings.warn(
                f"This source's {own} output is narrowed to {dtype}, because JAX's 64-bit mode is "
                f"off. Make it as {dtype}, which also saves a copy, or set JAX_ENABLE_X64=1.",
                stacklevel=2,
            )
    return [wanted[array.dtype] for array in arrays]


def _require_fit(array: np.ndarray, dtype: np.dtype, what: str) -> None:
    """Raises unless a host array's integers all fit `dtype`."""
    limits = np.iinfo(dtype)
    if array.size and not limits.min <= array.min() <= array.max() <= limits.max:
        raise faults.wrapped(what)


def upload_dtype(arrays: list[np.ndarray], device: Device) -> np.dtype:
    """For host arrays of one dtype that go to the model as they are: the dtype to upload them in.

    Their integers are checked here, which spares a GPU the check and its download at each step.
    """
    dtype = arrays[0].dtype.newbyteorder("=")
    wanted = active_handover().dtype_for(dtype, device.name)
    if device.stream is None or dtype.kind not in "iu" or wanted.itemsize >= dtype.itemsize:
        return dtype
    for array in arrays:
        _require_fit(array, wanted, "An array of this source")
    return wanted
