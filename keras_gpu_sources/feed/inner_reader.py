"""How one source reads another. Each stream waits for the other's event, so the host need not."""

import contextlib
from collections.abc import Iterator

from keras_gpu_sources.devices.base import Device
from keras_gpu_sources.feed.prefetch import Prefetch
from keras_gpu_sources.feed.reader import Reader, ReadOptions
from keras_gpu_sources.feed.stages import Shard
from keras_gpu_sources.feed.steps import Request


class InnerReader:
    """Gives a source's steps on their devices, in any order, and prefetches those that follow.

    `request` is the outer source's, but with the inner one's steps, beyond which it makes none.
    """

    def __init__(self, name: str, reader: Reader, request: Request) -> None:
        try:
            placement = reader.placement_like(request.placement)
        except ValueError as error:
            raise ValueError(f"The replicas cannot share `{name}`. {error}") from None
        prefetch = reader.prefetch if request.prefetch else 0
        self._options = ReadOptions(placement, prefetch, may_substitute=request.may_substitute)
        self._name, self._reader, self._stop = name, reader, request.steps.stop
        self._prefetch: Prefetch[list[Shard]] | None = None
        self._coming = range(0)

    def take(self, step: int) -> list[Shard]:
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
        prefetch, self._prefetch = self._prefetch, None
        if prefetch is not None:
            prefetch.close(error)

    def _begin(self, step: int) -> Prefetch[list[Shard]]:
        self.close()
        self._coming = range(step, min(self._reader.schedule.pass_of(step).stop, self._stop))
        prefetch = self._prefetch = self._reader.begin(self._coming, self._options)
        return prefetch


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
