"""Finalisers that cannot swallow a Ctrl-C.

Python raises `KeyboardInterrupt` in whatever Python code the main thread runs next, and ignores
what a finaliser raises. So no `__del__`, callback of a weak reference, or `finally` of a suspended
generator may run Python code. These run C alone, and leave anything more to another thread.
"""

import functools
import os
import queue
import threading
import traceback
from collections.abc import Callable
from typing import Any


class OnRelease:
    """Calls a built-in function or method when this object is dropped."""

    # With a slot in place of a method, Python calls what the instance holds, and makes no frame.
    __slots__ = ("__del__",)

    def __init__(self, built_in: Callable[..., object], *args: Any) -> None:
        self.__del__: Callable[[], object] = functools.partial(built_in, *args)

    def cancel(self) -> None:
        self.__del__ = bool


class _Janitor:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # In a forked child, the parent's chores go to the old queue, and are never done.
        self._chores: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    def after_release(self, chore: Callable[[], object]) -> OnRelease:
        """Returns an object, soon after whose release another thread calls `chore`."""
        if self._thread is None:  # a race would only start a second one
            thread = threading.Thread(target=self._serve, name="kgs-janitor", daemon=True)
            thread.start()
            self._thread = thread
        return OnRelease(self._chores.put, chore)

    def _serve(self) -> None:
        while True:
            try:
                self._chores.get()()
            except Exception:
                traceback.print_exc()


_janitor = _Janitor()
after_release = _janitor.after_release
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_janitor.reset)
