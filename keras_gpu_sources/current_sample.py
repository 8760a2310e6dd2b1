"""The sample that a `SampleSource` is making on this thread, for a layer in its function."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterator
from typing import Any


@dataclasses.dataclass(frozen=True)
class SampleInProgress:
    seed: int  # the source's
    number: int  # counted over all passes
    _callers: list[Any] = dataclasses.field(default_factory=list)

    def count_call(self, caller: Any) -> int:
        """Note a call, and return how many `caller` made before it for this sample."""
        earlier = sum(other is caller for other in self._callers)
        self._callers.append(caller)
        return earlier


class _Current(threading.local):
    sample: SampleInProgress | None = None


_current = _Current()


def get() -> SampleInProgress | None:
    return _current.sample


@contextlib.contextmanager
def making(seed: int, number: int) -> Iterator[None]:
    outer, _current.sample = _current.sample, SampleInProgress(seed, number)
    try:
        yield
    finally:
        _current.sample = outer
