"""How one source takes the batches of another: as they lie on the device, pass after pass."""

import contextlib
from collections.abc import Iterator

from keras_gpu_sources.devices.base import Device
from keras_gpu_sources.feed.feed import Feed, ReadOptions
from keras_gpu_sources.feed.making import Making
from keras_gpu_sources.feed.runner import Part
from keras_gpu_sources.feed.schedule import LAST_STEP
from keras_gpu_sources.handover.base import Placement


class Tap:
    """Gives any step of a feed, and prefetches those that follow, up to `stop`."""

    def __init__(
        self, feed: Feed, like: Placement, prefetch: int, stop: int = LAST_STEP + 1
    ) -> None:
        self._feed, self._stop = feed, stop
        self._options = ReadOptions(feed.placement_like(like), prefetch)
        self._making: Making | None = None
        self._coming = range(0)

    def take(self, step: int) -> list[Part]:
        if self._making is None or not self._coming or self._coming.start != step:
            self._begin(step)
        making = self._making
        assert making is not None
        try:
            _, parts = making.take()
        except BaseException as error:
            self.close(error)
            raise
        self._coming = self._coming[1:]
        if not self._coming and self._options.prefetch and step + 1 < self._stop:
            self._begin(step + 1)
        return parts

    def close(self, error: BaseException | None = None) -> None:
        """Any thread may call this. After Ctrl-C it also ends what is being made."""
        making, self._making = self._making, None
        if making is not None:
            if isinstance(error, KeyboardInterrupt):
                making.interrupt()
            making.close(error)

    def _begin(self, step: int) -> None:
        self.close()
        self._coming = range(step, min(self._feed.rest_of_pass(step).stop, self._stop))
        self._making = self._feed.making(self._coming, self._options)


@contextlib.contextmanager
def borrowed(parts: list[Part], device: Device) -> Iterator[None]:
    """Within this `device`, which is active, may queue work that reads another source's parts."""
    for part in parts:
        device.continue_after(part.ready)  # or it would read a half-written batch
    try:
        yield
    finally:
        read = device.finish()
        for part in parts:
            # Its pool gives a dropped buffer out again at once, and the routine would overwrite it.
            part.device.continue_after(read)
