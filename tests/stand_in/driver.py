"""What a test can ask of the stand-in driver, and tell it."""

import contextlib
import ctypes
from typing import NamedTuple

import numpy as np

DEVICES = 2
CAPACITY = 4 << 30
# The kinds of call that cross the bus, between the host and a card or between two cards.
TRANSFERS = ("upload", "pageable upload", "download", "peer copy")

library = None  # `install` sets it


class Call(NamedTuple):
    """A line of the log.

    `kind` is one of `TRANSFERS`, or "copy", "launch", "load", "collective", "allocation",
    "context", "capture", "graph launch", "device sync", "stream sync" or "event sync". A graph's
    kernels and copies get their lines at each of its launches, with "in a graph: " before the name.
    `device` is -1 for pinned host memory.
    """

    kind: str
    device: int
    nbytes: int
    name: str


def is_installed():
    return library is not None


def take_log():
    """The calls since the log was last taken."""
    lines = (line.split("\t") for line in _text(library.standInTakeLog).splitlines())
    return [Call(kind, int(device), int(nbytes), name) for kind, device, nbytes, name in lines]


@contextlib.contextmanager
def logged():
    """Gives a list, which holds the block's calls when it ends."""
    calls = []
    take_log()
    yield calls
    calls += take_log()


def take_faults():
    """Broken rules, and whatever was asked for that is not implemented."""
    return _text(library.standInTakeFaults).split("\f")[:-1]


def set_order(seed):
    """Runs work in a random order that CUDA allows or, with None, as late as it allows."""
    library.standInSetOrder(seed or 0)


@contextlib.contextmanager
def patience(milliseconds):
    """How long the host must queue nothing before work that it only polls or expects is run."""
    library.standInSetPatience(milliseconds)
    try:
        yield
    finally:
        library.standInSetPatience(1)


def set_capture_length(milliseconds):
    """Holds each capture open for so long, or until another thread spoils it."""
    library.standInSetCaptureLength(milliseconds)


@contextlib.contextmanager
def failing(name, status):
    """Makes the entry point `name` return `status`."""
    library.standInForceStatus(name.encode(), status)
    try:
        yield
    finally:
        library.standInForceStatus(name.encode(), 0)


def has_work_besides(stream):
    """Whether a kernel or a copy is still queued on any stream but this one of CuPy's."""
    return bool(library.standInHasWorkBesides(ctypes.c_uint64(stream.ptr)))


def peek(address, dtype):
    """The value at a device's address as it is now, with no wait."""
    library.standInBytesAt.restype = ctypes.c_void_p
    where = library.standInBytesAt(ctypes.c_uint64(address))
    return np.frombuffer(ctypes.string_at(where, np.dtype(dtype).itemsize), dtype)[0]


def _text(function):
    function.restype = ctypes.c_char_p
    return function().decode()
