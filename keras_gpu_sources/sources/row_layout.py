"""What the batches of other sources must have in common for their rows to lie in one array."""

import math
from typing import NamedTuple, Self

import numpy as np

from keras_gpu_sources.devices.base import Array, Device, Shape, format_bytes
from keras_gpu_sources.devices.cpu import require_room
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.runner import Part


class RowLayout(NamedTuple):
    structure: outputs.Structure
    kinds: list[tuple[Shape, np.dtype]]  # of one row of each array
    whose: str  # such as "step 3" or "`sources[1]`"

    @classmethod
    def of(cls, part: Part, whose: str) -> Self:
        return cls(part.structure, [(a.shape[1:], a.dtype) for a in part.arrays], whose)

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
