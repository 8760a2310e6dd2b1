"""Runs a routine for one step, and takes the result from its buffers to the framework."""

import threading
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from keras_gpu_sources.devices import open_device
from keras_gpu_sources.devices.base import Array, Device, DeviceName, Ready
from keras_gpu_sources.devices.pool import Fence, Lease
from keras_gpu_sources.handover.base import Placement, active_handover
from keras_gpu_sources.sources import outputs
from keras_gpu_sources.sources.batch import Batch
from keras_gpu_sources.sources.residents import Residents
from keras_gpu_sources.sources.workspace import Workspace

Routine = Callable[[Batch], Any]
# A reader's last word on each result of the routine: it may refuse it, or add to it.
Finish = Callable[[Batch, list[Array], outputs.Structure], tuple[list[Array], outputs.Structure]]


class Part(NamedTuple):
    """One replica's rows of one step, in buffers that nobody else can write."""

    device: Device
    arrays: list[Array]
    leases: list[Lease]
    structure: outputs.Structure
    ready: Ready


class Maker:
    """The devices of one source, and what its routine has returned so far."""

    def __init__(self, seed: int, num_batches: int | None, isolated_stream: bool) -> None:
        self._seed = seed
        self._num_batches = num_batches
        self._isolated_stream = isolated_stream
        self._handover = active_handover()
        self._devices: dict[DeviceName, Device] = {}
        self._fences: dict[DeviceName, Fence | None] = {}
        self._residents = Residents()
        self._signature: outputs.Signature | None = None
        self._handover_dtypes: dict[tuple[np.dtype, DeviceName], np.dtype] = {}
        # A routine with state must never run twice at once, whoever is reading the source.
        self._lock = threading.RLock()

    def device(self, name: DeviceName) -> Device:
        if name not in self._devices:
            with self._lock:
                if name not in self._devices:
                    self._handover.require(name)
                    self._fences[name] = self._handover.fence(name)
                    self._devices[name] = open_device(name, isolated_stream=self._isolated_stream)
        return self._devices[name]

    def make(
        self,
        routine: Routine,
        placement: Placement,
        step: int,
        rows: int,
        *,
        in_flight: int = 1,
        finish: Finish | None = None,
        batch_class: Callable[..., Batch] = Batch,
    ) -> list[Part]:
        """Makes this process's parts of a step of `rows` rows, on any thread.

        `in_flight` is how many batches the reader may hold at once, and so may return at once.
        """
        epoch = None if self._num_batches is None else step // self._num_batches
        parts = []
        with self._lock:
            for replica in placement.replicas:
                device = self.device(replica.device)
                workspace, own_rows = Workspace(device), placement.rows(replica, rows)
                batch = batch_class(workspace, self._residents, own_rows, self._seed, step, epoch)
                try:
                    with device.activate():
                        parts.append(self._make_part(routine, batch, placement, finish))
                except Exception as error:
                    error.add_note(f"Raised while making step {step} on {device.name}.")
                    raise
                finally:
                    batch._close()
                device.pool.allow_idle((in_flight + 4) * workspace.bytes_taken)
        return parts

    def _make_part(
        self, routine: Routine, batch: Batch, placement: Placement, finish: Finish | None
    ) -> Part:
        device = batch._device
        arrays, structure = outputs.flatten(routine(batch))
        arrays = list(map(device.adopt, arrays))
        if self._signature is None:
            self._signature = outputs.Signature(arrays, structure, batch.step)
        self._signature.check(arrays, structure)
        if placement.shares > 1 and all(array.shape[:1] != (batch.size,) for array in arrays):
            raise ValueError(
                f"This replica's share is {batch.size} rows, but no output has that many. Size "
                "the outputs with `batch.size`, not with the global batch size. Received: shapes "
                f"{[array.shape for array in arrays]}"
            )
        if finish is not None:
            arrays, structure = finish(batch, arrays, structure)
        dtypes = [self._handover_dtype(array.dtype, device.name) for array in arrays]
        arrays, leases = batch._workspace.take_over(arrays, dtypes)
        return Part(device, arrays, leases, structure, device.finish())

    def _handover_dtype(self, dtype: np.dtype, device: DeviceName) -> np.dtype:
        if (dtype, device) not in self._handover_dtypes:
            wanted = self._handover.dtype_for(dtype.newbyteorder("="), device)
            reported = any(known == dtype for known, _ in self._handover_dtypes)
            self._handover_dtypes[dtype, device] = wanted
            if wanted.itemsize < dtype.itemsize and not reported:
                warnings.warn(
                    f"This source's {dtype} output is narrowed to {wanted}, because JAX's 64-bit "
                    f"mode is off. Make it as {wanted}, which also saves a copy, or set "
                    "JAX_ENABLE_X64=1.",
                    stacklevel=2,
                )
        return self._handover_dtypes[dtype, device]

    def lend(self, parts: list[Part]) -> None:
        """Call this before `hand_over`, on the thread that calls the model."""
        for part in parts:
            part.device.pool.lend(part.leases, self._fences[part.device.name])

    def hand_over(self, parts: list[Part], placement: Placement) -> Any:
        """Turns a step into the framework's tensors."""
        tensors = [
            self._handover.import_arrays(part.arrays, part.ready, part.device.name)
            for part in parts
        ]
        structure = parts[0].structure
        if placement.combine is None:
            return structure.unflatten(tensors[0])
        return structure.unflatten(map(placement.combine, zip(*tensors, strict=True)))
