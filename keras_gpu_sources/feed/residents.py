"""Constant host arrays, each uploaded once to each device."""

import dataclasses
import warnings
import weakref

import numpy as np

from keras_gpu_sources.devices.base import Array, Device, DeviceName
from keras_gpu_sources.kernels.c.headers import Stamps

_STEPS_BEFORE_WARNING = 2  # whose arrays have been dropped


@dataclasses.dataclass
class Resident:
    original: "weakref.ref[np.ndarray]"
    copy: Array
    step: int
    tensor: object = None  # for a compiled step


def require_constant(array: object) -> None:
    if not isinstance(array, np.ndarray) or array.dtype.hasobject:
        raise TypeError(
            "`batch.resident` takes a numeric NumPy array that is made once, outside the routine. "
            f"Received: {type(array)}"
        )


class Residents:
    """The arrays that one source's routine has passed to `batch.resident`.

    A copy lasts as long as its array, and at least for its step: a routine may hold its address.
    """

    def __init__(self) -> None:
        self.kernels = Stamps()  # CUDA C kernels stay as they first were, just as the arrays do
        self.all: list[Resident] = []
        self._by_id: dict[tuple[int, DeviceName], Resident] = {}
        self._steps_wasted = 0

    def get(self, array: np.ndarray, device: Device, step: int) -> Resident:
        key = (id(array), device.name)
        resident = self._by_id.get(key)
        if resident is None or resident.original() is not array:  # an id can pass to another
            require_constant(array)
            self._drop_unreachable(step)
            # A copy on the CPU too: a write through another view must not show on one device only.
            resident = Resident(weakref.ref(array), device.keep(array.copy()), step)
            array.flags.writeable = False
            self._by_id[key] = resident
            self.all.append(resident)
        return resident

    def _drop_unreachable(self, step: int) -> None:
        kept = [each for each in self.all if each.original() is not None or each.step == step]
        if len(kept) == len(self.all):
            return
        self.all = kept
        self._by_id = {key: r for key, r in self._by_id.items() if r.original() is not None}
        self._steps_wasted += 1
        if self._steps_wasted == _STEPS_BEFORE_WARNING:
            warnings.warn(
                "`batch.resident` gets a new array at every step, or at many, and uploads each "
                "one. Make the array once, outside the routine, and index the result: "
                "`batch.resident(table)[i]`. For values that change, use `batch.asarray`.",
                stacklevel=4,
            )
