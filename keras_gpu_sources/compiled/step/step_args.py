"""A step's arguments: the keys and numbers that a traced routine is told, as a row of words."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from keras_gpu_sources.compiled.call.packing import Packing, Slot
from keras_gpu_sources.compiled.step.step_numbers import StepId, StepKey, StepNumber
from keras_gpu_sources.kernels.random import keys

MOST_WORDS = 2**18


class ArgsLayout:
    """Fills in the places that one trace has laid out."""

    def __init__(self, packing: Packing, seed: int) -> None:
        if packing.nbytes > 4 * MOST_WORDS:
            raise ValueError(
                f"With compiled=True a routine's launches may take {MOST_WORDS // 4} numbers and "
                f"keys. Pass a table through `batch.resident`. Received: {len(packing.slots)}"
            )
        self._seed = seed
        self._constants = np.frombuffer(packing.constants() or bytes(16), np.uint8)
        self._keys = [(s.offset, s.value.index) for s in packing.slots if type(s.value) is StepKey]
        # Not the numbers themselves, which hold on to their batch.
        self._numbers = [
            slot._replace(value=slot.value.formula)
            for slot in packing.slots
            if type(slot.value) is StepNumber
        ]
        self.words = self._constants.size // 4

    def identity(self) -> Hashable:
        formulas = tuple(slot.value.identity() for slot in self._numbers)
        return self._constants.tobytes(), tuple(self._keys), formulas

    def table(self, steps: range, offset: int) -> np.ndarray:
        """`(steps, words)` in uint32, for the replica whose first row is `offset`."""
        table = self._constants[None].repeat(len(steps), 0)
        for place, index in self._keys:
            words = table.view(np.uint64)[:, place // 8 :]
            words[:, 0], words[:, 1] = keys.bits_of(self._seed, steps, index), offset
        for slot in self._numbers:
            values = [slot.value.at(StepId(self._seed, step, offset)) for step in steps]
            column = _converted(slot, values).view(np.uint8).reshape(len(steps), -1)
            table[:, slot.offset : slot.offset + slot.dtype.itemsize] = column
        return table.view(np.uint32)


def _converted(slot: Slot, values: list[Any]) -> np.ndarray:
    """A check costs as much as a step, so it sees only one value of each type, and the extremes."""
    samples = list({type(value): value for value in values}.values())
    if all(isinstance(value, int | np.integer) for value in samples):
        samples += [min(values), max(values)]
    for value in samples:
        if (dtype := slot.convert(value).dtype) != slot.dtype:
            raise TypeError(
                f"A value computed from `batch.step` changed its dtype from {slot.dtype} to "
                f"{dtype}. Keep it one type, as in `2.0 ** -batch.step`. Received: {value!r}"
            )
    return np.array(values, slot.dtype)
