"""Constant host arrays, each uploaded once to each device."""

import warnings

import numpy as np

from keras_gpu_sources.devices.base import Array, Device, DeviceName

_STEPS_BEFORE_WARNING = 3


class Residents:
    """The arrays that one source's routine has passed to `batch.resident`."""

    def __init__(self) -> None:
        # The host array is kept too, so that its id cannot pass to another.
        self._copies: dict[tuple[int, DeviceName], tuple[np.ndarray, Array]] = {}
        self._last_upload_step = -2
        self._steps_in_a_row = 0

    def get(self, array: np.ndarray, device: Device, step: int) -> Array:
        key = (id(array), device.name)
        if key not in self._copies:
            if not isinstance(array, np.ndarray) or array.dtype.hasobject:
                raise TypeError(
                    "`batch.resident` takes a numeric NumPy array that is made once, outside the "
                    f"routine. Received: {type(array)}"
                )
            # A copy on the CPU too: a write through another view must not show on one device only.
            self._copies[key] = (array, device.keep(array.copy()))
            array.flags.writeable = False
            self._note_upload(step)
        return self._copies[key][1]

    def _note_upload(self, step: int) -> None:
        if step == self._last_upload_step:
            return
        self._steps_in_a_row = self._steps_in_a_row + 1 if step == self._last_upload_step + 1 else 1
        self._last_upload_step = step
        if self._steps_in_a_row == _STEPS_BEFORE_WARNING:
            warnings.warn(
                "`batch.resident` gets a new array at every step, and uploads and keeps each one. "
                "Make the array once, outside the routine. For values that change, pass scalars "
                "to the kernel or use `batch.xp.asarray`.",
                stacklevel=4,
            )
