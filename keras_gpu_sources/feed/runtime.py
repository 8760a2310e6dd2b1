"""What lasts from one reading of a source to the next, and what a copy or a fork keeps of it."""

import copy
import dataclasses
import random
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from keras_gpu_sources.devices import forks, open_device
from keras_gpu_sources.devices.base import Device, DeviceName
from keras_gpu_sources.devices.pool import Fence
from keras_gpu_sources.feed.outputs import Layout
from keras_gpu_sources.feed.schedule import Schedule
from keras_gpu_sources.feed.workspace import Residents
from keras_gpu_sources.handover.base import Placement, active_handover

T = TypeVar("T")

# In a forked child, dropping one could join threads that do not exist there.
_parents_runtimes: list["Runtime"] = []


class Runtime:
    """All of a source that can be neither shared nor pickled: threads, locks and device memory."""

    def __init__(self, seed: int, isolated_stream: bool) -> None:
        self.seed, self.handover, self._isolated_stream = seed, active_handover(), isolated_stream
        self.placement: Placement | None = None  # the latest
        self.fences: dict[DeviceName, Fence | None] = {}
        self._devices: dict[DeviceName, Device] = {}
        self._opening = threading.Lock()
        # A routine with state must never run twice at once, whoever is reading the source.
        self.lock = threading.RLock()
        self.residents = Residents()
        self.layout: Layout | None = None  # of the first step
        self.done: set[Hashable] = set()  # the checks and warnings that come only once
        self._kept: dict[Hashable, tuple[Any, Any]] = {}

    def device(self, name: DeviceName) -> Device:
        """It has a pool and a stream that no other source shares."""
        if name not in self._devices:
            with self._opening:
                if name not in self._devices:
                    self.handover.require(name)
                    self.fences[name] = self.handover.fence(name)
                    device = open_device(name, isolated_stream=self._isolated_stream)
                    device.pool.batches_per_fence = self.handover.batches_per_fence(name)
                    self._devices[name] = device
        return self._devices[name]

    def keep(self, name: Hashable, make: Callable[[], T], version: Any = None) -> T:
        """What is kept under `name`. It is made when first needed, and for each new `version`."""
        entry = self._kept.get(name) or self._kept.setdefault(name, (version, make()))
        if entry[0] != version:
            entry = self._kept[name] = version, make()
        return entry[1]

    def drop(self, name: Hashable) -> None:
        self._kept.pop(name, None)


@dataclasses.dataclass
class Meter:
    """Running totals over the batches that were trained on."""

    seconds_waited: float = 0.0
    rows: int = 0
    rows_tested: int = 0  # by `drop_nonfinite`
    rows_dropped: int = 0


@dataclasses.dataclass
class State:
    """A source's settings and position. Nothing here refers to the source.

    With no cycle, device memory and workers are released when the source is dropped, and not at
    some later garbage collection.
    """

    schedule: Schedule
    given_seed: int | None
    device: DeviceName | None
    prefetch: int
    isolated_stream: bool
    drops_nonfinite: bool

    def __post_init__(self) -> None:
        # `keras.utils.set_random_seed` seeds this generator.
        self.seed = random.getrandbits(63) if self.given_seed is None else self.given_seed
        self.meter = Meter()
        self._runtimes: dict[int, Runtime] = {}  # by the depth of forks

    def __getstate__(self) -> dict[str, Any]:
        own = {"schedule": copy.copy(self.schedule), "meter": Meter(), "_runtimes": {}}
        return vars(self) | own

    def runtime(self) -> Runtime:
        """A forked child gets a new one: a thread of the parent may have held any of the locks."""
        if runtime := self._runtimes.get(forks.depth):
            return runtime
        if any(name.kind == "cuda" for old in self._runtimes.values() for name in old.fences):
            raise forks.refusal("the source had started CUDA")
        _parents_runtimes.extend(self._runtimes.values())
        return self._runtimes.setdefault(forks.depth, Runtime(self.seed, self.isolated_stream))
