"""The stages of one replica's rows, each of which wraps the one before, and the shard that results.

the routine -> Outputs -> FirstStepChecked -> Narrowed -> FiniteRows -> the consumer's own
"""

import dataclasses
import warnings
from typing import NamedTuple

import numpy as np

from keras_gpu_sources.devices.base import Array, Device, DeviceName, Ready
from keras_gpu_sources.devices.pool import Lease
from keras_gpu_sources.feed import faults, outputs
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.runtime import Runtime
from keras_gpu_sources.feed.steps import Routine, Stage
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


@dataclasses.dataclass
class Outputs:
    """What the routine returns, as arrays like those of the earlier steps."""

    routine: Routine
    runtime: Runtime
    is_shared: bool  # among replicas

    def __call__(self, batch: Batch, workspace: Workspace) -> outputs.Flat:
        arrays, structure = outputs.flatten(self.routine(batch, workspace, self.runtime))
        arrays = outputs.converted(workspace.device.adopt, arrays, structure)
        layout = outputs.Layout.of(arrays, structure, f"step {batch.step}", _MOST_AXES)
        if self.runtime.layout is None:
            outputs.require_all_numeric(arrays, structure)
            self.runtime.layout = layout
        self.runtime.layout.require_same(layout, _ALIKE)
        if self.is_shared and (batch.size,) not in [array.shape[:1] for array in arrays]:
            raise ValueError(
                f"This replica's share is {batch.size} rows, but no output has that many. Size "
                "the outputs with `batch.size`, not with the global batch size. Received: shapes "
                f"{[array.shape for array in arrays]}"
            )
        return arrays, structure


class Narrowed:
    """The arrays in dtypes that the framework takes."""

    def __init__(self, parent: Stage, runtime: Runtime) -> None:
        self._parent, self._runtime = parent, runtime
        self._changes: dict[DeviceName, list[tuple[int, np.dtype]]] = {}

    def __call__(self, batch: Batch, workspace: Workspace) -> outputs.Flat:
        arrays, structure = self._parent(batch, workspace)
        if (changes := self._changes.get(name := workspace.device.name)) is None:
            wanted = [self._dtype_for(array.dtype, name) for array in arrays]
            changes = [(n, dtype) for n, dtype in enumerate(wanted) if dtype != arrays[n].dtype]
            self._changes[name] = changes
        for n, dtype in changes:
            wide, arrays[n] = arrays[n], workspace.copy_of(arrays[n], dtype)
            if dtype.kind not in "iu" or dtype.itemsize >= wide.itemsize or not wide.size:
                continue
            if isinstance(wide, np.ndarray):
                require_fit(wide, dtype, f"`{outputs.output_names(structure)[n]}`")
            else:
                args = workspace.fault_counter(), arrays[n].ravel(), wide.ravel()
                launch(faults.flag_wrapped, args, rows=wide.size, stream=workspace.device.stream)
        return arrays, structure

    def _dtype_for(self, dtype: np.dtype, device: DeviceName) -> np.dtype:
        wanted = self._runtime.handover.dtype_for(dtype.newbyteorder("="), device)
        loses_digits = wanted.itemsize < dtype.itemsize and dtype.kind in "fc"
        if loses_digits and ("narrowed", dtype) not in self._runtime.done:
            self._runtime.done.add(("narrowed", dtype))
            warnings.warn(
                f"This source's {dtype} output is narrowed to {wanted}, because JAX's 64-bit "
                f"mode is off. Make it as {wanted}, which also saves a copy, or set "
                "JAX_ENABLE_X64=1.",
                stacklevel=2,
            )
        return wanted


def require_fit(array: np.ndarray, dtype: np.dtype, what: str) -> None:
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
        require_fit(array, wanted, "An array of this source")
    return wanted
