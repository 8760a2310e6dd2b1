"""Takes each step one way: from the schedule, through the routine and a queue, to the framework."""

import contextlib
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

import numpy as np

from keras_gpu_sources.devices import forks
from keras_gpu_sources.devices.base import Array, DeviceName
from keras_gpu_sources.devices.finalisers import after_release
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.placement import Devices
from keras_gpu_sources.feed.prefetch import prefetched
from keras_gpu_sources.feed.residents import Residents
from keras_gpu_sources.feed.runner import OutputHook, Part, Routine
from keras_gpu_sources.feed.schedule import Around, Hooks, HooksWithin
from keras_gpu_sources.feed.state import FeedState, Meter
from keras_gpu_sources.handover.base import Placement, Tensor


class ReadOptions(NamedTuple):
    """How one consumer takes its batches."""

    placement: Placement
    prefetch: int
    batches_held: int = 1  # at once
    on_outputs: OutputHook | None = None


class Recipe(NamedTuple):
    """What a feed asks of its source."""

    routine_for: Callable[[range, ReadOptions], contextlib.AbstractContextManager[Routine]]
    rows_at: Callable[[int], int]
    batch_size: int
    origin: Any
    hooks: Hooks
    traceable: Callable[[Batch], Any] | None = None  # the routine, if it is to run in the step


