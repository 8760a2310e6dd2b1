"""One reader's steps on their way out of the routine."""

import contextlib
import functools
from collections.abc import Callable

from keras_gpu_sources.devices.finalisers import after_release
from keras_gpu_sources.feed.prefetch import Prefetched
from keras_gpu_sources.feed.runner import Part, Routine
from keras_gpu_sources.feed.schedule import Around

Made = tuple[int, list[Part]]  # a step's rows over all replicas, and this process's parts


class Making:
    """Keeps a routine open, and makes `steps` with it, `depth` ahead. It may simply be dropped."""

    def __init__(
        self,
        routine: contextlib.AbstractContextManager[Routine],
        make: Callable[[Routine, int], Made],
        steps: range,
        depth: int,
        around: Around | None = None,
    ) -> None:
        self._cleanup = contextlib.ExitStack()
        self._if_dropped = after_release(self._cleanup.close)
        make_step = functools.partial(make, self._cleanup.enter_context(routine))
        if around is not None:
            make_step = functools.partial(_within, around, make_step)
        self._prefetched = Prefetched(make_step, steps, depth, self._cleanup)
        self.take, self.interrupt = self._prefetched.take, self._prefetched.interrupt

    def close(self, error: BaseException | None = None) -> None:
        if error is None:
            self._cleanup.close()
        else:
            self._cleanup.__exit__(type(error), error, error.__traceback__)
        self._if_dropped.cancel()


def _within(around: Around, make: Callable[[int], Made], step: int) -> Made:
    with around():
        return make(step)
