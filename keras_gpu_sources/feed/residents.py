"""Constant host arrays, each uploaded once to each device."""

import warnings
import weakref
from typing import NamedTuple

import numpy as np

from keras_gpu_sources.devices.base import Array, Device, DeviceName
from keras_gpu_sources.kernels.c.headers import Stamps

_STEPS_BEFORE_WARNING = 3
# A routine may come to each of its constants at another step, but hardly to more than these.
_SCATTERED_STEPS_BEFORE_WARNING = 32


class _Resident(NamedTuple):
    original: "weakref.ref[np.ndarray]"
    copy: Array
    step: int


def require_constant(array: object) -> None:
    if not isinstance(array, np.ndarray) or array.dtype.hasobject:
        raise TypeError(
            "`batch.resident` takes a numeric NumPy array that is made once, outside the routine. "
            f"Received: {type(array)}"
        )


class Residents:
    """The arrays that one source's routine has passed to `batch.resident`."""

    def __init__(self) -> None:
        self.kernels = Stamps()  # CUDA C kernels stay as they first were, just as the arrays do
        self._by_id: dict[tuple[int, DeviceName], _Resident] = {}
        # Every copy is kept, since a routine may hold no more than its address.
        self._all: list[_Resident] = []
        self._has_warned = False
        self.tensors: dict[int, object] = {}  # for compiled steps, by the id of the copy

    def get(self, array: np.ndarray, device: Device, step: int) -> Array:
        key = (id(array), device.name)
        resident = self._by_id.get(key)
        if resident is None or resident.original() is not array:  # an id can pass to another
            require_constant(array)
            # A copy on the CPU too: a write through another view must not show on one device only.
            resident = _Resident(weakref.ref(array), device.keep(array.copy()), step)
            array.flags.writeable = False
            self._by_id[key] = resident
            self._all.append(resident)
            self._warn_of_growth(step)
        return resident.copy

    def copies(self) -> list[Array]:
        return [resident.copy for resident in self._all]

    def _warn_of_growth(self, step: int) -> None:
        if self._has_warned:
            return
        steps = {resident.step for resident in self._all}
        # An array that is gone can never be asked for again, so it was no constant.
        wasted = {resident.step for resident in self._all if resident.original() is None}
        if (
            steps.issuperset(range(step + 1 - _STEPS_BEFORE_WARNING, step + 1))
            or len(wasted | {step}) >= _STEPS_BEFORE_WARNING
            or len(steps) >= _SCATTERED_STEPS_BEFORE_WARNING
        ):
            self._has_warned = True
            warnings.warn(
                "`batch.resident` gets a new array at every step, or at many, and uploads and "
                "keeps each one. Make the array once, outside the routine, and index the result: "
                "`batch.resident(table)[i]`. For values that change, pass scalars to the kernel "
                "or use `batch.xp.asarray`.",
                stacklevel=4,
            )
