"""Makes a GPU the calling thread's current one, and touches no other."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def using(number: int) -> Iterator[None]:
    """Like `cupy.cuda.Device(number)`, but a thread that had no GPU before keeps this one.

    CuPy would return such a thread to GPU 0, where CUDA then makes a context of about 500 MB.
    """
    from cupy import cuda

    previous = cuda.runtime.getDevice() if cuda.driver.ctxGetCurrent() else number
    cuda.runtime.setDevice(number)
    try:
        yield
    finally:
        cuda.runtime.setDevice(previous)
