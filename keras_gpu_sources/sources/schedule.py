"""Which step comes when. Only training moves a source."""

from collections.abc import Callable, Generator, Iterator
from typing import Protocol, TypeVar

T = TypeVar("T")

LAST_STEP = 2**63 - 1


class Hooks(Protocol):
    def on_epoch_begin(self) -> None: ...

    def on_epoch_end(self) -> None: ...


class Schedule:
    """A source's place among its steps."""

    def __init__(self, num_batches: int | None) -> None:
        self._num_batches = num_batches
        # The first step of the current pass; with no passes, the first not yet trained on.
        self.first_step = 0
        self._training_start = 0
        self._unread: int | None = None  # the steps left in the pass that training has begun

    def current_pass(self) -> range:
        if self._num_batches is None:
            return range(self.first_step, LAST_STEP)
        return range(self.first_step, self.first_step + self._num_batches)

    def move_to(self, step: int) -> None:
        self.first_step, self._unread = step, None

    def train(
        self, read: Callable[[range], Iterator[T]], hooks: Hooks, count: int, not_before: int = 0
    ) -> Generator[T, None, None]:
        """Yields `count` unseen steps in order, moving the source and firing its hooks.

        `read` gets the steps one pass at a time, so nothing is made ahead of a pass's hooks.
        """
        self._end_pass(hooks)  # one that was cut short is dropped
        step = self._training_start = max(self.first_step, not_before)
        if self._num_batches is None:
            for batch in read(range(step, min(step + count, LAST_STEP))):
                self.first_step = step = step + 1
                yield batch
            return
        while count:
            self.first_step = step - step % self._num_batches
            steps = range(step, min(self.current_pass().stop, step + count))
            self._unread = self.current_pass().stop - step
            hooks.on_epoch_begin()
            for batch in read(steps):
                if self._unread is not None:
                    self._unread -= 1
                yield batch
            count -= len(steps)
            if count:
                self._end_pass(hooks)
                step = self.first_step

    def trained(self, hooks: Hooks, count: int) -> None:
        """Notes that the model has now trained on `count` of the steps that `train` yields."""
        if self._num_batches is None:
            # On a GPU, Keras's JAX trainer has read one more than that.
            self.first_step = self._training_start + count
        elif self._unread == 0:
            self._end_pass(hooks)

    def _end_pass(self, hooks: Hooks) -> None:
        if self._unread is None:
            return
        ended, self._unread = self.current_pass(), None
        try:
            hooks.on_epoch_end()
        finally:
            if self.first_step == ended.start:  # unless the hook has moved the source
                self.first_step = ended.stop
