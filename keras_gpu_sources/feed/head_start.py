"""Makes the first steps of the next pass while Keras validates and saves.

A callback may change the routine between two passes, and must see that change in every batch of
the next. So this is done only for a routine that has no state of its own, and the steps are made
again if anything that it can reach has changed meanwhile.
"""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError

from keras_gpu_sources.feed.making import Making
from keras_gpu_sources.feed.reach import Reach
from keras_gpu_sources.feed.schedule import Around
from keras_gpu_sources.feed.state import FeedState


class _Guard:
    """Looks before and after each early step, since a callback may also undo its change."""

    def __init__(self, reach: Reach, state: FeedState) -> None:
        self._reach, self._state = reach, state
        self._is_spoiled, self.is_early = False, True

    def is_spoiled(self) -> bool:
        if self.is_early and (self._state.routine_reads_epoch or self._reach.has_changed()):
            self._is_spoiled = True
        return self._is_spoiled

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        if self.is_spoiled() and self.is_early:
            raise CancelledError  # which ends the prefetch thread, and which nobody reads
        try:
            yield
        except Exception:
            self._is_spoiled |= self.is_early  # a callback may yet supply what was missing
            raise
        self.is_spoiled()


class HeadStart:
    """Serves one training run. `goes_on` says that another pass follows the steps being read."""

    def __init__(self, has_users_callbacks: bool = True) -> None:
        self.goes_on = False
        self._has_users_callbacks = has_users_callbacks
        self._chances = 2  # a routine may set itself up in its first pass
        self._watched: tuple[Reach, FeedState] | None = None
        self._early: tuple[int, Making, _Guard] | None = None

    @property
    def has_begun(self) -> bool:
        return self._early is not None

    def take(self, step: int) -> Making | None:
        """The steps from `step` on, if they have been begun and are still right."""
        if self._early is None:
            self._watched = None
            return None
        (first, making, guard), self._early = self._early, None
        if first == step and not guard.is_spoiled():
            guard.is_early = False
            return making
        making.close()
        self._chances, self._watched = 0, None
        return None

    def watch(self, source: object, state: FeedState) -> None:
        """Call this at the start of a pass, after `take`."""
        if self._watched is None and self._chances:
            self._chances -= 1
            reach = Reach.of(source)
            if reach and not (reach.may_read_files and self._has_users_callbacks):
                self._watched = reach, state

    def begin(self, step: int, start: Callable[[Around], Making]) -> None:
        """Call this when the last step of a pass has been made."""
        if self._watched is not None:
            self._watched[0].allow_logs()
            if not (guard := _Guard(*self._watched)).is_spoiled():
                self._early = step, start(guard), guard
