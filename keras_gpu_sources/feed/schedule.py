"""Which step comes when, for training and for a plain loop."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

LAST_STEP = 2**63 - 1

Around = Callable[[], contextlib.AbstractContextManager[None]]


class Hooks(Protocol):
    def on_epoch_begin(self) -> None: ...

    def on_epoch_end(self) -> None: ...


class FitStart(NamedTuple):
    """Where a `fit` starts among its epochs."""

    initial_epoch: int  # as the user gave it
    epoch: int  # a later one, if `BackupAndRestore` has restored a run
    backup_dir: str | None


class Schedule:
    """A source's place among its steps. Training moves it, and loops keep a place of their own."""

    def __init__(self, num_batches: int | None) -> None:
        self._num_batches = num_batches
        self._step = 0  # the next to train on
        self._open_pass: range | None = None  # its `on_epoch_begin` has fired, and its end has not
        self._is_in_hook = False
        self._backed_up: tuple[str | None, int] = None, 0  # a fit's folder, and its epoch 0's step
        self._loops: tuple[int, int] | None = None  # the first step of the last, and of the next

    def pass_of(self, step: int) -> range:
        """With no passes, all steps from `step` on."""
        if self._num_batches is None:
            return range(step, LAST_STEP)
        first = step - step % self._num_batches
        return range(first, first + self._num_batches)

    def current_pass(self) -> range:
        return self._open_pass or self.pass_of(self._step)

    def move_to(self, step: int) -> None:
        self._step, self._open_pass, self._loops = step, None, None

    def skip_pass(self) -> None:
        """For a user who calls `on_epoch_end`. When training calls it, training moves on itself."""
        if self._num_batches is not None and not self._is_in_hook:
            self.move_to(self.current_pass().stop)

    def begin_loop(self) -> range:
        steps = self.pass_of(self._loops[1]) if self._loops else self.current_pass()
        self._loops = steps.start, steps.stop if self._num_batches else steps.start
        return steps

    def endless_loop(self, steps: range, batches: Iterator[Any]) -> Iterator[Any]:
        """The next loop goes on after the last batch that this one has given."""
        for step, batch in enumerate(batches, steps.start):
            self._loops = self._loops and (self._loops[0], step + 1)
            yield batch

    def begin_prediction(self) -> range:
        """The last loop's steps, which the next reads again, so that labels line up either way."""
        if not self._loops:
            return self.current_pass()
        self._loops = self._loops[0], self._loops[0]
        return self.pass_of(self._loops[0])

    def begin_fit(self, hooks: Hooks, start: FitStart, steps_an_epoch: int) -> None:
        """Drops the rest of a pass that was cut short, and skips the epochs that lie before."""
        self._end_pass(hooks)
        origin = max(self._step - start.initial_epoch * steps_an_epoch, 0)
        if start.epoch != start.initial_epoch and start.backup_dir == self._backed_up[0]:
            origin = self._backed_up[1]  # this very source has trained the restored epochs
        self._backed_up = start.backup_dir, origin
        self.move_to(max(self._step, origin + start.epoch * steps_an_epoch))

    def training_runs(self, hooks: Hooks, count: int, around_hooks: Around) -> Iterator[range]:
        """Yields `count` unseen steps, in a range for each pass, and fires the hooks between.

        The caller tells `advance` of the steps as it gives them to the model.
        """
        while count and self._step < LAST_STEP:
            if self._is_pass_complete():
                with around_hooks():
                    self._end_pass(hooks)
            whole = self.current_pass()
            steps = range(self._step, min(whole.stop, self._step + count))
            if self._num_batches is not None and self._open_pass is None:
                self._open_pass = whole
                with around_hooks():
                    hooks.on_epoch_begin()
            yield steps
            count -= len(steps)

    def advance(self, count: int) -> None:
        if self._open_pass or self._num_batches is None:  # else the user has moved the source
            self._step += count

    def end_epoch(self, hooks: Hooks) -> None:
        """Call this once the model has trained on all the steps that it was given."""
        self._loops = None
        if self._is_pass_complete():
            self._end_pass(hooks)

    def _is_pass_complete(self) -> bool:
        return self._open_pass is not None and self._step >= self._open_pass.stop

    def _end_pass(self, hooks: Hooks) -> None:
        if (ended := self._open_pass) is None:
            return
        self._is_in_hook = True
        try:
            hooks.on_epoch_end()
        finally:
            self._is_in_hook = False
            if self._open_pass is not None:  # unless the hook has moved the source
                self.move_to(ended.stop)
