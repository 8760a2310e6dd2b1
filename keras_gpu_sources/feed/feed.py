"""Takes each step one way: from the schedule, through the routine and a queue, to the framework."""

import contextlib
import functools
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

import numpy as np

from keras_gpu_sources.devices import forks
from keras_gpu_sources.devices.base import Array, Device, DeviceName
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.head_start import HeadStart
from keras_gpu_sources.feed.making import Making
from keras_gpu_sources.feed.placement import Devices
from keras_gpu_sources.feed.residents import Residents
from keras_gpu_sources.feed.runner import OutputHook, Part, Routine
from keras_gpu_sources.feed.schedule import LAST_STEP, Around, Hooks, HooksWithin
from keras_gpu_sources.feed.state import FeedState, Meter
from keras_gpu_sources.feed.tallies import Tallies
from keras_gpu_sources.handover.base import Placement, Tensor


class ReadOptions(NamedTuple):
    """How one consumer takes its batches."""

    placement: Placement
    prefetch: int
    batches_held: int = 1  # at once
    on_outputs: OutputHook | None = None
    is_for_compiled_step: bool = False


class Recipe(NamedTuple):
    """What a feed asks of its source."""

    routine_for: Callable[[range, ReadOptions], contextlib.AbstractContextManager[Routine]]
    rows_at: Callable[[int], int]
    rows_before: Callable[[int], int]  # in all earlier steps
    batch_size: int
    origins: list[tuple[int, Any]]  # equal for sources that have data in common
    hooks: Hooks  # the source
    has_hooks: bool  # that do anything
    inner: tuple["Feed", ...]  # of the sources that this one is made of
    traceable: Callable[[Batch], Any] | None = None  # the routine, if it is to run in the step


