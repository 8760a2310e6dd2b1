"""Keeps the rows of another source in one array on the device, for a cache or a replay buffer."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras

from keras_gpu_sources.devices import open_device
from keras_gpu_sources.devices.base import Array, Device, format_bytes
from keras_gpu_sources.devices.cpu import require_room
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.faults import FaultCounts
from keras_gpu_sources.feed.reader import Reader
from keras_gpu_sources.feed.stages import Shard
from keras_gpu_sources.feed.steps import ReadOptions

_ONE_SHAPE = "All rows are kept in one array, so pad them to fixed lengths."
_IF_TOO_LARGE = "Cache fewer batches, or use smaller dtypes, such as uint8 for images."


@contextlib.contextmanager
def borrowed(shards: list[Shard], device: Device) -> Iterator[None]:
    """Within this `device`, which is active, may queue work that reads another source's shards."""
    for shard in shards:
        device.continue_after(shard.ready)  # or it would read a half-written batch
    try:
        yield
    finally:
        read = device.finish()
        for shard in shards:
            # Its pool gives a dropped buffer out again at once, and the routine would overwrite it.
            shard.device.continue_after(read)


class StoredRows:
    """Row `n` lies at `n % length`, on each device that it is written to, outside the pool."""

    def __init__(self, length: int, what: str, if_too_large: str) -> None:
        self.length, self._what, self._if_too_large = length, what, if_too_large
        self.on: dict[Device, list[Array]] = {}

    def count(self, shard: Shard, step: int) -> int:
        """The rows of `shard`, if they are like the earlier ones."""
        rows = outputs.common_rows(shard.arrays, shard.structure, f"{self._what} keeps whole rows")
        layout = outputs.Layout.of(shard.arrays, shard.structure, f"step {step}", free=1)
        if not self.on:
            self.layout = layout
        self.layout.require_same(layout, _ONE_SHAPE)
        return rows

    def write(self, device: Device, shard: Shard, row: int) -> None:
        with device.activate(), borrowed([shard], device):
            if device not in self.on:
                self.on[device] = self._allocate(device)
            start = row % self.length
            for ring, rows in zip(self.on[device], shard.arrays, strict=True):
                count = min(len(rows), self.length - start)
                device.receive(ring[start : start + count], rows[:count])
                if count < len(rows):
                    device.receive(ring[: len(rows) - count], rows[count:])

    def _allocate(self, device: Device) -> list[Array]:
        rows, kinds = self.length, self.layout.kinds
        sizes = [math.prod(shape[1:]) * dtype.itemsize for shape, dtype in kinds]
        try:
            if device.name.kind == "cpu":  # which grants each alone, and fills them only later
                require_room(rows * sum(sizes))
            return [
                device.view(*device.allocate(max(rows * size, 1)), (rows, *shape[1:]), dtype)
                for size, (shape, dtype) in zip(sizes, kinds, strict=True)
            ]
        except MemoryError as error:
            raise MemoryError(
                f"{self._what} does not fit on {device.name}: at {format_bytes(sum(sizes))} a row "
                f"it takes {format_bytes(rows * sum(sizes))}. {self._if_too_large}"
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


def rows_of(reader: Reader, steps: range, verbose: bool) -> Any:
    """The rows of `steps`, in the structure of a batch."""
    for each in reader.tree():
        if each.steps.cannot_be_cached:
            raise ValueError(each.steps.cannot_be_cached)
        if each.passes.shares is not None:
            raise ValueError(
                "A cache would keep one draw of `sampling` for all epochs, and lose the other "
                "rows. Cache a source with no `sampling`, and pass `class_weight` to `fit`."
            )
    most = reader.passes.rows_before(steps.stop) - reader.passes.rows_before(steps.start)
    stored, count = StoredRows(most, f"A cache of {most} rows", _IF_TOO_LARGE), 0
    placement, fault_counts = reader.whole_placement(), FaultCounts()
    with reader.begin(steps, ReadOptions(placement, reader.prefetch)) as prefetch:
        # A stream of its own, or each copy would queue behind the batches that are prefetched.
        device = open_device(placement.replicas[0].device, isolated_stream=True)
        for step in with_progress(steps, f"Caching {most} rows on {device.name}", verbose):
            (shard,) = prefetch.take()
            if (rows := stored.count(shard, step)) > (room := reader.passes.rows_at(step)):
                raise ValueError(
                    f"Step {step} has {rows} rows, which is more than the {room} that a cache has "
                    "room for. Size the outputs with `batch.size`."
                )
            stored.write(device, shard, count)
            count += rows
            fault_counts += shard.fault_counts
            fault_counts.settle()
    with device.activate():
        device.finish().wait()  # the new source reads the arrays on a stream that knows of no other
    fault_counts.settle(wait=True)
    return stored.layout.structure.unflatten(array[:count] for array in stored.on[device])
