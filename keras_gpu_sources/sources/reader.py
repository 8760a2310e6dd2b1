"""What a consumer tells a source about how it reads."""

import dataclasses

from keras_gpu_sources.handover.base import Placement
from keras_gpu_sources.sources.maker import Finish


@dataclasses.dataclass
class Meter:
    """Running totals over the batches that were read."""

    seconds_waited: float = 0.0
    rows: int = 0


@dataclasses.dataclass(frozen=True)
class Reader:
    placement: Placement
    prefetch: int
    holds: int = 1  # how many batches it may hold at once
    finish: Finish | None = None
    meter: Meter | None = None
