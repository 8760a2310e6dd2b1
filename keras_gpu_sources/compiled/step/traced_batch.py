"""The `batch` of a source with compiled=True, as far as it is the same in and out of the step."""

from collections.abc import Callable
from typing import Any, NoReturn

import keras
import numpy as np

from keras_gpu_sources.compiled.step.traced_array import USE_KERAS_OPS, TracedArray
from keras_gpu_sources.devices.base import is_array
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.handover.base import Tensor
from keras_gpu_sources.keras_internals.tensor_like import TensorLike
from keras_gpu_sources.kernels import launch_checks
from keras_gpu_sources.kernels.shapes import DEFAULT_BLOCK


class TracedBatch(Batch):
    """A subclass supplies the memory and the launches."""

    _is_open = True

    def __init__(self, size: int, epoch: int | None) -> None:
        self.size, self.epoch = size, epoch

    @property
    def xp(self) -> NoReturn:  # type: ignore[override]
        raise TypeError(f"There is no `batch.xp`. {USE_KERAS_OPS}")

    @property
    def stream(self) -> NoReturn:  # type: ignore[override]
        raise TypeError(
            "With compiled=True there is no `batch.stream`: kernels run on the framework's own. "
            "Start them with `batch.launch`, or use compiled=False."
        )

    def asarray(self, value: Any) -> TracedArray:
        self._require_open()
        if isinstance(value, TracedArray):
            return value
        if isinstance(value, TensorLike | keras.Variable):
            value = value.value
        if not keras.ops.is_tensor(value):
            raise TypeError(
                "With compiled=True `batch.asarray`, and a distribution's array of parameters, "
                "take only tensors and the batch's own arrays: others would stay as they were when "
                "the routine was traced. Pass a constant as `batch.resident(array)`, or use "
                f"compiled=False. Received: {type(value)}"
            )
        return self._array_of(value)

    def astensor(self, array: Any) -> Tensor:
        return self.asarray(array).value

    def run(self, routine: Callable[[Batch], Any]) -> Any:
        try:
            return self._finish(routine(self))
        except Exception as error:
            if "__jax_array__" in str(error):
                raise TypeError(
                    "This operation takes only a tensor. Give it `keras.ops.convert_to_tensor(x)`."
                ) from error
            # How JAX and TensorFlow say that NumPy was given the result of `keras.ops`.
            if type(error).__name__.startswith("Tracer") or "symbolic" in str(error):
                raise TypeError(
                    f"The routine read the values of a tensor. {USE_KERAS_OPS}"
                ) from error
            raise
        finally:
            self._is_open = False

    def _launch_threads(self, kernel: Any, args: tuple[Any, ...], rows: int) -> None:
        self.launch(kernel, *args, grid=-(-rows // DEFAULT_BLOCK))

    def _array_of(self, tensor: Tensor) -> TracedArray:
        raise NotImplementedError

    def _finish(self, result: Any) -> Any:
        raise NotImplementedError

    def _require_open(self) -> None:
        if not self._is_open:
            raise self._used_too_late()

    def _used_too_late(self) -> RuntimeError:
        return RuntimeError(
            "A batch, or an array of it, was used after its routine returned. With compiled=True "
            "nothing lasts from one step to the next. Use the `batch` that each call gets, or "
            "compiled=False."
        )

    def _refuse_foreign(self, kernel: str, arg: Any) -> None:
        if isinstance(arg, TracedArray | np.generic) or not is_array(arg):
            return
        raise TypeError(
            f"{launch_checks.unusable(kernel, arg)}. With compiled=True a kernel cannot use an "
            "array that the routine keeps."
        )
