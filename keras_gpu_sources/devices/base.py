"""The one interface that the CPU and CUDA devices share."""

import contextlib
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_gpu_sources.devices.pool import Pool

Array = Any  # NumPy's on the CPU, CuPy's on a GPU
Shape = tuple[int, ...]
ShapeLike = int | Sequence[int]

_SPARSE_MODULES = ("scipy.sparse.", "cupyx.scipy.sparse.", "jax.experimental.sparse.", "sparse.")


class DeviceName(NamedTuple):
    """A device's kind, "cpu" or "cuda", and its number. For a GPU that is CUDA's own number."""

    kind: str
    number: int = 0

    @classmethod
    def parse(cls, text: object) -> "DeviceName":
        match = re.fullmatch(r"(cpu|cuda)(?::(\d+))?", text) if isinstance(text, str) else None
        if match is None:
            raise ValueError(
                'Unknown device. Use "auto", "cpu", "cpu:N", "cuda" or "cuda:N". '
                f"Received: device={text!r}"
            )
        return cls(match[1], int(match[2] or 0))

    def __str__(self) -> str:
        return "cpu" if self == ("cpu", 0) else f"{self.kind}:{self.number}"


class UnreadableError(TypeError):
    """A value that would lose its meaning as a plain array."""

    def __init__(self, what: str) -> None:
        super().__init__(what)
        self.what = what

    def __str__(self) -> str:
        return f"The value is {self.what}"


class Ready:
    """The moment at which a batch is complete. On the CPU it has always passed."""

    def wait(self) -> None:
        """Blocks the calling thread until the batch is complete."""

    def has_passed(self) -> bool:
        return True

    def ordered(self) -> contextlib.AbstractContextManager[Any]:
        """A context in which a DLPack import queues a wait for this batch, and no later one."""
        return contextlib.nullcontext()


class Device(ABC):
    """Where a routine runs. Every call that touches memory belongs inside `activate()`."""

    xp: Any
    stream: Any = None

    def __init__(self, name: DeviceName) -> None:
        self.name = name
        self.pool = Pool(frees_within_pass=name.kind == "cpu")

    def activate(self) -> contextlib.AbstractContextManager[Any]:
        """Makes this device and its stream current on the calling thread."""
        return contextlib.nullcontext()

    def finish(self) -> Ready:
        """Marks the end of the work for one batch."""
        return Ready()

    def continue_after(self, ready: Ready) -> None:  # noqa: B027
        """Holds this device's later work, but not the host, until another's batch is complete."""

    def receive(self, target: Array, source: Array) -> None:
        """Copies between C-ordered arrays of one dtype, where `source` may be another device's.

        The caller keeps `source` as it is until the copy has run.
        """
        self.copy(target, self.adopt(source))

    def download(self, array: Array) -> np.ndarray:
        """A host array that will hold a C-ordered `array` once this batch is complete."""
        return self.to_host(array)

    @abstractmethod
    def allocate(self, nbytes: int) -> tuple[object, int]:
        """Returns the owner and the aligned address of new memory, or raises `MemoryError`."""

    @abstractmethod
    def view(self, owner: object, address: int, shape: Shape, dtype: np.dtype) -> Array:
        """A C-ordered array at `address`. It, and every view of it, keeps `owner` alive."""

    @abstractmethod
    def address_of(self, array: Array) -> int | None:
        """Where `array` starts, if it is a C-ordered array of this device's own type."""

    @abstractmethod
    def adopt(self, value: Any) -> Array:
        """Views another library's array, without a copy, as one that `copy` accepts."""

    @abstractmethod
    def copy(self, target: Array, source: Array) -> None:
        """Copies an adopted array into `target`, casting it to the target's dtype."""

    @abstractmethod
    def write(self, target: Array, fill: Callable[[np.ndarray], object]) -> None:
        """Sets `target` to what `fill` writes into a host array of the same shape and dtype."""

    @abstractmethod
    def fill_bytes(self, target: Array, byte: int) -> None:
        """Sets every byte of the C-ordered `target`."""

    @abstractmethod
    def gather(self, target: Array, source: Array, rows: Array) -> None:
        """Sets `target` to `source[rows]`."""

    @abstractmethod
    def keep(self, value: Any) -> Array:
        """Returns `value` as a C-ordered array on this device, outside the pool."""

    def keep_rows(self, value: Any) -> Array:
        """Like `keep`, for an array that only `gather` and `copy` read, so any layout may do."""
        return self.keep(value)

    @abstractmethod
    def to_host(self, array: Array) -> np.ndarray:
        """Waits for `array` and returns a copy of it. For diagnosis, never for training."""


