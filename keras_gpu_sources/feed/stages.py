"""The stages of one replica's rows, each of which wraps the one before, and the shard that results.

the routine -> as_arrays -> check_first_step -> narrowed -> FiniteRows -> the consumer's own
"""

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

_MOST_AXES = 64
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
