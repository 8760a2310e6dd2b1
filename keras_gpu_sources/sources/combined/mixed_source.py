"""A source that joins the batches of several."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.runtime import Runtime
from keras_gpu_sources.feed.stages import Shard
from keras_gpu_sources.feed.steps import Passes, ReadOptions, Routine
from keras_gpu_sources.feed.workspace import Workspace
from keras_gpu_sources.fitting import refusals
from keras_gpu_sources.sources.array_source import CacheableSource
from keras_gpu_sources.sources.combined.inner import CombinedSteps, InnerReader
from keras_gpu_sources.sources.source import Source, reader_of
from keras_gpu_sources.sources.stored_rows import borrowed

_ALIKE = "Have all the sources give the same structure, dtypes and row shapes."


class MixedSource(CacheableSource):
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
        steps = _MixedSteps(sources, num_batches)
        super().__init__(
            steps,
            sources[0].seed,  # it draws nothing itself
            device,
            steps.least_prefetch if prefetch is None else prefetch,
            isolated_stream=True,  # only this package's own copies run on the stream
        )
        inner = reader_of(self).steps.inner
        for (a, first), (b, second) in itertools.combinations(inner.items(), 2):
            refusals.require_same_classes(first, second, f"`{a}`", f"`{b}`")


@dataclasses.dataclass
class _JoinedPasses(Passes):
    parts: Sequence[Passes] = ()

    def rows_at(self, step: int) -> int:
        return sum(part.rows_at(step) for part in self.parts)

    def rows_before(self, step: int) -> int:
        return sum(part.rows_before(step) for part in self.parts)


class _MixedSteps(CombinedSteps):
    def __init__(self, sources: Sequence[Source], num_batches: int | None) -> None:
        super().__init__({f"sources[{n}]": each for n, each in enumerate(sources)})
        size = sum(part.batch_size for part in self.parts)
        self.passes = _JoinedPasses(size, num_batches, parts=self.parts)

    def open(self, steps: range, options: ReadOptions, runtime: Runtime) -> Routine:
        if "distinct" not in runtime.done:
            for (a, first), (b, second) in itertools.combinations(self.inner.items(), 2):
                refusals.require_other_data(first, second, None, f"`{a}`", f"`{b}`")
            runtime.done.add("distinct")
        return _Joining({n: InnerReader(n, r, steps.stop, options) for n, r in self.inner.items()})


class _Joining(Routine):
    """Each replica joins its own share of each source."""

    def __init__(self, readers: dict[str, InnerReader]) -> None:
        self._readers = readers
        self._replicas: list[tuple[Shard, ...]] = []  # of this step, that are yet to come

    def prepare(self, step: int) -> None:
        made = [reader.take(step) for reader in self._readers.values()]
        self._replicas = list(zip(*made, strict=True))

    def __call__(self, batch: Batch, workspace: Workspace) -> Any:
        shards, device = self._replicas.pop(0), workspace.device
        first, *others = (
            outputs.Layout.of(shard.arrays, shard.structure, f"`{name}`", free=1)
            for name, shard in zip(self._readers, shards, strict=True)
        )
        for other in others:
            first.require_same(other, _ALIKE)
        why = "A MixedSource joins whole rows"
        counts = [outputs.common_rows(shard.arrays, shard.structure, why) for shard in shards]
        joined = [batch.empty((sum(counts), *shape[1:]), dtype) for shape, dtype in first.kinds]
        with borrowed(list(shards), device):
            start = 0
            for shard, count in zip(shards, counts, strict=True):
                for target, rows in zip(joined, shard.arrays, strict=True):
                    device.receive(target[start : start + count], rows)
                start += count
                workspace.fault_counts += shard.fault_counts
        return first.structure.unflatten(joined)

    def close(self, error: BaseException | None) -> None:
        for reader in self._readers.values():
            reader.close(error)