def is_array(value: object) -> bool:
    """Whether `value` speaks one of the array protocols that a device can read."""
    return (
        hasattr(value, "__dlpack__")
        or hasattr(value, "__array__")
        or hasattr(value, "__cuda_array_interface__")
    )


def is_on_gpu(value: Any) -> bool:
    """Whether an array's memory belongs to a CUDA device."""
    if hasattr(value, "__dlpack_device__"):
        return int(value.__dlpack_device__()[0]) in (2, 13)  # kDLCUDA, kDLCUDAManaged
    return hasattr(value, "__cuda_array_interface__")


def require_dense(value: Any) -> None:
    """Raises `UnreadableError` for an array in which not every cell has a value."""
    kind = type(value).__name__
    # A masked array with nothing masked, as netCDF gives, means what its data say.
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise UnreadableError(
            "a masked array, whose hidden values would arrive as data. Choose what stands for them "
            "with `array.filled(value)`, and give the mask as an array of its own."
        )
    if kind == "RaggedTensor":
        raise UnreadableError(f"a ragged array ({kind}). Pad its rows to one length.")
    if (
        type(value).__module__.startswith(_SPARSE_MODULES)
        or kind == "SparseTensor"  # TensorFlow's
        or (kind == "Tensor" and "sparse" in str(getattr(value, "layout", "")))  # torch's
    ):
        raise UnreadableError(
            f"a sparse array ({kind}). Make it dense. If that is too large, do so row by row, in "
            "the function of a SampleSource."
        )


def exportable(value: Any) -> Any:
    """torch exports no tensor that tracks gradients, or whose sign or conjugate is only noted."""
    return value.detach().resolve_conj().resolve_neg() if hasattr(value, "resolve_neg") else value


def from_python_numbers(value: Any) -> np.ndarray:
    """Python's numbers have no dtype, and 32 bits is what Keras computes in."""
    array = np.asarray(value)
    if array.dtype == np.float64:
        return array.astype(np.float32)
    if array.dtype == np.int64 and (array == (narrow := array.astype(np.int32))).all():
        return narrow
    return array


def as_host_array(value: Any) -> np.ndarray:
    """Views any library's host array as NumPy's."""
    if type(value) is np.ndarray:
        return value
    require_dense(value)
    value = exportable(value)
    if str(getattr(value, "dtype", "")) == "torch.bfloat16":  # which NumPy itself lacks
        return value.view(sys.modules["torch"].int16).numpy().view("bfloat16")
    return np.asarray(value) if hasattr(value, "__array__") else np.from_dlpack(value)


def copy_to_host(value: Any) -> np.ndarray:
    """A NumPy copy of any library's array, wherever it is."""
    # NumPy downloads a TensorFlow, JAX or Numba array by itself. torch and CuPy have to be asked.
    if hasattr(value, "detach"):
        value = value.detach().cpu()
    elif type(value).__module__.startswith("cupy"):
        return value.get()
    return np.array(as_host_array(value))


def format_bytes(nbytes: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if nbytes < 1024:
            return f"{nbytes:.4g} {unit}"
        nbytes /= 1024
    return f"{nbytes:.4g} TiB"