class Feed:
    """Places, orders, prefetches and hands over the batches of one source."""

    def __init__(self, recipe: Recipe, state: FeedState) -> None:
        self._recipe, self._state = recipe, state
        self.batch_size, self.num_batches = recipe.batch_size, state.num_batches
        self.seed, self.prefetch, self.origin = state.seed, state.prefetch, recipe.origin
        self.meter = state.meter  # of training alone
        self.traceable = recipe.traceable

    @property
    def programs(self) -> dict[Any, Any]:
        return self._state.programs

    @property
    def lock(self) -> contextlib.AbstractContextManager[Any]:
        """Whoever calls the routine holds this."""
        return self._state.runner.lock

    @property
    def residents(self) -> Residents:
        return self._state.runner.residents

    def whole_placement(self) -> Placement:
        """The whole batch on one device, whatever distribution is active."""
        return self._devices().whole()

    def placement(self, model: Any = None, is_training: bool = True) -> Placement:
        """The placement that the model's, or else the active, distribution asks for."""
        last = self._recipe.rows_at((self.num_batches or 1) - 1)
        return self._devices().place(model, self.batch_size, last, is_training)

    def latest_placement(self) -> Placement:
        return self._state.devices.latest or self.placement()

    def current_pass(self) -> range:
        return self._state.schedule.current_pass()

    def rows_at(self, step: int) -> int:
        return self._recipe.rows_at(step)

    def move_to(self, step: int) -> None:
        self._state.schedule.move_to(step)

    def make(self, step: int, placement: Placement | None = None, **options: Any) -> Part:
        """Makes a step on one device, and leaves it there. `options` are `RoutineRunner.run`'s."""
        placement, rows = placement or self.whole_placement(), self._recipe.rows_at(step)
        with self._recipe.routine_for(range(step, step + 1), ReadOptions(placement, 0)) as routine:
            (part,) = self._state.runner.run(routine, placement, step, rows, **options)
        return part

    def resident_tensor(
        self, array: np.ndarray, name: DeviceName, step: int, view: Callable[[Array], Array]
    ) -> Tensor:
        """`view` of the device's copy of `array`. On a GPU the tensor shares its memory."""
        devices, tensors = self._devices(), self.residents.tensors
        device = devices.open(name)
        with device.activate():
            copy = self.residents.get(array, device, step)
            if id(copy) not in tensors:
                held = view(copy)
                if name.kind == "cpu":  # a framework takes only aligned memory
                    held = device.view(*device.allocate(held.nbytes), held.shape, held.dtype)
                    device.copy(held, view(copy))
                (tensors[id(copy)],) = devices.handover.import_arrays([held], device.finish(), name)
        return tensors[id(copy)]

    def read(self, steps: range, options: ReadOptions, meter: Meter | None = None) -> Generator:
        """Yields `steps`, which lie in one pass, as tensors. It does not move the source."""
        devices, meter, process = self._devices(), meter or Meter(), forks.depth
        rows_at, run = self._recipe.rows_at, self._state.runner.run
        placement, prefetch, batches_held, on_outputs = options
        in_flight = prefetch + 2 * batches_held

        def make(step: int) -> tuple[int, list[Part]]:
            rows = rows_at(step)
            parts = run(routine, placement, step, rows, in_flight, on_outputs)
            return rows - parts[0].rows_lacking, parts  # only a lone replica may lack any

        # No `with`: it would run in a finaliser when Keras drops this generator, at each epoch.
        cleanup = contextlib.ExitStack()
        if_dropped = after_release(cleanup.close)
        try:
            routine = cleanup.enter_context(self._recipe.routine_for(steps, options))
            began = time.perf_counter()
            for rows, parts in prefetched(make, steps, prefetch, cleanup):
                meter.seconds_waited += time.perf_counter() - began
                # The fence keeps the routine from rewriting a buffer that a queued step has yet to
                # read. It covers this thread's work, so it belongs here and not in `make`. It
                # waits for the model, not for data, so the meter leaves it out.
                for part in parts:
                    part.device.pool.lend(part.leases, devices.fences[part.device.name])
                began = time.perf_counter()
                batch = self._hand_over(parts, placement)
                meter.seconds_waited += time.perf_counter() - began
                meter.rows += rows
                yield batch
                if process != forks.depth:
                    raise forks.refusal("this iterator had begun", "Make a new iterator here")
                began = time.perf_counter()
        except GeneratorExit:
            raise
        except BaseException as error:
            if process == forks.depth:
                cleanup.__exit__(type(error), error, error.__traceback__)
            raise
        cleanup.close()
        if_dropped.cancel()

    def train(
        self,
        options: ReadOptions,
        count: int,
        not_before: int,
        around_hooks: Around = contextlib.nullcontext,
    ) -> Generator:
        """Yields `count` unseen steps in order, moving the source and firing its hooks."""
        # One pass at a time, so that nothing is made ahead of a pass's hooks.
        for steps in self.training_runs(count, not_before, around_hooks):
            for step, batch in enumerate(self.read(steps, options, self.meter), steps.start):
                self._state.schedule.note_read(step)
                yield batch

    def training_runs(
        self, count: int, not_before: int, around_hooks: Around = contextlib.nullcontext
    ) -> Iterator[range]:
        """The steps of `train`, in a range for each pass. Whoever makes them calls `note_made`."""
        hooks = HooksWithin(self._recipe.hooks, around_hooks)
        return self._state.schedule.training_runs(hooks, count, not_before)

    def note_made(self, steps: range, seconds_waited: float) -> None:
        self._state.schedule.note_read(steps.start, len(steps))
        self.meter.rows += len(steps) * self.rows_at(steps.start)
        self.meter.seconds_waited += seconds_waited

    def note_trained(self, count: int) -> None:
        """Notes that the model has now trained on `count` of the steps that `train` yields."""
        self._state.schedule.note_trained(self._recipe.hooks, count)

    def _devices(self) -> Devices:
        self._state.follow_fork()
        return self._state.devices

    def _hand_over(self, parts: list[Part], placement: Placement) -> Any:
        # The import waits for `ready`, or the model would read a half-written batch.
        import_arrays = self._state.devices.handover.import_arrays
        tensors = [import_arrays(part.arrays, part.ready, part.device.name) for part in parts]
        structure = parts[0].structure
        if placement.combine is None:
            return structure.unflatten(tensors[0])
        return structure.unflatten(map(placement.combine, zip(*tensors, strict=True)))
