"""Errors for a layer in a Pipeline that would change the images and leave targets behind."""

from collections.abc import Mapping
from typing import Any

import keras

from keras_gpu_sources.keras_internals import layer_kinds
from keras_gpu_sources.layers import data_dict
from keras_gpu_sources.layers.geometry.base import ResamplingLayer
from keras_gpu_sources.layers.mixing.base import MixingLayer
from keras_gpu_sources.layers.rand_augment import RandAugment
from keras_gpu_sources.ops import tensors

# Keras's layers that mix or move pixels. They pass keypoints and weights through untouched.
_KERAS_MIXING = ("CutMix", "MixUp", "Mosaic")
_KERAS_MOVING = frozenset(
    "CenterCrop RandAugment RandomCrop RandomElasticTransform RandomFlip RandomPerspective "  # noqa: SIM905
    "RandomRotation RandomShear RandomTranslation RandomZoom Resizing".split()
)
_TRIAL_SIDE = 256  # stands in for a height or a width that is not known while tracing


def check_dict_layer(layer: keras.Layer, inputs: Mapping) -> None:
    for name in filter(None, map(_keras_name, layer_kinds.sublayers(layer))):
        follow = _following(inputs, mixed=name in _KERAS_MIXING)
        if data_dict.KEYPOINTS in follow or data_dict.WEIGHTS in follow:
            raise ValueError(
                f"`keras.layers.{name}` would change the images but not their keypoints or sample "
                f"weights. Use a layer from `kgs.layers`. Received: keys={list(inputs)}"
            )


def check_images_layer(layer: keras.Layer, inputs: Mapping, result: Any, data_format: str) -> None:
    """For a layer that was given the images alone, and returned `result`."""
    for inner in layer_kinds.sublayers(layer):
        mixes = isinstance(inner, MixingLayer) or _keras_name(inner) in _KERAS_MIXING
        moves = isinstance(inner, ResamplingLayer | RandAugment) or _keras_name(inner)
        if (mixes or moves) and (follow := _following(inputs, mixes)):
            raise ValueError(
                f"`{layer.name}` takes the images alone, so its `{type(inner).__name__}` would "
                f"leave {follow} behind. Put its layers straight into the `kgs.layers.Pipeline`. "
                f"Received: keys={list(inputs)}"
            )
    if follow := _following(inputs, mixed=False):
        images, at = data_dict.images_of(inputs), tensors.spatial_slice(data_format)
        if not all(map(tensors.is_known, images.shape[at])):
            shape = list(images.shape)
            shape[at] = [side if tensors.is_known(side) else _TRIAL_SIDE for side in shape[at]]
            images = keras.KerasTensor(shape, tensors.dtype_of(images))
            result = layer.compute_output_spec(images)
        if not tensors.agree(images.shape[at], result.shape[at]):
            raise ValueError(
                f"`{layer.name}` takes the images alone and changes their size, so {follow} would "
                "no longer fit them. Use a layer that moves targets, such as `RandomCrop`, or put "
                f"this one in the model. Received: images of shape {tuple(images.shape)}, which "
                f"became {tuple(result.shape)}"
            )


def _keras_name(layer: keras.Layer) -> str | None:
    """The class's name, if it is one of Keras's that mix or move pixels."""
    name = type(layer).__name__
    changes = name in _KERAS_MOVING or name in _KERAS_MIXING
    return name if changes and layer_kinds.is_keras_image_layer(layer) else None


def _following(inputs: Mapping, mixed: bool) -> list[str]:
    """The keys of what must follow when the images are moved, or `mixed`."""
    keys = [key for key in data_dict.TARGETS if inputs.get(key) is not None]
    keys = [key for key in keys if mixed or key != data_dict.LABELS]
    weights = keras.tree.flatten(inputs.get(data_dict.WEIGHTS))
    if any(w is not None and (mixed or len(w.shape) >= 3) for w in weights):
        keys.append(data_dict.WEIGHTS)
    return keys
