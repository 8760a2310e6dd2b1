"""How a Pipeline hands targets to one of Keras's image layers, and takes them back."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import keras

from keras_gpu_sources.keras_internals.image_layers import Kind
from keras_gpu_sources.layers import data_dict, lost_targets
from keras_gpu_sources.layers.data_dict import BOXES, IMAGES, LABELS, MASKS
from keras_gpu_sources.ops import tensors

_HOOKS = {
    LABELS: "transform_labels",
    MASKS: "transform_segmentation_masks",
    BOXES: "transform_bounding_boxes",
}


def call(layer: Any, kind: Kind, inputs: Mapping, run: Callable[[Any], Any]) -> dict:
    """`run` calls the layer. Each target follows the images, or this raises."""
    images = data_dict.images_of(inputs)
    # Keras casts all that it is given to the images' dtype, so it gets only what it changes.
    given = {key: v for key, v in inputs.items() if v is not None and _needs(kind, key)}
    if not kind.moves:
        if len(given) == 1 and not kind.own:  # `RandomGrayscale` fails on a dict
            return data_dict.with_images(inputs, run(images))
        return _merged(inputs, given, run(given))

    for key in (MASKS, BOXES):
        if isinstance(given.get(key), list | tuple) and not kind.own & {"call", _HOOKS[key]}:
            _refuse(layer, f'takes only one entry under "{key}"', inputs)
    # A `call` of the user's may move what Keras's does not. One that does not hands it back.
    unknown = [key for key in lost_targets.unknown_to_keras(inputs, kind) if key in given]
    for key in unknown:
        given[key] = keras.tree.map_structure(lambda v: _as_input(layer, v), given[key])
    masks = given.get(MASKS)
    flat = not kind.own & {"call", _HOOKS[MASKS]} and _lacks_channels(masks, images)
    axis = -3 if layer.data_format == "channels_first" else -1
    if flat:
        given[MASKS] = keras.ops.expand_dims(masks, axis)

    result = _merged(inputs, given, run(given))
    if flat:  # not a squeeze, since `CutMix` repeats a mask for each channel of the images
        result[MASKS] = keras.ops.take(result[MASKS], 0, axis)
    for key in unknown:
        pairs = zip(*map(keras.tree.flatten, (given[key], result.get(key))), strict=False)
        if any(before is after for before, after in pairs):
            _refuse(layer, f'changed the images but not their "{key}"', inputs)
    if _fits(masks, images, layer) and not _fits(result.get(MASKS), result[IMAGES], layer):
        _refuse(layer, "returned masks of another size than its images", inputs)
    if masks is not None and kind.blends_masks and _HOOKS[MASKS] not in kind.own:
        _warn_of_blending(layer)
    return result


def _needs(kind: Kind, key: str) -> bool:
    if key == IMAGES or kind.own & {"call", "get_random_transformation", _HOOKS.get(key)}:
        return True
    if key == BOXES and kind.name == "MaxNumBoundingBoxes":
        return True
    return kind.mixes if key == LABELS else kind.moves and key in _HOOKS


def _merged(inputs: Mapping, given: Mapping, result: Mapping) -> dict:
    return {**{key: v for key, v in inputs.items() if key not in given}, **result}


def _as_input(layer: Any, x: Any) -> Any:
    """`x` as Keras would convert it for `layer`, so that it gets there as the same object."""
    if x is None or keras.backend.is_keras_tensor(x):
        return x
    return keras.ops.cast(x, layer.compute_dtype)


def _lacks_channels(masks: Any, images: Any) -> bool:
    return hasattr(masks, "shape") and len(masks.shape) == len(images.shape) - 1


def _fits(masks: Any, images: Any, layer: Any) -> bool:
    if not hasattr(masks, "shape"):
        return False
    at = tensors.spatial_slice(layer.data_format)
    size = masks.shape[-2:] if _lacks_channels(masks, images) else masks.shape[at]
    return tensors.agree(size, images.shape[at])


def _warn_of_blending(layer: Any) -> None:
    if getattr(layer, "interpolation", "nearest") != "nearest":
        warnings.warn(
            f"On Keras {keras.__version__}, `{type(layer).__name__}` interpolates masks as it does "
            'images, which blends class numbers. Give it `interpolation="nearest"`, use a layer '
            "from `kgs.layers`, or upgrade Keras.",
            stacklevel=2,
        )


def _refuse(layer: Any, fault: str, inputs: Mapping) -> NoReturn:
    raise ValueError(
        f"`{type(layer).__name__}` {fault}. Use a layer from `kgs.layers`. "
        f"Received: keys={list(inputs)}"
    )
