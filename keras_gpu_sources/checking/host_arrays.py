"""Finds a kernel's arguments that on a GPU would be host arrays, though the CPU takes them."""

from typing import Any

import keras
import numpy as np

from keras_gpu_sources.devices.cpu import is_device_memory
from keras_gpu_sources.feed.runtime import Residents


class HostArrayWatch:
    """On the CPU every array is NumPy's, so this goes by its memory.

    What two steps both pass to a kernel, and the batch did not give, was made outside the routine.
    """

    def __init__(self) -> None:
        # The memory is held, so that its id passes to no other. Each has the batch that first
        # passed it, and whether that batch may have uploaded it.
        self._seen: dict[int, tuple[object, object, bool]] = {}
        # By what to say of it: whether the routine has surely left it on the host.
        self.found: dict[str, bool] = {}

    def note(
        self, batch: object, kernel: str, args: Any, residents: Residents, may_upload: bool
    ) -> None:
        """`may_upload`: the routine has used `batch.xp` or `batch.asarray`, which on the CPU give
        back the very array that they get."""
        kept = {id(_memory_of(resident.copy)) for resident in residents.all}
        for array in keras.tree.flatten(args):
            if not isinstance(array, np.ndarray):
                continue
            memory = _memory_of(array)
            if is_device_memory(memory) or id(memory) in kept:
                continue
            _, first, may_be_uploaded = self._seen.setdefault(
                id(memory), (memory, batch, may_upload)
            )
            if first is not batch:
                self.found.setdefault(_described(kernel, array), not may_be_uploaded)


def _memory_of(array: Any) -> object:
    while isinstance(array, np.ndarray) and array.base is not None:
        array = array.base
    return array


def _described(kernel: str, array: np.ndarray) -> str:
    return (
        f"Kernel `{kernel}` gets a {array.dtype} array of shape {array.shape} that lies in a NumPy "
        "array from outside the routine. A GPU refuses that, unless it has gone through "
        "`batch.asarray`, which uploads it at each step, or `batch.resident`, which does so once."
    )
