"""Runs a routine for one step, and checks and takes over what it returns."""

import threading
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from keras_gpu_sources.devices.base import Array, Device, DeviceName, Ready
from keras_gpu_sources.devices.pool import Lease
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.placement import Devices
from keras_gpu_sources.feed.residents import Residents
from keras_gpu_sources.feed.tallies import Tally
from keras_gpu_sources.feed.workspace import Workspace
from keras_gpu_sources.handover.base import Placement

# A source's own routine also gets the device, which a `Batch` keeps from the user. If it has a
# method `prepare`, that is called before each step, with no lock held. If it has a list `tallies`,
# it puts there those of the other sources' batches that it has used.
Routine = Callable[[Batch, Device], Any]
# Sees each result of the routine while its batch is still open. It may refuse it, or add to it.
OutputHook = Callable[[Batch, Device, list[Array], outputs.Structure], outputs.Flat]


class Part(NamedTuple):
    """One replica's rows of one step, in buffers that nobody else can write."""

    device: Device
    arrays: list[Array]
    leases: list[Lease]
    structure: outputs.Structure
    ready: Ready
    rows_lacking: int  # how many fewer the routine returned than it was asked for
    tallies: tuple[Tally, ...]


class RoutineRunner:
    """Calls one source's routine, and remembers what it has returned so far."""

    def __init__(
        self, devices: Devices, seed: int, num_batches: int | None, drops_nonfinite: bool
    ) -> None:
        self._devices, self._seed, self._num_batches = devices, seed, num_batches
        self._drops_nonfinite = drops_nonfinite
        self.residents = Residents()
        self._signature: outputs.Signature | None = None
        self._handover_dtypes: dict[tuple[np.dtype, DeviceName], np.dtype] = {}
        # A routine with state must never run twice at once, whoever is reading the source.
        self.lock = threading.RLock()

    def run(
        self,
        routine: Routine,
        placement: Placement,
        step: int,
        rows: int,
        in_flight: int = 1,
        on_outputs: OutputHook | None = None,
        batch_class: Callable[..., Batch] = Batch,
    ) -> list[Part]:
        """Makes this process's parts of a step of `rows` rows, on any thread.

        `in_flight` is how many batches the consumer may hold at once, and so may return at once.
        """
        epoch = None if self._num_batches is None else step // self._num_batches
        parts = []
        if prepare := getattr(routine, "prepare", None):
            try:
                prepare()
            except Exception as error:
                error.add_note(f"Raised while making step {step}.")
                raise
        with self.lock:
            for replica in placement.replicas:
                device = self._devices.open(replica.device)
                workspace, own_rows = Workspace(device), placement.rows(replica, rows)
                batch = batch_class(workspace, self.residents, own_rows, self._seed, step, epoch)
                try:
                    with device.activate():
                        parts.append(self._part(routine, batch, workspace, placement, on_outputs))
                        if len(placement.replicas) > 1 and device.name.kind == "cuda":
                            # An allocation between the halves of a collective can deadlock.
                            device.pool.fill(parts[-1].leases, in_flight, device.allocate)
                    device.pool.allow_idle((in_flight + 4) * workspace.bytes_taken)
                except Exception as error:
                    error.add_note(f"Raised while making step {step} on {device.name}.")
                    raise
                finally:
                    workspace.close()
        return parts

    def _part(
        self,
        routine: Routine,
        batch: Batch,
        workspace: Workspace,
        placement: Placement,
        on_outputs: OutputHook | None,
    ) -> Part:
        device = workspace.device
        arrays, structure = outputs.flatten(routine(batch, device))
        arrays = outputs.converted(device.adopt, arrays, structure)
        if self._signature is None:
            self._signature = outputs.Signature(arrays, structure, batch.step)
        self._signature.check(arrays, structure)
        lengths = [array.shape[0] for array in arrays if array.ndim]
        is_full = batch.size in lengths
        if placement.shares > 1 and not is_full:
            raise ValueError(
                f"This replica's share is {batch.size} rows, but no output has that many. Size "
                "the outputs with `batch.size`, not with the global batch size. Received: shapes "
                f"{[array.shape for array in arrays]}"
            )
        tallies: tuple[Tally, ...] = ()
        if inherited := getattr(routine, "tallies", None):
            tallies, inherited[:] = tuple(inherited), ()
        if self._drops_nonfinite:
            from keras_gpu_sources.feed import nonfinite

            dtypes = [self._handover_dtype(array.dtype, device.name) for array in arrays]
            arrays, tally = nonfinite.replaced(batch, device, arrays, structure, dtypes)
            tallies += (tally,)
        if on_outputs is not None:
            arrays, structure = on_outputs(batch, device, arrays, structure)
        dtypes = [self._handover_dtype(array.dtype, device.name) for array in arrays]
        arrays, leases = workspace.take_over(arrays, dtypes)
        lacking = 0 if is_full or not lengths else batch.size - lengths[0]
        return Part(device, arrays, leases, structure, device.finish(), lacking, tallies)

    def _handover_dtype(self, dtype: np.dtype, device: DeviceName) -> np.dtype:
        if (dtype, device) not in self._handover_dtypes:
            wanted = self._devices.handover.dtype_for(dtype.newbyteorder("="), device)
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
