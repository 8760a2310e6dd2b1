"""XLA records each step as a CUDA graph. A wait for the whole device spoils that capture."""

import contextlib
import re
from collections.abc import Iterator

DEVICE_WAIT = (
    "waits for the whole GPU, with `cuda.synchronize()`, `torch.cuda.synchronize()`, CuPy's "
    "`Device.synchronize()` or `cudaDeviceSynchronize()`. Such a wait fails, at a random step, "
    "whenever XLA is recording the model's step as a CUDA graph. Delete the call: the source waits "
    "for each batch by itself. To wait for your own kernels, use `batch.stream.synchronize()`."
)
# As the driver and the runtime spell them. The waiter gets the first, and XLA the second.
_STATUSES = (
    *("CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", "cudaErrorStreamCaptureUnsupported"),
    *("CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", "cudaErrorStreamCaptureInvalidated"),
)


def is_spoilt_capture(error: BaseException) -> bool:
    return any(status in str(error) for status in _STATUSES)


@contextlib.contextmanager
def explaining() -> Iterator[None]:
    """Gives the cause and the remedy for an error of CUDA's that names neither."""
    try:
        yield
    except Exception as error:
        if is_spoilt_capture(error):
            raise RuntimeError(f"A routine, or another thread, {DEVICE_WAIT}") from error
        if re.search("cublas|cudnn", str(error), re.IGNORECASE):  # which hide CUDA's status
            error.add_note(f"One cause of such an error is a routine that {DEVICE_WAIT}")
        raise
