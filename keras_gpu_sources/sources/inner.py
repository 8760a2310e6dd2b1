"""What the sources that are made of other sources share."""

import warnings
from typing import Any

from keras_gpu_sources.feed.feed import Feed
from keras_gpu_sources.sources.source import Source, reader_of


class Inner:
    """The sources that another is made of. Their sizes are fixed from now on."""

    def __init__(self, named: dict[str, Any]) -> None:
        for name, source in named.items():
            if not isinstance(source, Source):
                raise TypeError(
                    f"`{name}` must be a source of this package. Wrap a routine in `DeviceSource`, "
                    f"and arrays in `ArraySource`. Received: {type(source)}"
                )
            if reader_of(source).has_hooks:
                warnings.warn(
                    f"`{name}` has `on_epoch_begin` or `on_epoch_end`, which fire only for the "
                    "source that `fit` is given. Compute what they change from `batch.epoch`, or "
                    "move them to a subclass of the outer source.",
                    stacklevel=3,
                )
        self.names, self.sources = tuple(named), tuple(named.values())
        self.batch_sizes = [reader_of(source).batch_size for source in self.sources]
        self.prefetch = min(reader_of(source).prefetch for source in self.sources)

    def feeds(self) -> list[Feed]:
        feeds = list(map(reader_of, self.sources))
        for name, feed, size in zip(self.names, feeds, self.batch_sizes, strict=True):
            if feed.batch_size != size:
                raise ValueError(
                    f"The `batch_size` of `{name}` has changed from {size} to {feed.batch_size} "
                    "since another source was made of it. Make that source anew."
                )
        return feeds
