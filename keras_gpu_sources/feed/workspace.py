"""The pooled buffers of one call of a routine, and who owns them when it returns."""

import itertools
import math
import weakref
from typing import NamedTuple

import numpy as np

from keras_gpu_sources.devices.base import Array, Device, Shape
from keras_gpu_sources.devices.pool import Lease


class _Claim:
    """Lives as long as an array that the routine got, or any view of that array."""

    __slots__ = ("__weakref__", "_lease")

    def __init__(self, lease: Lease) -> None:
        self._lease = lease


class _Buffer(NamedTuple):
    lease: Lease
    nbytes: int
    claim: "weakref.ref[_Claim] | None"  # None if the routine never saw it


class Workspace:
    """Gives out arrays during one call, and decides which outputs need a copy."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.is_open = True
        self.bytes_taken = 0
        self._slots = itertools.count()
        self._given: dict[int, _Buffer] = {}  # by address

    def empty(self, shape: Shape, dtype: np.dtype) -> Array:
        nbytes = math.prod(shape) * dtype.itemsize
        lease = self._take(nbytes)
        claim = _Claim(lease)
        self._given[lease.block.address] = _Buffer(lease, nbytes, weakref.ref(claim))
        return self.device.view(claim, lease.block.address, shape, dtype)

    def take_over(
        self, outputs: list[Array], dtypes: list[np.dtype]
    ) -> tuple[list[Array], list[Lease]]:
        """Returns the outputs, as `dtypes`, in buffers that the routine can no longer write.

        `outputs` must hold the caller's only references to them, and is emptied.
        """
        shapes = [output.shape for output in outputs]
        buffers = list(map(self._buffer_of, outputs, dtypes))
        outputs.clear()
        arrays, leases = [], []
        for (lease, _, claim), shape, dtype in zip(buffers, shapes, dtypes, strict=True):
            if claim is not None and claim() is not None:
                # The routine kept this array, and may write to it at the next step.
                lease = self._copy(self._view(lease, shape, dtype), dtype).lease
            arrays.append(self._view(lease, shape, dtype))
            leases.append(lease)
        return arrays, leases

    def close(self) -> None:
        """Lets go of the buffers and their pool, which a batch that is kept must not hold."""
        self.is_open = False
        del self.device, self._given

    def _buffer_of(self, output: Array, dtype: np.dtype) -> _Buffer:
        given = self._given.get(self.device.address_of(output) or 0)
        if given is not None and given.nbytes == output.nbytes and output.dtype == dtype:
            return given
        return self._copy(output, dtype)

    def _copy(self, array: Array, dtype: np.dtype) -> _Buffer:
        nbytes = array.size * dtype.itemsize
        lease = self._take(nbytes)
        self.device.copy(self._view(lease, array.shape, dtype), array)
        return _Buffer(lease, nbytes, None)

    def _take(self, nbytes: int) -> Lease:
        lease = self.device.pool.take(nbytes, self.device.allocate, next(self._slots))
        self.bytes_taken += lease.block.nbytes
        return lease

    def _view(self, lease: Lease, shape: Shape, dtype: np.dtype) -> Array:
        return self.device.view(lease, lease.block.address, shape, dtype)
