"""Lays out the numbers and keys of launches in one buffer, so that a new value compiles nothing."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from keras_gpu_sources.kernels.random.keys import KEY_DTYPE, Key, PerStepValue

_ALIGNMENT = 16  # that of the widest type which a kernel takes by value


class Slot(NamedTuple):
    offset: int
    dtype: np.dtype
    value: Any  # a NumPy scalar, or a `PerStepValue`
    convert: Callable[[Any], Any]  # checks a value, and gives it as a NumPy scalar


class Packing:
    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self.nbytes = 0

    def add(self, value: Any, convert: Callable[[Any], Any]) -> Slot:
        is_varying = isinstance(value, PerStepValue)
        scalar = convert(value.example() if is_varying else value)
        self.slots.append(Slot(self.nbytes, scalar.dtype, value if is_varying else scalar, convert))
        self.nbytes += -(-scalar.dtype.itemsize // _ALIGNMENT) * _ALIGNMENT
        return self.slots[-1]

    def constants(self) -> bytes:
        """The buffer, with zeros for whatever varies."""
        packed = bytearray(self.nbytes)
        for offset, dtype, value, _ in self.slots:
            if not isinstance(value, PerStepValue):
                packed[offset : offset + dtype.itemsize] = value.tobytes()
        return bytes(packed)


def as_numba_takes(value: Any) -> Any:
    """A number or a key as a NumPy scalar of the type that Numba gives it."""
    if isinstance(value, Key):
        return np.array([tuple(value)], KEY_DTYPE)[0]
    return np.asarray(value)[()]
