"""A layer's count of its calls, which threads must move on one at a time."""

import os
import threading
from collections.abc import Callable
from typing import Any

# One for all layers, since a layer that held a lock could not be copied.
_lock = threading.Lock()


def advance(state: Any, step: Callable[[Any], Any]) -> Any:
    """`step(state)`, with no other thread between its read and its write."""
    with _lock:
        return step(state)


def _renew_lock() -> None:
    """A fork copies the lock, but not the thread that may be holding it."""
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
