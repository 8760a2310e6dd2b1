"""What lasts from one reading of a source to the next, and what a copy or a fork keeps of it."""

import copy
import dataclasses
import random
from typing import Any

from keras_gpu_sources.devices import forks
from keras_gpu_sources.devices.base import DeviceName
from keras_gpu_sources.feed.placement import Devices
from keras_gpu_sources.feed.runner import RoutineRunner
from keras_gpu_sources.feed.schedule import Schedule


class Unshared:
    """A part of a source that each copy of the source has for itself.

    `_start` makes what can be neither shared nor pickled, such as locks, workers and device memory.
    It sets the attributes that `_started` names.
    """

    _started: tuple[str, ...] = ()

    def _start(self) -> None:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._started}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start()


@dataclasses.dataclass
class Meter:
    """Running totals over the batches that were read."""

    seconds_waited: float = 0.0
    rows: int = 0
    rows_tested: int = 0  # by `drop_nonfinite`
    rows_dropped: int = 0


class FeedState(Unshared):
    """A source's position, devices and totals.

    The source keeps this, and not its `Feed`, which refers back to it. With no cycle, device memory
    and workers are released when the source is dropped, not at some later garbage collection.
    """

    _started = ("devices", "runner", "programs", "_forks")

    def __init__(
        self,
        num_batches: int | None,
        seed: int | None,
        device: DeviceName | None,
        prefetch: int,
        isolated_stream: bool,
        is_shuffled: bool,
        drops_nonfinite: bool,
    ) -> None:
        self.num_batches, self.prefetch = num_batches, prefetch
        self.device, self.given_seed, self.drops_nonfinite = device, seed, drops_nonfinite
        self.routine_reads_epoch = False  # `source.epoch`, which is wrong for a step made early
        # `keras.utils.set_random_seed` seeds this generator.
        self.seed = random.getrandbits(63) if seed is None else seed
        self.schedule = Schedule(num_batches)
        self.meter = Meter()
        self._device_options = (device, isolated_stream, is_shuffled and seed is None)
        self._start()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"schedule": copy.copy(self.schedule), "meter": Meter()}

    def _start(self) -> None:
        self.devices = Devices(*self._device_options)
        self.runner = RoutineRunner(self.devices, self.seed, self.num_batches, self.drops_nonfinite)
        self.programs: dict[Any, Any] = {}  # with compiled=True, the latest ones
        self._forks = forks.depth

    def follow_fork(self) -> None:
        """In a forked child, starts anew: a thread of the parent may have held any of the locks."""
        if self._forks != forks.depth:
            if any(name.kind == "cuda" for name in self.devices.fences):
                raise forks.refusal("the source had started CUDA")
            self._start()
