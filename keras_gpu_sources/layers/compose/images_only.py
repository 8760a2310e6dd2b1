"""The ImagesOnly layer."""

from typing import Any

import keras

from keras_gpu_sources import arguments
from keras_gpu_sources.layers.compose import adapter, traits
from keras_gpu_sources.layers.core.base import Layer, register
from keras_gpu_sources.layers.targets import data_dict
from keras_gpu_sources.layers.targets.context import Context


@register
class ImagesOnly(Layer):
    """Says that a layer of your own takes images and moves no pixel, so the targets may stay.

    Without it, a `Lambda`, a model or a class of your own gets the whole dict wherever there are
    masks, boxes, keypoints or pixel targets.

    Args:
        layer: Any Keras layer that takes one tensor of images, and keeps their size.

    Examples:
        >>> halve = kgs.layers.ImagesOnly(keras.layers.Lambda(lambda images: images / 2))
        >>> result = halve({"images": np.full((1, 1, 1), 8.0), "keypoints": np.full((1, 2), 0.5)})
        >>> float(result["images"][0, 0, 0]), float(result["keypoints"][0, 0])
        (4.0, 0.5)
    """

    def __init__(self, layer: keras.Layer, **kwargs: Any) -> None:
        if not isinstance(layer, keras.Layer):
            arguments.refuse("layer", "a Keras layer, such as a `keras.layers.Lambda`", layer)
        super().__init__(**kwargs)
        self.layer = layer
        self.follows_training = traits.may_be_random(layer)
        self.built = layer.built

    def call_resolved(self, inputs: Any, context: Context) -> Any:
        return adapter.with_images(self.layer, inputs, context)

    def compute_output_spec(self, inputs: Any, training: bool | None = None) -> Any:
        images = adapter.call(self.layer, data_dict.images_of(inputs), Context(None))
        return data_dict.with_images(inputs, images)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "layer": keras.saving.serialize_keras_object(self.layer)}
