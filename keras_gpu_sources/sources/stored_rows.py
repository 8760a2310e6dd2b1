"""Keeping the rows of other sources in one array: what they must share, and the progress."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import keras
import numpy as np

from keras_gpu_sources.devices.base import Array, Device, Shape, format_bytes
from keras_gpu_sources.devices.cpu import require_room
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.stages import Shard


class RowLayout(NamedTuple):
    structure: outputs.Structure
    kinds: list[tuple[Shape, np.dtype]]  # of one row of each array
    whose: str  # such as "step 3" or "`sources[1]`"

    @classmethod
    def of(cls, shard: Shard, whose: str) -> Self:
        return cls(shard.structure, [(a.shape[1:], a.dtype) for a in shard.arrays], whose)

    def require_same(self, other: Self, remedy: str) -> None:
        if other.structure != self.structure:
            raise ValueError(
                f"The batches differ in structure: {self.whose} gives "
                f"{outputs.sketch(self.structure)}, and {other.whose} gives "
                f"{outputs.sketch(other.structure)}. {remedy}"
            )
        for position, (own, others) in enumerate(zip(self.kinds, other.kinds, strict=True)):
            if own != others:
                what, index = ("row shape", 0) if own[0] != others[0] else ("dtype", 1)
                raise ValueError(
                    f"The batches differ in the {what} of "
                    f"`{outputs.output_names(self.structure)[position]}`: {self.whose} gives "
                    f"{own[index]}, and {other.whose} gives {others[index]}. {remedy}"
                )

    def allocate(self, device: Device, rows: int, what: str, remedy: str) -> list[Array]:
        """Arrays of `rows` rows, outside the pool. `what` names them in an error."""
        sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in self.kinds]
        try:
            if device.name.kind == "cpu":  # which grants each alone, and fills them only later
                require_room(rows * sum(sizes))
            return [
                device.view(*device.allocate(max(rows * size, 1)), (rows, *shape), dtype)
                for size, (shape, dtype) in zip(sizes, self.kinds, strict=True)
            ]
        except MemoryError as error:
            raise MemoryError(
                f"{what} does not fit on {device.name}: at {format_bytes(sum(sizes))} a row it "
                f"takes {format_bytes(rows * sum(sizes))}. {remedy}"
            ) from error


def with_progress(steps: Sequence[int], title: str, verbose: bool) -> Iterator[int]:
    """Yields `steps`, under a bar like that of `fit`."""
    if not verbose:
        yield from steps
        return
    print(title)
    bar = keras.utils.Progbar(len(steps), unit_name="batch")
    bar.update(0)
    for count, step in enumerate(steps, 1):
        yield step
        bar.update(count)
