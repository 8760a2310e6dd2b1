"""How one source reads others. Each stream waits for the other's event, so the host need not."""

import copy
from concurrent.futures import CancelledError
from typing import Any

from keras_gpu_sources.feed.prefetch import Prefetch
from keras_gpu_sources.feed.reader import Reader
from keras_gpu_sources.feed.stages import Shard
from keras_gpu_sources.feed.steps import ReadOptions, Steps
from keras_gpu_sources.handover.base import Placement, Replica
from keras_gpu_sources.sources.source import Source, reader_of


class CombinedSteps(Steps):
    """Steps that are made of those of other sources, whose sizes are fixed from now on."""

    def __init__(self, sources: dict[str, Any]) -> None:
        for name, source in sources.items():
            if not isinstance(source, Source):
                raise TypeError(
                    f"`{name}` must be a source of this package. Wrap a routine in `DeviceSource`, "
                    f"and arrays in `ArraySource`. Received: {type(source)}"
                )
            for hook in ("on_epoch_begin", "on_epoch_end"):
                if getattr(getattr(source, hook), "__func__", None) is not getattr(Source, hook):
                    raise ValueError(
                        f"`{name}` has its own `{hook}`, which fires only for the source that "
                        "`fit` is given. Compute what it changes from `batch.epoch`, or move it to "
                        "a subclass of the outer source."
                    )
        self._sources = sources
        readers = list(map(reader_of, sources.values()))
        self.parts = [reader.passes for reader in readers]
        self.least_prefetch = min(reader.prefetch for reader in readers)

    def bind(self, source: Any) -> Steps:
        bound = copy.copy(self)
        bound.inner = {name: reader_of(inner) for name, inner in self._sources.items()}
        for (name, reader), part in zip(bound.inner.items(), self.parts, strict=True):
            if reader.batch_size != (size := part.batch_size):
                raise ValueError(
                    f"The `batch_size` of `{name}` has changed from {size} to {reader.batch_size} "
                    "since another source was made of it. Make that source anew."
                )
        return bound


class InnerReader:
    """Gives a source's steps before `stop`, in any order, and prefetches those that follow."""

    def __init__(self, name: str, reader: Reader, stop: int, outer: ReadOptions) -> None:
        # The outer source's shares, on this one's device if it has one.
        replicas = [Replica(reader.state.device or d, n) for d, n in outer.placement.replicas]
        try:
            placement = reader.accept(Placement(tuple(replicas), outer.placement.shares))
        except ValueError as error:
            raise ValueError(f"The replicas cannot share `{name}`. {error}") from None
        prefetch = reader.prefetch if outer.prefetch else 0
        self._options = ReadOptions(placement, prefetch, may_substitute=outer.may_substitute)
        self._name, self._reader, self._stop = name, reader, stop
        self._prefetch: Prefetch[list[Shard]] | None = None
        self._coming, self._is_closed = range(0), False

    def take(self, step: int) -> list[Shard]:
        if self._is_closed:
            raise CancelledError  # which ends the prefetch thread, and which nobody reads
        prefetch = self._prefetch
        if prefetch is None or not self._coming or self._coming.start != step:
            prefetch = self._begin(step)
        try:
            shards = prefetch.take()
        except BaseException as error:
            self.close(error)
            error.add_note(f"Raised by `{self._name}`, inside another source.")
            raise
        self._coming = self._coming[1:]
        if not self._coming and self._options.prefetch and step + 1 < self._stop:
            self._begin(step + 1)
        return shards

    def close(self, error: BaseException | None = None) -> None:
        """Any thread may call this. After Ctrl-C it also ends what is being made."""
        self._is_closed = True
        if self._prefetch is not None:
            self._prefetch.close(error)

    def _begin(self, step: int) -> Prefetch[list[Shard]]:
        if self._prefetch is not None:
            self._prefetch.close()
        self._coming = range(step, min(self._reader.schedule.pass_of(step).stop, self._stop))
        prefetch = self._prefetch = self._reader.begin(self._coming, self._options)
        return prefetch
