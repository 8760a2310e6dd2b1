"""What all layers share: layout, dtype, the config, and when to augment."""

import functools
import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from keras_gpu_sources import arguments
from keras_gpu_sources.keras_internals import layer_context, layer_kinds
from keras_gpu_sources.layers import (
    batch_axis,
    configs,
    data_dict,
    dataset_maps,
    keras_hooks,
    ragged,
)
from keras_gpu_sources.layers.bundle import Bundle, cast_images
from keras_gpu_sources.ops import boxes, tensors
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Size, Tensor

register = keras.saving.register_keras_serializable("keras_gpu_sources")


class Layer(keras.layers.Layer):
    """A layer that takes images, or a dict of images and targets."""

    follows_training = True  # whether it does something else at inference

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        layer = super().__new__(cls, *args, **kwargs)
        layer._construction = configs.Construction(args, kwargs)
        return layer

    def __init__(self, *, bounding_box_format: str | None = None, **kwargs: Any) -> None:
        # Keras's autocast would round boxes and keypoints to half precision along with the images.
        super().__init__(**{**kwargs, "autocast": False})
        if bounding_box_format is not None:
            arguments.choice("bounding_box_format", bounding_box_format, boxes.FORMATS)
        self.bounding_box_format = bounding_box_format

    @native.entry_point
    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if dataset_maps.is_in_tf_data(inputs):
            return dataset_maps.without_autograph(self._call_in_tf_data)(inputs, args, kwargs)
        call = functools.partial(self._call_through_keras, args, kwargs)
        if dataset_maps.is_in_grain():
            return dataset_maps.call_in_grain(self, call, inputs)
        return call(inputs)

    def _call_through_keras(self, args: tuple, kwargs: dict, inputs: Any) -> Any:
        return super().__call__(ragged.with_dense_boxes(inputs), *args, **kwargs)

    def _call_in_tf_data(self, inputs: Any, args: tuple, kwargs: dict) -> Any:
        if "training" in inspect.signature(self.call).parameters and kwargs.get("training") is None:
            # The graph calls back on another thread, where the enclosing calls cannot be seen.
            kwargs = {**kwargs, "training": _is_training(self, None)}
        call = functools.partial(self._call_through_keras, args, kwargs)
        return dataset_maps.call_in_tf_data(self, call, inputs)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        training = self.follows_training and _is_training(self, training)
        return self.call_resolved(inputs, training, None)

    def call_resolved(self, inputs: Any, training: bool, box_format: str | None) -> Any:
        """`call` once `training` is settled. `box_format` is that of a Pipeline."""
        raise NotImplementedError

    def compute_output_shape(self, input_shape: Any) -> Any:
        specs = keras.tree.map_shape_structure(keras.KerasTensor, input_shape)
        return keras.tree.map_structure(lambda spec: spec.shape, self.compute_output_spec(specs))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "bounding_box_format": self.bounding_box_format}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        return super().from_config(configs.revived(config))


