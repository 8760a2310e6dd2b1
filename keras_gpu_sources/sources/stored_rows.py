"""Keeps the rows of another source in one array on the device, for a cache or a replay buffer."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import keras
import numpy as np

from keras_gpu_sources.devices import open_device
from keras_gpu_sources.devices.base import Array, Device, Shape, format_bytes
from keras_gpu_sources.devices.cpu import require_room
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.faults import FaultCounts
from keras_gpu_sources.feed.inner_reader import borrowed
from keras_gpu_sources.feed.prefetch import Prefetch
from keras_gpu_sources.feed.reader import Reader, ReadOptions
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


_ONE_SHAPE = "A cache keeps all rows in one array, so pad them to fixed lengths."
_IF_TOO_LARGE = "Cache fewer batches, or use smaller dtypes, such as uint8 for images."


def rows_of(reader: Reader, steps: range, verbose: bool) -> Any:
    """The rows of `steps`, in the structure of a batch."""
    for each in reader.tree():
        if each.steps.cannot_be_cached:
            raise ValueError(each.steps.cannot_be_cached)
        if each.steps.passes.shares is not None:
            raise ValueError(
                "A cache would keep one draw of `sampling` for all epochs, and lose the other "
                "rows. Cache a source with no `sampling`, and pass `class_weight` to `fit`."
            )
    prefetch = reader.begin(steps, ReadOptions(reader.whole_placement(), reader.prefetch))
    try:
        data = _filled(reader, prefetch, steps, verbose)
    except BaseException as error:
        prefetch.close(error)
        raise
    prefetch.close()
    return data


def _filled(reader: Reader, prefetch: Prefetch[list[Shard]], steps: range, verbose: bool) -> Any:
    most = reader.steps.rows_before(steps.stop) - reader.steps.rows_before(steps.start)
    # A stream of its own, or each copy would queue behind the batches that are prefetched.
    device = open_device(reader.whole_placement().replicas[0].device, isolated_stream=True)
    fault_counts = FaultCounts()
    layout: RowLayout | None = None
    arrays: list[Array] = []
    count = 0
    for step in with_progress(steps, f"Caching {most} rows on {device.name}", verbose):
        (shard,) = prefetch.take()
        rows = outputs.common_rows(shard.arrays, shard.structure, "A cache keeps whole rows")
        if rows > (room := reader.steps.rows_at(step)):
            raise ValueError(
                f"Step {step} has {rows} rows, which is more than the {room} that a cache has room "
                "for. Size the outputs with `batch.size`."
            )
        with device.activate(), borrowed([shard], device):
            if layout is None:
                layout = RowLayout.of(shard, f"step {step}")
                arrays = layout.allocate(device, most, f"A cache of {most} rows", _IF_TOO_LARGE)
            layout.require_same(RowLayout.of(shard, f"step {step}"), _ONE_SHAPE)
            for array, new in zip(arrays, shard.arrays, strict=True):
                device.receive(array[count : count + rows], new)
        count += rows
        fault_counts += shard.fault_counts
        fault_counts.settle()
    with device.activate():
        device.finish().wait()  # the new source reads the arrays on a stream that knows of no other
    fault_counts.settle(wait=True)
    assert layout is not None
    return layout.structure.unflatten(array[:count] for array in arrays)
