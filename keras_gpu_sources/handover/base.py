"""What a source needs from a framework: its devices, an import, and a fence."""

import contextlib
import dataclasses
import functools
import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_gpu_sources.devices.base import Array, DeviceName, Ready
from keras_gpu_sources.devices.pool import BATCHES_PER_FENCE, Fence

Tensor = Any


class Replica(NamedTuple):
    """A device of this process, and which of the batch's equal shares it makes."""

    device: DeviceName
    share: int = 0


@dataclasses.dataclass(frozen=True)
class Placement:
    """How a global batch is spread over devices."""

    replicas: tuple[Replica, ...]
    shares: int = 1  # over all processes
    # Joins the local replicas' tensors for one output. None: there is one, given as it is.
    combine: Callable[[Sequence[Tensor]], Tensor] | None = None
    takes_uneven_shares: bool = False

    @property
    def spans_processes(self) -> bool:
        return len({replica.share for replica in self.replicas}) < self.shares

    def rows(self, replica: Replica, total: int) -> range:
        """The rows that `replica` makes of a global batch of `total`."""
        return range(
            total * replica.share // self.shares, total * (replica.share + 1) // self.shares
        )


class Handover(ABC):
    """Gives finished buffers to one framework, with no copy."""

    @abstractmethod
    def default_device(self) -> DeviceName:
        """The device that the framework computes on."""

    @abstractmethod
    def require(self, device: DeviceName) -> None:
        """Raises unless the framework can take memory that is on `device`."""

    @abstractmethod
    def distribution(self, model: Any, device: DeviceName | None) -> Placement | None:
        """The placement that the model's, or else the active, distribution asks for, if any.

        `model` is None where the batches go to the user's own loop. `device` is the user's choice.
        """

    @abstractmethod
    def import_arrays(self, arrays: list[Array], ready: Ready, device: DeviceName) -> list[Tensor]:
        """Wraps the arrays as tensors that no operation reads before `ready`."""

    @abstractmethod
    def fence(self, device: DeviceName) -> Fence | None:
        """How the pool learns that the framework's queued work on `device` is done."""

    @abstractmethod
    def copy(self, tensor: Tensor) -> Tensor:
        """A copy on the same device, in the framework's own memory."""

    @abstractmethod
    def computing_on(self, device: DeviceName) -> contextlib.AbstractContextManager[Any]:
        """A context in which `keras.ops` makes its tensors on `device`."""

    def current_trace(self) -> Any:
        """Compares unequal inside and outside a function or a loop that the framework traces."""
        return None

    def thread_settings(self) -> Callable[[], contextlib.AbstractContextManager[Any]]:
        """Gives a context in which another thread has this one's settings of the framework."""
        return contextlib.nullcontext

    def batches_per_fence(self, device: DeviceName) -> int:
        """How many small batches share a fence. With fewer, fewer buffers go round."""
        return BATCHES_PER_FENCE

    def import_for_step(self, arrays: list[Array], ready: Ready, device: DeviceName) -> list[Any]:
        """Like `import_arrays`, where nothing but a model's compiled step gets the result."""
        return self.import_arrays(arrays, ready, device)

    def check_variable(self, variable: keras.Variable, model: keras.Model) -> None:  # noqa: B027
        """Raises or warns if a batch cannot reach the model's step through `variable`."""

    def placement_for_building(self, placement: Placement) -> Placement:
        """The placement of the batch from which Keras builds the model."""
        return placement

    def dtype_for(self, dtype: np.dtype, device: DeviceName) -> np.dtype:
        """The dtype in which an array of `dtype` has to be handed over."""
        return dtype


def is_bfloat16(array: Array) -> bool:
    """NumPy's DLPack does not know this dtype, so it travels as 16-bit integers."""
    return array.dtype.kind not in "biufc"


def unsupported_device(framework: str, device: object) -> RuntimeError:
    return RuntimeError(
        f"{framework} computes on {device}, but a source makes its batches on an NVIDIA GPU or on "
        'the CPU. Pass device="cpu" to make them on the host.'
    )


def missing_device(framework: str, device: DeviceName, known: Sequence[object]) -> ValueError:
    remedy = (
        f"Install a build of {framework} with CUDA support, and check `nvidia-smi` and "
        "CUDA_VISIBLE_DEVICES"
        if device.kind == "cuda"
        else "Choose one of those"
    )
    return ValueError(
        f"{framework} has no device {device}; it has {', '.join(map(str, known))}. {remedy}, or "
        'pass device="auto".'
    )


@functools.cache
def active_handover() -> Handover:
    """The hand-over for Keras's backend. No other framework is imported."""
    backend = keras.backend.backend()
    classes = {"tensorflow": "TensorFlowHandover", "jax": "JaxHandover", "torch": "TorchHandover"}
    if backend not in classes:
        raise RuntimeError(
            "Sources work on the tensorflow, jax and torch backends. Set KERAS_BACKEND to one of "
            f"them. Received: backend={backend!r}"
        )
    module = importlib.import_module(f"keras_gpu_sources.handover.{backend}")
    return getattr(module, classes[backend])()