class ImageLayer(Layer):
    """A layer with one job. It keeps each constructor argument in an attribute of that name."""

    follows_training = False
    needs_rgb = False
    clips_to_value_range = False
    spatial_axes = 2  # a layer with 2 takes a volume for a clip

    def __init__(self, *, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.data_format = arguments.data_format(data_format)
        self._construction.follows_layout_setting = data_format is None
        if "float" not in self.compute_dtype and self.compute_dtype != "uint8":
            arguments.refuse("dtype", "a float dtype or uint8", self.compute_dtype)
        self.built = type(self).build is keras.layers.Layer.build
        keras_hooks.warn_if_ignored(type(self))

    def call_resolved(self, inputs: Any, training: bool, box_format: str | None) -> Any:
        images = data_dict.images_of(inputs, self.spatial_axes)
        self.check_image_shape(images.shape)
        if not self.changes_inputs(training):
            return data_dict.with_images(inputs, cast_images(images, self.compute_dtype))
        bundle = self.make_bundle(inputs, box_format)
        self.update_bundle(bundle, training)
        return bundle.pack()

    def make_bundle(self, inputs: Any, box_format: str | None) -> Bundle:
        box_format = self.bounding_box_format or box_format
        bundle = Bundle(inputs, self.spatial_axes, self.data_format, self.compute_dtype, box_format)
        if not bundle.batched:
            batch_axis.check_running(self, data_dict.images_of(inputs, self.spatial_axes).shape)
        return bundle

    def changes_inputs(self, training: bool) -> bool:
        return training or not self.follows_training

    def update_bundle(self, bundle: Bundle, training: bool) -> None:
        """The layer's work."""
        raise NotImplementedError

    def channels_in(self, shape: tuple) -> int | None:
        if self.data_format == "channels_first":
            return shape[0 if len(shape) == 3 else 1]
        return shape[-1]

    def check_image_shape(self, shape: tuple) -> None:
        """Refuse images that the layer has no meaning for."""
        if self.needs_rgb and self.channels_in(shape) != 3:
            raise ValueError(
                f"`{type(self).__name__}` needs RGB images, with 3 channels. Received: "
                f"images.shape={tuple(shape)}, data_format={self.data_format!r}"
            )

    def warn_if_clipped(self, dtype: str) -> None:
        """Judged by the images' dtype, since reading their values would make the host wait."""
        if not (self.clips_to_value_range and "int" in dtype):
            return
        # A range beyond 8 bits was chosen for the data, as (0, 4095) is for 12 bits in uint16.
        high, largest = self.value_range[1], np.iinfo(dtype).max
        if high <= 255 and high < largest:
            warnings.warn(
                f"`{self.name}` clips to value_range={tuple(self.value_range)}, but {dtype} images "
                f"can hold up to {largest}. Give the layer the images' `value_range`. If they lie "
                "within this one, cast them to uint8 or float32.",
                stacklevel=2,
            )

    def size_after(self, size: Size) -> Size:
        return size

    def compute_output_spec(self, inputs: Any, training: bool | None = None) -> Any:
        images = data_dict.images_of(inputs, self.spatial_axes)
        self.check_image_shape(images.shape)
        if len(images.shape) == self.spatial_axes + 1:
            batch_axis.check_symbolic(self, images.shape)

        size = tuple(images.shape[tensors.spatial_slice(self.data_format, self.spatial_axes)])

        def resized(x: Tensor, data_format: str, in_proportion: bool = False) -> tuple:
            shape, at = list(x.shape), tensors.spatial_slice(data_format, self.spatial_axes)
            if not in_proportion:
                shape[at] = self.size_after(tuple(shape[at]))
            elif self.size_after(size) != size:
                shape[at] = [
                    None if None in (own, before) else tensors.scaled_side(after, own / before)
                    for own, before, after in zip(
                        shape[at], size, self.size_after(size), strict=True
                    )
                ]
            return tuple(shape)

        def spec(key: str, x: Tensor) -> Tensor:
            if x is None:
                return None
            spare_axes = len(x.shape) - len(images.shape)
            if key == data_dict.IMAGES:
                return keras.KerasTensor(resized(x, self.data_format), self.compute_dtype)
            if key in (data_dict.MASKS, data_dict.PIXELS, data_dict.WEIGHTS) and spare_axes >= -1:
                layout = "channels_first" if spare_axes else self.data_format  # the size is last
                any_size = key != data_dict.MASKS and inputs.get(data_dict.PIXELS) is not None
                return keras.KerasTensor(resized(x, layout, any_size), x.dtype)
            return keras.KerasTensor(x.shape, x.dtype)

        if not isinstance(inputs, Mapping):
            return spec(data_dict.IMAGES, images)
        return {
            key: keras.tree.map_structure(lambda x, key=key: spec(key, x), value)
            for key, value in inputs.items()
        }

    def get_config(self) -> dict[str, Any]:
        return configs.of_layer(self, super().get_config(), self._construction)


def _is_training(layer: keras.Layer, training: Any) -> bool:
    """Obey a given `training`. With none, augment unless this is part of a model with weights."""
    context = layer_context.read(layer, training)
    if context.training is not None:
        return context.training
    if context.outermost is context.step.model and not context.step.trains:
        return False
    if context.outermost is layer or not layer_kinds.has_weights(context.outermost):
        return True
    if context.step.trains:
        warnings.warn(
            f"`{layer.name}` is not augmenting, because `{context.outermost.name}` was called in "
            "a training step with no `training` argument. Declare `call(self, inputs, "
            "training=None)`, and in a custom `train_step` pass `training` yourself.",
            stacklevel=2,
        )
    return False
