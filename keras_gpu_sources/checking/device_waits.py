"""Finds a routine's waits for the whole GPU, which would spoil XLA's capture of a graph."""

import contextlib
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

from keras_gpu_sources import current_gpu
from keras_gpu_sources.devices import captures
from keras_gpu_sources.devices.base import DeviceName

FAULT = f"The routine {captures.DEVICE_WAIT}"
_MODULES = ("numba.cuda.api", "torch.cuda")  # whose `synchronize` is such a wait


def is_cause_of(error: BaseException) -> bool:
    """With no GPU the wait itself fails."""
    return any(_is_wait(frame) for frame, _ in traceback.walk_tb(error.__traceback__))


def is_in(make_step: Callable[[], object], device: DeviceName) -> bool:
    """Whether a step of a warm routine holds such a wait."""
    if device.kind == "cpu":
        return _calls_wait(make_step)
    # Twice, so that another thread's wait, or a library's at its first use, is not blamed.
    return all(_spoils_capture(make_step, device.number) for _ in range(2))


def _is_wait(frame: FrameType) -> bool:
    return frame.f_code.co_name == "synchronize" and frame.f_globals.get("__name__") in _MODULES


def _calls_wait(make_step: Callable[[], object]) -> bool:
    seen = []

    def watch(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and _is_wait(frame):
            seen.append(event)

    if sys.getprofile() is not None:  # a profiler that is written in C could not be put back
        return False
    sys.setprofile(watch)
    try:
        make_step()
    finally:
        sys.setprofile(None)
    return bool(seen)


def _spoils_capture(make_step: Callable[[], object], number: int) -> bool:
    """Asks CUDA itself, which also sees a wait inside a compiled library."""
    from cupy import cuda

    runtime = cuda.runtime
    with current_gpu.using(number):
        stream = cuda.Stream(non_blocking=True)
        runtime.streamBeginCapture(stream.ptr, runtime.streamCaptureModeRelaxed)
        try:
            # The wait raises an error of its library's. Any other error comes again when the steps
            # are timed.
            with contextlib.suppress(Exception):
                make_step()
        finally:
            is_spoilt = _end_capture(runtime, stream)
    return is_spoilt


def _end_capture(runtime: Any, stream: Any) -> bool:
    try:
        runtime.graphDestroy(runtime.streamEndCapture(stream.ptr))
    except runtime.CUDARuntimeError as error:
        if not captures.is_spoilt_capture(error):
            raise
        return True
    return False
