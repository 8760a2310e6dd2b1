"""Layers that are each sound, and would give a wrong result together.

A conflict is found when a Pipeline or a RandomChoice is made. Its message is raised when that is
called, so that a saved model which holds one still opens.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import keras

from keras_gpu_sources.keras_internals.layer_kinds import sublayers
from keras_gpu_sources.layers.compose import traits
from keras_gpu_sources.layers.core.base import ImageLayer
from keras_gpu_sources.layers.geometry.max_num_bounding_boxes import MaxNumBoundingBoxes
from keras_gpu_sources.layers.geometry.random_flip import RandomFlip
from keras_gpu_sources.layers.mixing.mosaic import Mosaic
from keras_gpu_sources.layers.targets import data_dict


def default_range_after_rescaling(layers: Sequence[keras.Layer], training: bool) -> str | None:
    rescaling: Any = None
    for inside in map(sublayers, layers):
        for layer in inside:
            assumes = isinstance(layer, ImageLayer) and layer.assumes_value_range
            if rescaling is not None and assumes and layer.changes_inputs(training):
                return (
                    f"`{type(layer).__name__}` would take the images to lie from 0 to 255, after "
                    f"`{type(rescaling).__name__}` has changed their range. Put it before that "
                    "layer, or give it the `value_range` that they have now, such as (0, 1). "
                    "Received: value_range=None"
                )
        rescaling = rescaling or next(filter(traits.rescales, inside), None)
    return None


def always_on_under_a_coin(layers: Sequence[Any]) -> str | None:
    """A sample that loses a Pipeline's coin is as at inference, so it gets these layers too."""
    for layer in layers:
        is_stack = hasattr(layer, "layers") and not isinstance(layer, ImageLayer)
        if is_stack and (conflict := always_on_under_a_coin(layer.layers)):
            return conflict
        # The batch needs one shape, so all samples are meant to get these.
        shapes = traits.fixes_size(layer) or isinstance(layer, MaxNumBoundingBoxes)
        if not (shapes or traits.may_be_random(layer)):
            return (
                f"`{type(layer).__name__}` is always on, so it would change every sample, whatever "
                "the pipeline's `p`. For a share of them, use `RandomChoice([layer], p=...)`. For "
                f"all, move it out of this pipeline. Received: layer={layer.name}"
            )
    return None


def rescaling_in_a_choice(layers: Sequence[keras.Layer]) -> str | None:
    for layer in filter(traits.rescales, (x for member in layers for x in sublayers(member))):
        return (
            f"A `RandomChoice` skips its layers at inference, so with `{type(layer).__name__}` in "
            "one, the model would be served another range than it was trained on. Put that layer "
            f"after the choice. Received: layer={layer.name}"
        )
    return None


def check_pairs_after_mosaic(layers: Sequence[keras.Layer], inputs: Any) -> None:
    """A mosaic strings four sets of keypoints together, and pairs would name only the first."""
    if not isinstance(inputs, Mapping) or inputs.get(data_dict.KEYPOINTS) is None:
        return
    rank, tiled = len(data_dict.images_of(inputs).shape) - 1, False
    points = keras.tree.flatten(inputs[data_dict.KEYPOINTS])
    shapes = [tuple(x.shape) for x in points if len(getattr(x, "shape", ())) == rank]
    for inside in map(sublayers, layers if shapes else ()):
        if tiled and any(isinstance(x, RandomFlip) and x.keypoint_pairs for x in inside):
            raise ValueError(
                "After `Mosaic`, `keypoint_pairs` would swap the points of one image out of four. "
                "Flip first, or give the keypoints an axis for objects: `keypoints[:, None]`. "
                f"Received: keypoints.shape={shapes[0]}"
            )
        tiled = tiled or any(isinstance(x, Mosaic) for x in inside)
