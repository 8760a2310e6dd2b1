"""How a layer runs in the `map` of `tf.data` when Keras is not on TensorFlow, and in Grain's."""

import multiprocessing
import numbers
import secrets
import sys
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gpu_sources import current_sample
from keras_gpu_sources.keras_internals import data_pipelines, layer_kinds
from keras_gpu_sources.layers.data_pipelines import python_callback
from keras_gpu_sources.layers.targets import data_dict, ragged

Call = Callable[[Any], Any]

_FOLLOWED = (data_dict.IMAGES, data_dict.WEIGHTS, *data_dict.TARGETS)


class _InGrain(threading.local):
    """Whether a layer that Grain called is running on this thread."""

    active = False


_in_grain = _InGrain()
_reseeded: weakref.WeakSet = weakref.WeakSet()
_reseeding = threading.Lock()


def is_in_tf_data(inputs: Any) -> bool:
    tf = sys.modules.get("tensorflow")
    if tf is None or keras.config.backend() == "tensorflow":
        return False
    # `torch.compile` can trace the first test, and so never meets the second.
    has_tensors = any(isinstance(x, tf.Tensor) for x in keras.tree.flatten(inputs))
    return has_tensors and not tf.executing_eagerly()


def without_autograph(function: Callable) -> Callable:
    """`map` would rewrite `function`, and all that it calls."""
    return sys.modules["tensorflow"].autograph.experimental.do_not_convert(function)


def is_in_grain() -> bool:
    return data_pipelines.is_in_grain() and not _in_grain.active


def call_in_tf_data(layer: Any, call: Call, inputs: Any) -> Any:
    """The graph calls back into Python, where the layer computes with its own backend."""
    if current_sample.get() is not None and layer.follows_training:
        raise RuntimeError(
            f"`{layer.name}` is in a `Dataset.map` inside a `SampleSource`'s function, where it "
            "cannot follow the sample, so workers would repeat each other's draws. Call it outside "
            "the `map`."
        )
    return _with_passthrough(
        lambda rest: python_callback.call(layer, call, rest), ragged.with_dense_tensors(inputs)
    )


def call_in_grain(layer: Any, call: Call, inputs: Any) -> Any:
    """Grain gives Python's numbers and strings, and can batch only what is on the host."""

    def run(rest: Any) -> Any:
        result = call(keras.tree.map_structure(_as_array, ragged.with_dense_boxes(rest)))
        with keras.device("cpu"):
            return keras.tree.map_structure(
                lambda x: ops.convert_to_tensor(x) if ops.is_tensor(x) else x, result
            )

    _in_grain.active = True
    try:
        if multiprocessing.parent_process() is not None:
            _reseed_for_this_worker(layer)
        return _with_passthrough(run, inputs)
    finally:
        _in_grain.active = False


def _reseed_for_this_worker(layer: Any) -> None:
    """Each of Grain's processes, in each epoch, unpickles the layer with the same state."""
    with _reseeding:
        for inner in layer_kinds.sublayers(layer):
            generator = getattr(inner, "generator", None)
            if isinstance(generator, keras.random.SeedGenerator) and inner not in _reseeded:
                _reseeded.add(inner)
                # The processes have one name, and nothing else says which epoch this is.
                state = generator.state
                state.assign(np.array([secrets.randbits(31), 0], state.dtype))


def _as_array(leaf: Any) -> Any:
    if isinstance(leaf, numbers.Real) and not isinstance(leaf, np.generic):
        return np.asarray(leaf, {int: "int32", float: "float32"}.get(type(leaf)))
    return leaf


def _with_passthrough(run: Call, inputs: Any) -> Any:
    """Entries that no backend's tensor can hold, such as file names, go around the layer."""
    if not isinstance(inputs, Mapping):
        return run(inputs)
    passthrough = {
        key: value
        for key, value in inputs.items()
        if (key not in _FOLLOWED or key == data_dict.LABELS)
        and not all(map(_is_numeric, keras.tree.flatten(value)))
    }
    if data_dict.LABELS in passthrough:  # a layer may have to mix them
        raise TypeError(
            f'"{data_dict.LABELS}" must be dense numbers. Give anything else under another key. '
            f"Received: {inputs[data_dict.LABELS]!r}"
        )
    result = run({key: value for key, value in inputs.items() if key not in passthrough})
    return {**passthrough, **result} if isinstance(result, Mapping) else result


def _is_numeric(leaf: Any) -> bool:
    if leaf is None or isinstance(leaf, numbers.Number):
        return True
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind not in "OSUMm"
    tf = sys.modules.get("tensorflow")
    if tf is not None and tf.is_tensor(leaf):
        return isinstance(leaf, tf.Tensor) and (leaf.dtype.is_numeric or leaf.dtype.is_bool)
    return hasattr(leaf, "__array__")
