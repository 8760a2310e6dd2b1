"""The memory behind a `Batch`: the pooled buffers of one call."""

import dataclasses
import itertools
import math
import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keras_gpu_sources.devices.base import Array, Device, DeviceName, Ready, Shape
from keras_gpu_sources.devices.pool import Lease
from keras_gpu_sources.feed.faults import FaultCount
from keras_gpu_sources.feed.runtime import Runtime


@dataclasses.dataclass(slots=True, weakref_slot=True, eq=False)
class _Claim:
    """Lives as long as an array that the routine got, or any view of that array."""

    lease: Lease


class _Buffer(NamedTuple):
    lease: Lease
    nbytes: int
    claim: "weakref.ref[_Claim] | None"  # None if the routine never saw it


class Workspace:
    """Gives out arrays during one call, and decides which outputs need a copy."""

    def __init__(self, runtime: Runtime, device: DeviceName, counts: list[FaultCount]) -> None:
        self.runtime, self.device, self.fault_counts = runtime, runtime.device(device), counts
        self.mark: Callable[[Device, Array], None] | None = None  # for each new array
        self.finite_rows: tuple[range, int | None] = range(0), 0  # those tested, and those needed
        self._counter: Array | None = None
        self.is_open, self.bytes_taken = True, 0
        self._slots = itertools.count()
        self._given: dict[int, _Buffer] = {}  # by address

    def empty(self, shape: Shape, dtype: np.dtype) -> Array:
        nbytes = math.prod(shape) * dtype.itemsize
        lease = self._take(nbytes)
        claim = _Claim(lease)
        self._given[lease.block.address] = _Buffer(lease, nbytes, weakref.ref(claim))
        array = self.device.view(claim, lease.block.address, shape, dtype)
        if self.mark:
            self.mark(self.device, array)
        return array

    def copy_of(self, array: Array, dtype: np.dtype) -> Array:
        """A C-ordered array of the device."""
        copy = self.empty(array.shape, dtype)
        with np.errstate(over="ignore"):
            self.device.copy(copy, array)
        return copy

    def fault_counter(self) -> Array:
        """Asking for it costs a download of its 8 bytes."""
        if self._counter is None:
            self._counter = self.empty((2,), np.dtype(np.int32))
            self.device.fill_bytes(self._counter, 0)
        return self._counter

    def take_over(self, outputs: list[Array]) -> tuple[list[Array], list[Lease]]:
        """Returns the outputs in buffers that the routine can no longer write.

        `outputs` must hold the caller's only references to them, and is emptied.
        """
        kinds = [(output.shape, output.dtype) for output in outputs]
        buffers = list(map(self._buffer_of, outputs))
        outputs.clear()
        arrays, leases = [], []
        for (lease, _, claim), (shape, dtype) in zip(buffers, kinds, strict=True):
            if claim is not None and claim() is not None:
                # The routine kept this array, and may write to it at the next step.
                lease = self._copy(self._view(lease, shape, dtype)).lease
            arrays.append(self._view(lease, shape, dtype))
            leases.append(lease)
        return arrays, leases

    def finish(self, step: int) -> Ready:
        """Marks the end of the step's work on this device."""
        if self._counter is None:
            return self.device.finish()
        values, ready = self.device.download(self._counter), self.device.finish()
        self.fault_counts.append(FaultCount(step, values, ready, *self.finite_rows))
        return ready

    def close(self) -> None:
        """Lets go of the buffers and their pool, which a batch that is kept must not hold."""
        self.is_open = False
        del self.runtime, self.device, self._given, self._counter

    def _buffer_of(self, output: Array) -> _Buffer:
        given = self._given.get(self.device.address_of(output) or 0)
        return given if given is not None and given.nbytes == output.nbytes else self._copy(output)

    def _copy(self, array: Array) -> _Buffer:
        lease = self._take(array.nbytes)
        self.device.copy(self._view(lease, array.shape, array.dtype), array)
        return _Buffer(lease, array.nbytes, None)

    def _take(self, nbytes: int) -> Lease:
        lease = self.device.pool.take(nbytes, self.device.allocate, next(self._slots))
        self.bytes_taken += lease.block.nbytes
        return lease

    def _view(self, lease: Lease, shape: Shape, dtype: np.dtype) -> Array:
        return self.device.view(lease, lease.block.address, shape, dtype)
