"""Runs a traceable routine as an ordinary one, for `at`, `predict`, torch and the comparison."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import numpy.typing as npt
import optree

from keras_gpu_sources.compiled.call.calls import map_leaves
from keras_gpu_sources.compiled.step.step_args import StepNumber
from keras_gpu_sources.compiled.step.traced_batch import Change, TracedArray, TracedBatch
from keras_gpu_sources.devices.base import Array
from keras_gpu_sources.feed.batch import Batch, ShapeLike
from keras_gpu_sources.feed.workspace import Workspace
from keras_gpu_sources.handover.base import Tensor, active_handover
from keras_gpu_sources.kernels.launch import name_of
from keras_gpu_sources.kernels.random.keys import Key


def run_on_device(
    routine: Callable[..., Any], batch: Batch, workspace: Workspace, *given: list[Array]
) -> Any:
    """Calls `routine(batch, *given)`, with the batch and the given arrays as traced ones."""
    traced = _OnDevice(batch, workspace)
    wrapped = [[TracedArray(traced, array) for array in arrays] for arrays in given]
    with active_handover().computing_on(workspace.device.name):  # for `keras.ops`
        return traced.run(lambda batch: routine(batch, *wrapped))


class _OnDevice(TracedBatch):
    """Passes all on to an ordinary batch, whose arrays it wraps so that `keras.ops` takes them."""

    def __init__(self, batch: Batch, workspace: Workspace) -> None:
        super().__init__(batch.size, batch.epoch)
        self.step, self.offset = batch.step, batch.offset
        self._batch, self._workspace_of_batch, self._device = batch, workspace, workspace.device

    @property
    def seed(self) -> int:
        return self._batch.seed

    @property
    def device(self) -> str:
        return self._batch.device

    def empty(self, shape: ShapeLike, dtype: npt.DTypeLike = "float32") -> TracedArray:
        return TracedArray(self, self._batch.empty(shape, dtype))

    def zeros(self, shape: ShapeLike, dtype: npt.DTypeLike = "float32") -> TracedArray:
        return TracedArray(self, self._batch.zeros(shape, dtype))

    def resident(self, array: np.ndarray) -> TracedArray:
        return TracedArray(self, self._batch.resident(array))

    def new_key(self) -> Key:
        return self._batch.new_key()

    def launch(self, kernel: Any, *args: Any, **options: Any) -> None:
        def plain(arg: Any) -> Any:
            if isinstance(arg, TracedArray):
                if arg.memory is not self:
                    raise self._used_too_late()
                return arg.array
            if keras.ops.is_tensor(arg):
                return self._from_tensor(arg)
            self._refuse_foreign(name_of(kernel), arg)
            return arg

        self._batch.launch(kernel, *map_leaves(plain, args), **options)

    def tensor(self, array: TracedArray) -> Tensor:
        """A copy, since a later launch may change the array."""
        self._require_open()
        return self._batch.astensor(array.array)

    def changed(self, array: TracedArray, change: Change, result: Array) -> TracedArray:
        return TracedArray(self, result)

    def row(self, array: TracedArray, index: StepNumber) -> TracedArray:
        raise self._used_too_late()  # here `batch.step` is a plain integer

    def _fault_counter(self) -> TracedArray:
        return TracedArray(self, self._workspace_of_batch.fault_counter())

    def _array_of(self, tensor: Tensor) -> TracedArray:
        return TracedArray(self, self._batch.asarray(tensor))

    def _from_tensor(self, tensor: Tensor) -> Any:
        source = self._device.adopt(tensor)
        if not source.ndim:
            return self._device.to_host(source)[()]
        copy = self._batch.empty(source.shape, source.dtype)
        self._device.copy(copy, source)
        if isinstance(copy, np.ndarray):
            copy.flags.writeable = False  # as a tensor is in the step
        return copy

    def _finish(self, result: Any) -> Any:
        return optree.tree_map(lambda x: x.array if isinstance(x, TracedArray) else x, result)
