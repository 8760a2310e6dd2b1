"""Copies between the framework's tensors and a device's arrays, in the middle of a routine."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_gpu_sources.devices.base import (
    Array,
    Device,
    Shape,
    copy_to_host,
    is_array,
    is_on_gpu,
    require_dense,
)
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.handover.base import Tensor, active_handover

Empty = Callable[[Shape, np.dtype], Array]


def to_array(value: Any, device: Device, empty: Empty) -> Array:
    if isinstance(value, keras.Variable):
        value = keras.ops.convert_to_tensor(value)
    require_dense(value)
    if not is_array(value):
        value = _from_python(value)
    elif device.name.kind == "cpu" and is_on_gpu(value):
        value = copy_to_host(value)
    # On a GPU this makes the device's stream wait for whatever is still writing the value.
    source = device.adopt(value)
    if source is value and isinstance(value, device.xp.ndarray):
        return value
    outputs.require_numeric("value", source.dtype)
    # No view: a tensor must not change, and the framework would reuse its memory as soon as it is
    # dropped, while kernels that read it are still queued. `copy` holds it until it has been read.
    copy = empty(source.shape, source.dtype.newbyteorder("="))
    device.copy(copy, source)
    return copy


def to_tensor(array: Array, device: Device, empty: Empty) -> Tensor:
    handover = active_handover()
    outputs.require_numeric("array", array.dtype)
    copy = empty(array.shape, handover.dtype_for(array.dtype, device.name))
    device.copy(copy, array)
    # The import waits for the routine's work so far, or the framework would read half of it.
    (shared,) = handover.import_arrays([copy], device.finish(), device.name)
    tensor = handover.copy(shared)
    # The pool must not give `copy` out again before the framework has read it.
    if (fence := handover.fence(device.name)) and (wait := fence()):
        wait()
    is_widened = copy.itemsize > array.dtype.itemsize
    return keras.ops.cast(tensor, array.dtype.name) if is_widened else tensor


def _from_python(value: Any) -> np.ndarray:
    is_plain = isinstance(value, int | float | complex) or (
        isinstance(value, list | tuple) and not any(map(_has_axes, value))
    )
    if not is_plain or (array := np.asarray(value)).dtype.kind not in "biufc":
        raise TypeError(
            "`batch.asarray` takes one tensor or array, or a list of numbers. For a model with "
            f"several outputs, call it on each. Received: {type(value)}"
        )
    return array


def _has_axes(value: Any) -> bool:
    return is_array(value) and len(getattr(value, "shape", ())) > 0