class Feed:
    """Places, orders, prefetches and hands over the batches of one source."""

    def __init__(self, recipe: Recipe, state: FeedState) -> None:
        self._recipe, self._state = recipe, state
        self.batch_size, self.num_batches = recipe.batch_size, state.num_batches
        self.seed, self.prefetch, self.origins = state.seed, state.prefetch, recipe.origins
        self.given_seed, self.given_device = state.given_seed, state.device
        self.rows_at, self.rows_before = recipe.rows_at, recipe.rows_before
        self.has_hooks, self.inner = recipe.has_hooks, recipe.inner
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

    @property
    def drops_nonfinite(self) -> bool:
        return self._state.drops_nonfinite or any(feed.drops_nonfinite for feed in self.inner)

    def device(self, name: DeviceName) -> Device:
        return self._devices().open(name)

    def whole_placement(self) -> Placement:
        """The whole batch on one device, whatever distribution is active."""
        return self._devices().whole()

    def placement(self, model: Any = None, is_training: bool = True) -> Placement:
        """The placement that the model's, or else the active, distribution asks for."""
        return self._devices().place(model, self.batch_size, self._last_rows(), is_training)

    def placement_like(self, other: Placement) -> Placement:
        """The placement in which a source that has the placement `other` reads this one."""
        return self._devices().place_like(other, self.batch_size, self._last_rows())

    def latest_placement(self) -> Placement:
        return self._state.devices.latest or self.placement()

    def current_pass(self) -> range:
        return self._state.schedule.current_pass()

    def rest_of_pass(self, step: int) -> range:
        length = self.num_batches
        return range(step, step - step % length + length if length else LAST_STEP + 1)

    def move_to(self, step: int) -> None:
        self._state.schedule.move_to(step)

    def make(self, step: int, placement: Placement | None = None, **options: Any) -> Part:
        """Makes a step on one device, and leaves it there. `options` are `RoutineRunner.run`'s."""
        placement, rows = placement or self.whole_placement(), self._recipe.rows_at(step)
        self._devices().trim(placement)
        with self._recipe.routine_for(range(step, step + 1), ReadOptions(placement, 0)) as routine:
            (part,) = self._state.runner.run(routine, placement, step, rows, **options)
        Tallies(part.tallies).settle(wait=True)
        return part

    def making(self, steps: range, options: ReadOptions, around: Around | None = None) -> Making:
        """Begins to make `steps`, which lie in one pass, each within `around`."""
        self._devices().trim(options.placement)
        rows_at, run = self._recipe.rows_at, self._state.runner.run
        placement, prefetch, batches_held, on_outputs, _ = options
        in_flight = prefetch + 2 * batches_held

        def make(routine: Routine, step: int) -> tuple[int, list[Part]]:
            rows = rows_at(step)
            parts = run(routine, placement, step, rows, in_flight, on_outputs)
            return rows - parts[0].rows_lacking, parts  # only a lone replica may lack any

        return Making(self._recipe.routine_for(steps, options), make, steps, prefetch, around)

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

    def read(
        self,
        steps: range,
        options: ReadOptions,
        meter: Meter | None = None,
        making: Making | None = None,
    ) -> Generator:
        """Yields `steps`, which lie in one pass, as tensors. It does not move the source.

        `making` is given if they have been begun already.
        """
        devices, meter, process = self._devices(), meter or Meter(), forks.depth
        making, tallies = making or self.making(steps, options), Tallies()
        # No `with`: it would run in a finaliser when Keras drops this generator, at each epoch.
        try:
            for step in steps:
                began = time.perf_counter()
                rows, parts = making.take()
                meter.seconds_waited += time.perf_counter() - began
                # The fence keeps the routine from rewriting a buffer that a queued step has yet to
                # read. It covers this thread's work, so it belongs here and not in `make`. It
                # waits for the model, not for data, so the meter leaves it out.
                for part in parts:
                    part.device.pool.lend(part.leases, devices.fences[part.device.name])
                    tallies += part.tallies
                began = time.perf_counter()
                batch = self._hand_over(parts, options)
                if tallies:  # after the last step nobody would be there to raise their error
                    tallies.settle(meter, wait=step == steps.stop - 1)
                meter.seconds_waited += time.perf_counter() - began
                meter.rows += rows
                yield batch
                if process != forks.depth:
                    raise forks.refusal("this iterator had begun", "Make a new iterator here")
        except GeneratorExit:
            raise
        except BaseException as error:
            if process == forks.depth:
                making.close(error)
            raise
        making.close()

    def train(
        self,
        options: ReadOptions,
        count: int,
        not_before: int,
        around_hooks: Around = contextlib.nullcontext,
        head_start: HeadStart | None = None,
    ) -> Generator:
        """Yields `count` unseen steps in order, moving the source and firing its hooks.

        `head_start` is given by whoever may call this again for the next pass.
        """
        head_start = head_start or HeadStart()
        may_start_early = options.prefetch and self.num_batches and not self.has_hooks
        # One pass at a time, so that nothing is made ahead of a pass's hooks.
        for steps in self.training_runs(count, not_before, around_hooks):
            count -= len(steps)
            early, last = head_start.take(steps.start), None
            if may_start_early and (count or head_start.goes_on):
                head_start.watch(self._recipe.hooks, self._state)
                last = self.rest_of_pass(steps.start).stop - 1
            for step, batch in enumerate(self.read(steps, options, self.meter, early), steps.start):
                self._state.schedule.note_read(step)
                if step == last:
                    following = self.rest_of_pass(step + 1)
                    head_start.begin(step + 1, functools.partial(self.making, following, options))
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

    def _last_rows(self) -> int:
        return self.rows_at((self.num_batches or 1) - 1)

    def _devices(self) -> Devices:
        self._state.follow_fork()
        return self._state.devices

    def _hand_over(self, parts: list[Part], options: ReadOptions) -> Any:
        # The import waits for `ready`, or the model would read a half-written batch.
        handover, first, combine = self._state.devices.handover, parts[0], options.placement.combine
        if combine is None:
            take = (
                handover.import_for_step if options.is_for_compiled_step else handover.import_arrays
            )
            return first.structure.unflatten(take(first.arrays, first.ready, first.device.name))
        tensors = [handover.import_arrays(p.arrays, p.ready, p.device.name) for p in parts]
        return first.structure.unflatten(map(combine, zip(*tensors, strict=True)))
