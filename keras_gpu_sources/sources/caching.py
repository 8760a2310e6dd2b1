"""Makes one pass of a source, and keeps its rows on the device."""

from typing import Any

from keras_gpu_sources.devices import open_device
from keras_gpu_sources.devices.base import Array
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.faults import FaultCounts
from keras_gpu_sources.feed.inner_reader import borrowed
from keras_gpu_sources.feed.prefetch import Prefetch
from keras_gpu_sources.feed.reader import Reader, ReadOptions
from keras_gpu_sources.feed.stages import Shard
from keras_gpu_sources.sources.stored_rows import RowLayout, with_progress

_ONE_SHAPE = "A cache keeps all rows in one array, so pad them to fixed lengths."
_IF_TOO_LARGE = "Cache fewer batches, or use smaller dtypes, such as uint8 for images."


def rows_of(reader: Reader, steps: range, verbose: bool) -> Any:
    """The rows of `steps`, in the structure of a batch."""
    for each in reader.tree():
        if each.steps.cannot_be_cached:
            raise ValueError(each.steps.cannot_be_cached)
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
