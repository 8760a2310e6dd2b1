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
from keras_gpu_sources.feed.outputs import Signature
from keras_gpu_sources.feed.schedule import Schedule
from keras_gpu_sources.feed.workspace import Residents
from keras_gpu_sources.handover.base import Placement, Replica, active_handover


class Devices:
    """The devices of one source, each with a pool and a stream of its own."""

    def __init__(
        self, chosen: DeviceName | None, isolated_stream: bool, shuffles_alone: bool
    ) -> None:
        self.handover = active_handover()
        self.fences: dict[DeviceName, Fence | None] = {}
        self.latest: Placement | None = None
        self._chosen, self._isolated_stream = chosen, isolated_stream
        self._shuffles_alone = shuffles_alone  # with a seed that no other process has
        self._opened: dict[DeviceName, Device] = {}
        self._lock = threading.Lock()
        # Asking for the CPU, or for nothing, must not start the framework: it can be configured
        # only until then.
        if chosen is not None and chosen != DeviceName("cpu"):
            self.open(chosen)

    @property
    def has_gpu(self) -> bool:
        return any(name.kind == "cuda" for name in self.fences)

    def open(self, name: DeviceName) -> Device:
        if name not in self._opened:
            with self._lock:
                if name not in self._opened:
                    self.handover.require(name)
                    self.fences[name] = self.handover.fence(name)
                    device = open_device(name, isolated_stream=self._isolated_stream)
                    device.pool.batches_per_fence = self.handover.batches_per_fence(name)
                    self._opened[name] = device
        return self._opened[name]

    def trim(self, placement: Placement) -> None:
        """Frees the memory that the last pass has shown to be in excess."""
        for replica in placement.replicas:
            device = self.open(replica.device)
            with device.activate():
                device.pool.trim()

    def whole(self) -> Placement:
        return Placement((Replica(self._chosen or self.handover.default_device()),))

    def place(self, model: Any, batch_size: int, last: int, is_training: bool) -> Placement:
        """Spreads batches of `batch_size` rows, and a pass's `last` rows, as the model is."""
        placement = self.handover.distribution(model, self._chosen)
        if placement is None:
            placement = self.whole()
        else:
            self._require_own_devices(placement)
            self._check(placement, batch_size, last, is_training)
        for replica in placement.replicas:
            self.open(replica.device)
        self.latest = placement
        return placement

    def place_like(self, other: Placement, batch_size: int, last: int) -> Placement:
        """The shares of another source that reads this one, on this one's device if it has one."""
        replicas = (Replica(self._chosen or device, share) for device, share in other.replicas)
        placement = Placement(tuple(replicas), other.shares)
        self._check(placement, batch_size, last, is_training=True)
        self.latest = placement
        return placement

    def _require_own_devices(self, placement: Placement) -> None:
        names, chosen = [replica.device for replica in placement.replicas], self._chosen
        if chosen and names != [chosen] and any((name.kind, 0) != chosen for name in names):
            raise ValueError(
                f"Each replica makes its rows on its own device ({', '.join(map(str, names))}), "
                f'so pass device="auto". Received: device="{chosen}"'
            )

    def _check(self, placement: Placement, batch_size: int, last: int, is_training: bool) -> None:
        shares = placement.shares
        if batch_size % shares:
            raise ValueError(
                f"`batch_size` is the global size, and must be a multiple of the {shares} "
                f"replicas. Received: batch_size={batch_size}"
            )
        # In training Keras gives each replica the same weight, whatever its number of rows.
        if last % shares and (is_training or last < shares or not placement.takes_uneven_shares):
            raise ValueError(
                f"The last batch of a pass has {last} rows, which {shares} replicas cannot share "
                "equally. Pass drop_remainder=True, or choose another `batch_size`."
            )
        if placement.spans_processes and self._shuffles_alone:
            raise ValueError(
                "Every process has to shuffle alike, or some items would come twice and others "
                "never. Pass the same `seed` to this source in each process."
            )


T = TypeVar("T")

# In a forked child, dropping one could join threads that do not exist there.
_parents_runtimes: list["Runtime"] = []


class Runtime:
    """All of a source that can be neither shared nor pickled: threads, locks and device memory."""

    def __init__(self, devices: Devices, seed: int) -> None:
        self.devices, self.seed = devices, seed
        # A routine with state must never run twice at once, whoever is reading the source.
        self.lock = threading.RLock()
        self.residents = Residents()
        self.signature: Signature | None = None
        self.done: set[Hashable] = set()  # the checks and warnings that come only once
        self._kept: dict[Hashable, tuple[Any, Any]] = {}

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
    is_shuffled: bool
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
        if any(old.devices.has_gpu for old in self._runtimes.values()):
            raise forks.refusal("the source had started CUDA")
        _parents_runtimes.extend(self._runtimes.values())
        shuffles_alone = self.is_shuffled and self.given_seed is None
        devices = Devices(self.device, self.isolated_stream, shuffles_alone)
        return self._runtimes.setdefault(forks.depth, Runtime(devices, self.seed))
