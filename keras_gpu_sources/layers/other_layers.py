"""How a Pipeline calls a layer that it cannot run itself: with the dict, or the images alone."""

import contextlib
import inspect
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras

from keras_gpu_sources import arguments
from keras_gpu_sources.keras_internals import eager_build, image_layers, layer_kinds
from keras_gpu_sources.layers import data_dict, keras_image_layers, lost_targets
from keras_gpu_sources.layers.base import Layer

_VALUE_LAYERS = (keras.layers.Rescaling, keras.layers.Normalization, keras.layers.GaussianNoise)
_STACKS = (keras.Sequential, keras.layers.Pipeline)

_found_to_take_images: weakref.WeakSet = weakref.WeakSet()
_lending = threading.RLock()


def call(
    layer: keras.Layer,
    inputs: Any,
    training: bool | None,
    box_format: str | None,
    neighbors: Sequence[keras.Layer],
) -> Any:
    """Call `layer` in the form that it takes. Its `neighbors` tell the layout of the images."""
    takes_training = "training" in inspect.signature(layer.call).parameters
    options = {"training": training} if takes_training and training is not None else {}

    def run(given: Any) -> Any:
        if not layer.built:
            eager_build.build(layer, given)
        return layer(given, **options)

    if not isinstance(inputs, Mapping):
        return run(inputs)

    def layout() -> str:
        return arguments.data_format(layer_kinds.setting([layer, *neighbors], "data_format"))

    def run_on_copy(entries: Mapping) -> Any:
        # Keras's layers write into the dict that they are given.
        return run(keras.tree.map_structure(lambda x: x, entries))

    def with_dict(entries: Mapping) -> Any:
        lost_targets.check_dict_layer(layer, entries, box_format)
        with _lent(box_format if entries.get(data_dict.BOXES) is not None else None, layer):
            if kind := image_layers.kind_of(layer):
                return keras_image_layers.call(layer, kind, entries, run_on_copy)
            result = run_on_copy(entries)
        if entries.get(data_dict.KEYPOINTS) is not None:
            lost_targets.check_dict_result(layer, entries, result, layout())
        return result

    def with_images() -> Any:
        # A stack that was built for a tensor may still hold layers that must get the targets.
        if type(layer) in _STACKS and _may_move_targets(layer):
            entries = inputs
            for member in layer.layers:
                entries = call(member, entries, training, box_format, neighbors)
            return entries
        result = run(data_dict.images_of(inputs))
        lost_targets.check_images_layer(layer, inputs, result, layout())
        return data_dict.with_images(inputs, result)

    takes_dict = _takes_dict(layer)
    if takes_dict is None:
        return _by_trial(layer, inputs, with_dict, with_images)
    return with_dict(inputs) if takes_dict else with_images()


def _by_trial(layer: Any, inputs: Mapping, with_dict: Callable, with_images: Callable) -> Any:
    """The dict comes first, so that a layer that takes either form moves the targets."""
    images, count = data_dict.images_of(inputs), len(layer.weights)
    try:
        with _undone_on_failure(layer):
            return with_dict(inputs)
    except Exception as error:
        dict_error = error
    if not layer.built and len(layer.weights) > count:
        raise ValueError(
            f"The `build` of `{layer.name}` made weights and then failed on a dict. If it takes "
            f"images alone, build it first: `layer.build({(None, *images.shape[1:])})`."
        ) from dict_error

    bare = None
    with contextlib.suppress(Exception), _undone_on_failure(layer):
        bare = with_dict({data_dict.IMAGES: images})
    if isinstance(bare, Mapping):  # it does take a dict, and has refused these targets
        raise dict_error
    try:
        result = with_images()
    except Exception as error:
        raise ValueError(
            f"`{layer.name}` can be given neither the images alone nor a dict with the targets."
            f"\n\nWith the images: {error}\n\nWith the dict: {dict_error}"
        ) from error
    _found_to_take_images.add(layer)
    return result


def _takes_dict(layer: keras.Layer) -> bool | None:
    """None if that cannot be told from its class."""
    if layer in _found_to_take_images or isinstance(layer, _VALUE_LAYERS):
        return False
    if isinstance(layer, Layer | keras.layers.Identity) or layer_kinds.is_keras_image_layer(layer):
        return True
    if isinstance(layer, keras.Model) and isinstance(getattr(layer, "input_shape", None), tuple):
        return False
    if type(layer) in _STACKS:
        if any(map(image_layers.kind_of, layer_kinds.sublayers(layer))):
            return False  # so that each of Keras's image layers is called by itself
        return next((found for found in map(_takes_dict, layer.layers) if not found), True)
    return False if layer_kinds.is_keras_tensor_layer(layer) else None


def _may_move_targets(stack: Any) -> bool:
    inside = (x for x in layer_kinds.sublayers(stack) if type(x) not in _STACKS)
    return any(_takes_dict(x) is not False for x in inside)


@contextlib.contextmanager
def _undone_on_failure(layer: keras.Layer) -> Iterator[None]:
    """A failed call must neither use up a draw, nor leave the layer built for a dict."""
    was_built, count = layer.built, len(layer.weights)
    seeds = [(state, keras.ops.copy(state)) for state in layer_kinds.seed_states(layer)]
    try:
        yield
    except Exception:
        for state, value in seeds:
            state.assign(value)
        if len(layer.weights) == count:
            layer.built = was_built
        raise


@contextlib.contextmanager
def _lent(box_format: str | None, layer: keras.Layer) -> Iterator[None]:
    """For one call, so that a layer can be in two pipelines with different formats."""
    if box_format is None:
        yield
        return
    with _lending:
        inside = layer_kinds.sublayers(layer)
        without = [x for x in inside if getattr(x, "bounding_box_format", "") is None]
        for inner in without:
            inner.bounding_box_format = box_format
        try:
            yield
        finally:
            for inner in without:
                inner.bounding_box_format = None
