"""The sample that a `SampleSource` is making on this thread, for a layer in its function."""

import contextlib
import dataclasses
import itertools
import threading
from collections.abc import Iterator


@dataclasses.dataclass(frozen=True)
class SampleInProgress:
    seed: int  # the source's
    number: int  # counted over all passes
    layer_calls: Iterator[int] = dataclasses.field(default_factory=itertools.count)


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
