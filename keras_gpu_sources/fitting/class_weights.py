"""`class_weight`, turned into sample weights on the device."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from keras_gpu_sources import losses
from keras_gpu_sources.compiled.step.traced_batch import TracedArray
from keras_gpu_sources.devices.base import Array, DeviceName, Shape, is_array
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.steps import Make
from keras_gpu_sources.feed.workspace import Workspace
from keras_gpu_sources.kernels.cache.entries import cached
from keras_gpu_sources.kernels.launch_checks import DEFAULT_BLOCK
from keras_gpu_sources.kernels.numba.optional_cuda import cuda


@cached
@cuda.jit
def weigh(weights: Array, targets: Array, classes: Array, class_weights: Array) -> None:
    """Looks up each row of `targets`, a label or one score a class, in the sorted `classes`."""
    row = cuda.grid(1)
    if row >= targets.shape[0]:
        return
    if targets.shape[1] == 1:
        label = np.int64(math.floor(np.float64(targets[row, 0]) + 0.5))
    else:
        label = np.int64(0)
        for column in range(1, targets.shape[1]):
            if targets[row, column] > targets[row, label]:
                label = np.int64(column)
    low, high = 0, classes.shape[0] - 1
    while low < high:
        middle = (low + high) // 2
        if classes[middle] < label:
            low = middle + 1
        else:
            high = middle
    weights[row] = class_weights[low] if classes[low] == label else np.float32(1)


@functools.lru_cache(maxsize=16)  # so that each epoch gives `batch.resident` the same arrays
def _table(pairs: tuple[tuple[int, float], ...]) -> tuple[np.ndarray, np.ndarray]:
    classes, weights = zip(*pairs or [(0, 1.0)], strict=True)
    return np.array(classes, np.int64), np.array(weights, np.float32)


class ClassWeights:
    """As in Keras, a class that the mapping leaves out has the weight 1."""

    def __init__(self, class_weight: Mapping[Any, float], loss: Any) -> None:
        try:
            pairs = sorted((int(label), float(weight)) for label, weight in class_weight.items())
        except (AttributeError, TypeError, ValueError):
            raise ValueError(
                "`class_weight` must be a dict from integer classes to numbers. "
                f"Received: class_weight={class_weight!r}"
            ) from None
        self._table = _table(tuple(pairs))
        # With a sparse loss the last axis of a sequence or a mask holds labels, not classes.
        self._is_sparse = losses.is_sparse(loss)
        self._tables: dict[DeviceName, list[Array]] = {}

    def __call__(self, parent: Make, batch: Batch, workspace: Workspace) -> outputs.Flat:
        """The stage that adds the weights to `(x, y)`."""
        arrays, structure = parent(batch, workspace)
        (x, y), device = _inputs_and_targets(structure.unflatten(arrays)), workspace.device
        if device.name not in self._tables:
            # In pooled memory, since freeing any other at each epoch's end would stall a GPU.
            self._tables[device.name] = [workspace.copy_of(c, c.dtype) for c in self._table]
        dtype = _readable_dtype(y.dtype)
        is_readable = device.address_of(y) is not None and y.dtype == dtype
        targets = y if is_readable else workspace.copy_of(y, dtype)
        weights = self._weigh(batch, y.shape, targets.reshape, self._tables[device.name])
        return outputs.flatten((x, y, weights))

    def add_traced(self, batch: Batch, data: Any) -> tuple[Any, Any, Any]:
        """The same, where `y` is a traced array or a tensor."""
        x, y = _inputs_and_targets(data)
        dtype = np.dtype(keras.backend.standardize_dtype(y.dtype))
        targets = y if dtype == _readable_dtype(dtype) else keras.ops.cast(y, "float32")
        is_traced = isinstance(targets, TracedArray)
        reshape = targets.reshape if is_traced else functools.partial(keras.ops.reshape, targets)
        table = list(map(batch.resident, self._table))
        return x, y, self._weigh(batch, tuple(y.shape), reshape, table)

    def _weigh(self, batch: Batch, shape: Shape, reshape_targets: Any, table: list[Array]) -> Array:
        has_class_axis = len(shape) > 1 and (shape[-1] == 1 or not self._is_sparse)
        weights = batch.empty(shape[:-1] if has_class_axis else shape)
        if weights.size:
            args = weights.reshape(-1), reshape_targets((weights.size, -1)), *table
            batch.launch(weigh, *args, grid=-(-weights.size // DEFAULT_BLOCK))
        return weights


def _inputs_and_targets(data: Any) -> tuple[Any, Array]:
    x, y, given = keras.utils.unpack_x_y_sample_weight(data)
    if given is not None:
        raise ValueError(
            "`class_weight` cannot be used with a source that gives sample weights. Multiply the "
            "class weights into those, and leave `class_weight` out."
        )
    if not is_array(y):
        raise ValueError(
            "`class_weight` needs batches `(x, y)` whose `y` is one array. For several targets, "
            "have the source give `(x, y, sample_weight)`."
        )
    return x, y


def _readable_dtype(dtype: np.dtype) -> np.dtype:
    """A kernel cannot read a 16-bit float."""
    return dtype if dtype.kind in "iu" or dtype == np.float64 else np.dtype(np.float32)
