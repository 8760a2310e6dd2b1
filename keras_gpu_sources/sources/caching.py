"""`source.cache()`: one pass, made once and kept on the device."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.devices import open_device
from keras_gpu_sources.devices.base import Array
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.feed import Feed
from keras_gpu_sources.feed.state import Unshared
from keras_gpu_sources.feed.tallies import Tallies
from keras_gpu_sources.feed.tap import Tap, borrowed
from keras_gpu_sources.sources import progress
from keras_gpu_sources.sources.array_source import ArraySource
from keras_gpu_sources.sources.row_layout import RowLayout

_ONE_SHAPE = "A cache keeps all rows in one array, so pad them to fixed lengths."
_IF_TOO_LARGE = "Cache fewer batches, or use smaller dtypes, such as uint8 for images."


class _Origins(Unshared):
    """Whose data a cache holds. A copy does without, since a routine may not be picklable."""

    _started = ("values",)

    def __init__(self, values: list[tuple[int, Any]]) -> None:
        self.values = values

    def _start(self) -> None:
        self.values = []


class _Cache(ArraySource):
    def __init__(self, data: Any, origins: list[tuple[int, Any]], **options: Any) -> None:
        super().__init__(data, **options)
        self.__origins = _Origins(origins)

    def __kgs_origins__(self) -> list[tuple[int, Any]]:
        return self.__origins.values


def cached(feed: Feed, shuffle: bool, verbose: bool) -> ArraySource:
    shuffle, verbose = arguments.flag("shuffle", shuffle), arguments.flag("verbose", verbose)
    if feed.num_batches is None:
        raise ValueError("An endless source has no pass to cache. Give it `num_batches`.")
    if not (is_seeded := _is_seeded(feed)):
        feed.placement(is_training=False)  # which refuses processes that would shuffle differently
    steps = feed.current_pass()
    tap = Tap(feed, feed.whole_placement(), feed.prefetch, steps.stop)
    try:
        data = _filled(feed, tap, steps, verbose)
    except BaseException as error:
        tap.close(error)
        raise
    tap.close()
    return _Cache(
        data,
        # A later pass is not what a training source with the same seed starts with.
        origins=feed.origins if steps.start == 0 else [],
        batch_size=feed.batch_size,
        shuffle=shuffle,
        seed=feed.seed if is_seeded else None,
        device=str(feed.given_device or "auto"),
        prefetch=feed.prefetch,
    )


def _is_seeded(feed: Feed) -> bool:
    return feed.given_seed is not None and all(map(_is_seeded, feed.inner))


def _filled(feed: Feed, tap: Tap, steps: range, verbose: bool) -> Any:
    most = feed.rows_before(steps.stop) - feed.rows_before(steps.start)
    # A stream of its own, or each copy would queue behind the batches that are prefetched.
    device = open_device(feed.whole_placement().replicas[0].device, isolated_stream=True)
    tallies = Tallies()
    layout: RowLayout | None = None
    arrays: list[Array] = []
    count = 0
    for step in progress.shown(steps, f"Caching {most} rows on {device.name}", verbose):
        (part,) = tap.take(step)
        rows = outputs.common_rows(part.arrays, part.structure, "A cache keeps whole rows")
        if rows > feed.rows_at(step):
            raise ValueError(
                f"Step {step} has {rows} rows, which is more than the {feed.rows_at(step)} that a "
                "cache has room for. Size the outputs with `batch.size`."
            )
        with device.activate(), borrowed([part], device):
            if layout is None:
                layout = RowLayout.of(part, f"step {step}")
                arrays = layout.allocate(device, most, f"A cache of {most} rows", _IF_TOO_LARGE)
            layout.require_same(RowLayout.of(part, f"step {step}"), _ONE_SHAPE)
            for array, new in zip(arrays, part.arrays, strict=True):
                device.receive(array[count : count + rows], new)
        count += rows
        tallies += part.tallies
        tallies.settle()
    with device.activate():
        device.finish().wait()  # the new source reads the arrays on a stream that knows of no other
    tallies.settle(wait=True)
    assert layout is not None
    return layout.structure.unflatten(array[:count] for array in arrays)
