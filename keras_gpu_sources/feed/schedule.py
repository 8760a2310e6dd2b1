"""Which step comes when. Only training moves a source."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

LAST_STEP = 2**63 - 1

Around = Callable[[], contextlib.AbstractContextManager[None]]


class Hooks(Protocol):
    def on_epoch_begin(self) -> None: ...

    def on_epoch_end(self) -> None: ...


class HooksWithin(NamedTuple):
    """Hooks that each fire within a context."""

    hooks: Hooks
    around: Around

    def on_epoch_begin(self) -> None:
        with self.around():
            self.hooks.on_epoch_begin()

    def on_epoch_end(self) -> None:
        with self.around():
            self.hooks.on_epoch_end()


class Schedule:
    """A source's place among its steps."""

    def __init__(self, num_batches: int | None) -> None:
        self._num_batches = num_batches
        # The first step of the current pass; with no passes, the first not yet trained on.
        self._first_step = 0
        self._training_start = 0
        self._unread: int | None = None  # the steps left in the pass that training has begun

    def current_pass(self) -> range:
        if self._num_batches is None:
            return range(self._first_step, LAST_STEP)
        return range(self._first_step, self._first_step + self._num_batches)

    def move_to(self, step: int) -> None:
        self._first_step, self._unread = step, None

    def training_runs(self, hooks: Hooks, count: int, not_before: int) -> Iterator[range]:
        """Yields `count` unseen steps, in a range for each pass, and fires the hooks between."""
        self._end_pass(hooks)  # one that was cut short is dropped
        step = self._training_start = max(self._first_step, not_before)
        if self._num_batches is None:
            yield range(step, min(step + count, LAST_STEP))
            return
        while count:
            self._first_step = step - step % self._num_batches
            steps = range(step, min(self.current_pass().stop, step + count))
            self._unread = self.current_pass().stop - step
            hooks.on_epoch_begin()
            yield steps
            count -= len(steps)
            if count:
                self._end_pass(hooks)
                step = self._first_step

    def note_read(self, step: int, count: int = 1) -> None:
        if self._num_batches is None:
            self._first_step = step + count
        elif self._unread is not None:
            self._unread -= count

    def note_trained(self, hooks: Hooks, count: int) -> None:
        if self._num_batches is None:
            # On a GPU, Keras's JAX trainer has read one more than that.
            self._first_step = self._training_start + count
        elif self._unread == 0:
            self._end_pass(hooks)

    def _end_pass(self, hooks: Hooks) -> None:
        if self._unread is None:
            return
        ended, self._unread = self.current_pass(), None
        try:
            hooks.on_epoch_end()
        finally:
            if self._first_step == ended.start:  # unless the hook has moved the source
                self._first_step = ended.stop
