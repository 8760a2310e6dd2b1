"""A source that joins the batches of several."""

from collections.abc import Sequence
from typing import Any, Self

from keras_gpu_sources import arguments
from keras_gpu_sources.devices.base import Device
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.feed import ReadOptions
from keras_gpu_sources.feed.passes import Passes
from keras_gpu_sources.feed.runner import Part
from keras_gpu_sources.feed.tallies import Tally
from keras_gpu_sources.feed.tap import Tap, borrowed
from keras_gpu_sources.sources.inner import Inner
from keras_gpu_sources.sources.row_layout import RowLayout
from keras_gpu_sources.sources.source import Source, reader_of

_ALIKE = "Have all the sources give the same structure, dtypes and row shapes."


class MixedSource(Source):
    """Joins one batch from each of several sources, so their batch sizes are the shares.

    Step `n` is step `n` of each, in their order. A shorter source runs on into its next pass.

    Args:
        sources: A list of sources whose batches have one structure, dtype and row shape.
        num_batches: The steps in a pass. With None the source is endless.
        device: As for `DeviceSource`. Each of `sources` with "auto" makes its rows there too.
        prefetch: As for `DeviceSource`. By default, the least that any of `sources` has.

    Examples:
        >>> real = kgs.ArraySource(np.arange(4.0, dtype="float32"), batch_size=2, shuffle=False)
        >>> zeros = kgs.DeviceSource(lambda batch: batch.zeros(batch.size), batch_size=1)
        >>> mixed = kgs.MixedSource([real, zeros], num_batches=3)
        >>> [keras.ops.convert_to_numpy(x).tolist() for x in mixed]
        [[0.0, 1.0, 0.0], [2.0, 3.0, 0.0], [0.0, 1.0, 0.0]]
    """

    def __init__(
        self,
        sources: Sequence[Source],
        *,
        num_batches: int | None = None,
        device: str = "auto",
        prefetch: int | None = None,
    ) -> None:
        if not isinstance(sources, list | tuple):
            arguments.refuse("sources", "a list of sources", sources, TypeError)
        if not sources:
            arguments.refuse("sources", "a list of at least one source", sources)
        inner = self.__inner = Inner({f"sources[{n}]": each for n, each in enumerate(sources)})
        super().__init__(
            Passes(sum(inner.batch_sizes), num_batches),
            reader_of(sources[0]).seed,  # it draws nothing itself
            device,
            inner.prefetch if prefetch is None else prefetch,
            isolated_stream=True,  # only this package's own copies run on the stream
        )

    def __kgs_inner__(self) -> tuple[Source, ...]:
        return self.__inner.sources

    def __kgs_given__(self) -> tuple[Any, ...]:
        return self.__inner.sources

    def __kgs_rows_at__(self, step: int) -> int:
        return sum(source.__kgs_rows_at__(step) for source in self.__inner.sources)

    def __kgs_rows_before__(self, step: int) -> int:
        return sum(source.__kgs_rows_before__(step) for source in self.__inner.sources)

    def _routine_for(self, steps: range, options: ReadOptions) -> "_Joining":
        taps = {}
        for name, feed in zip(self.__inner.names, self.__inner.feeds(), strict=True):
            prefetch = feed.prefetch if options.prefetch else 0
            try:
                taps[name] = Tap(feed, options.placement, prefetch, steps.stop)
            except ValueError as error:
                raise ValueError(f"The replicas cannot share `{name}`. {error}") from None
        return _Joining(taps, steps.start)


class _Joining:
    """One reader's routine. Each replica joins its own share of each source."""

    def __init__(self, taps: dict[str, Tap], step: int) -> None:
        self.tallies: list[Tally] = []
        self._taps, self._step = taps, step
        self._replicas: list[tuple[Part, ...]] = []  # of this step, that are yet to come

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        for tap in self._taps.values():
            tap.close(error)

    def prepare(self) -> None:
        made = []
        for name, tap in self._taps.items():
            try:
                made.append(tap.take(self._step))
            except Exception as error:
                error.add_note(f"Raised by `{name}` of a MixedSource.")
                raise
        self._replicas = list(zip(*made, strict=True))
        self._step += 1

    def __call__(self, batch: Batch, device: Device) -> Any:
        parts = self._replicas.pop(0)
        first, *others = map(RowLayout.of, parts, (f"`{name}`" for name in self._taps))
        for other in others:
            first.require_same(other, _ALIKE)
        why = "A MixedSource joins whole rows"
        counts = [outputs.common_rows(part.arrays, part.structure, why) for part in parts]
        joined = [batch.empty((sum(counts), *shape), dtype) for shape, dtype in first.kinds]
        with borrowed(list(parts), device):
            start = 0
            for part, count in zip(parts, counts, strict=True):
                for target, rows in zip(joined, part.arrays, strict=True):
                    device.receive(target[start : start + count], rows)
                start += count
                self.tallies += part.tallies
        return first.structure.unflatten(joined)
