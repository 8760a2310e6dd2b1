"""What the sources that are made of other sources share."""

import copy
from typing import Any

from keras_gpu_sources.feed.steps import Steps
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
        self.batch_sizes = [source.batch_size for source in sources.values()]
        self.least_prefetch = min(reader_of(source).prefetch for source in sources.values())

    def bind(self, source: Any) -> Steps:
        bound = copy.copy(self)
        bound.inner = {name: reader_of(inner) for name, inner in self._sources.items()}
        for (name, reader), size in zip(bound.inner.items(), self.batch_sizes, strict=True):
            if reader.batch_size != size:
                raise ValueError(
                    f"The `batch_size` of `{name}` has changed from {size} to {reader.batch_size} "
                    "since another source was made of it. Make that source anew."
                )
        return bound
