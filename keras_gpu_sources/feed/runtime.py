"""What lasts from one reading of a source to the next, and what a copy or a fork keeps of it."""

import copy
import dataclasses
import random
import threading
import warnings
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from keras_gpu_sources.devices import forks, open_device
from keras_gpu_sources.devices.base import Array, Device, DeviceName
from keras_gpu_sources.devices.pool import Fence
from keras_gpu_sources.feed.outputs import Layout
from keras_gpu_sources.feed.schedule import Schedule
from keras_gpu_sources.handover.base import Placement, active_handover
from keras_gpu_sources.kernels.c.source import Stamps

T = TypeVar("T")
# In a forked child, dropping one could join threads that do not exist there.
_parents_runtimes: list["Runtime"] = []
_STEPS_BEFORE_WARNING = 2  # whose arrays have been dropped


@dataclasses.dataclass(eq=False)
class Constant:
    """An array that stays on one device from step to step."""

    copy: Array
    tensor: object = None  # for a compiled step


@dataclasses.dataclass(eq=False, kw_only=True)
class Resident(Constant):
    original: "weakref.ref[np.ndarray]"
    step: int


def require_constant(array: object) -> None:
    if not isinstance(array, np.ndarray) or array.dtype.hasobject:
        raise TypeError(
            "`batch.resident` takes a numeric NumPy array that is made once, outside the routine. "
            f"Received: {type(array)}"
        )


class Residents:
    """The arrays that one source's routine has passed to `batch.resident`.

    A copy lasts as long as its array, and at least for its step: a routine may hold its address.
    """

    def __init__(self) -> None:
        self.kernels = Stamps()  # CUDA C kernels stay as they first were, just as the arrays do
        self.all: list[Resident] = []
        self._by_id: dict[tuple[int, DeviceName], Resident] = {}
        self._steps_wasted = 0

    def get(self, array: np.ndarray, device: Device, step: int) -> Resident:
        key = (id(array), device.name)
        resident = self._by_id.get(key)
        if resident is None or resident.original() is not array:  # an id can pass to another
            require_constant(array)
            self._drop_unreachable(step)
            # A copy on the CPU too: a write through another view must not show on one device only.
            resident = Resident(device.keep(array.copy()), original=weakref.ref(array), step=step)
            array.flags.writeable = False
            self._by_id[key] = resident
            self.all.append(resident)
        return resident

    def _drop_unreachable(self, step: int) -> None:
        kept = [each for each in self.all if each.original() is not None or each.step == step]
        if len(kept) == len(self.all):
            return
        self.all = kept
        self._by_id = {key: r for key, r in self._by_id.items() if r.original() is not None}
        self._steps_wasted += 1
        if self._steps_wasted == _STEPS_BEFORE_WARNING:
            warnings.warn(
                "`batch.resident` gets a new array at every step, or at many, and uploads each "
                "one. Make the array once, outside the routine, and index the result: "
                "`batch.resident(table)[i]`. For values that change, use `batch.asarray`.",
                stacklevel=4,
            )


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
