"""What all layers share: layout, dtype, the config, and when to augment."""

import functools
import inspect
from collections.abc import Mapping
from typing import Any

import keras

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core import callers, configs
from keras_gpu_sources.layers.data_pipelines import dataset_maps
from keras_gpu_sources.layers.targets import data_dict, ragged
from keras_gpu_sources.layers.targets.bundle import Bundle, cast_images
from keras_gpu_sources.layers.targets.context import Context
from keras_gpu_sources.ops import boxes, tensors
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Size, Tensor

register = keras.saving.register_keras_serializable("keras_gpu_sources")

_UNSET = "unset_arguments"
# The methods that a subclass of one of Keras's image layers defines.
_KERAS_HOOKS = (
    "get_random_transformation",
    *(f"transform_{x}" for x in ("images", "labels", "bounding_boxes", "segmentation_masks")),
    *(f"transform_single_{x}" for x in ("image", "label", "bounding_box", "segmentation_mask")),
)


class Layer(keras.layers.Layer):
    """A layer that takes images, or a dict of images and targets."""

    follows_training = True  # whether it does something else at inference
    data_format: Any = None
    mask_fill_value: float | None = None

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
            kwargs = {**kwargs, "training": callers.is_training(self, None)}
        call = functools.partial(self._call_through_keras, args, kwargs)
        return dataset_maps.call_in_tf_data(self, call, inputs)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        training = self.follows_training and callers.is_training(self, training)
        return self.call_resolved(inputs, Context(training))

    def call_resolved(self, inputs: Any, context: Context) -> Any:
        """`call` once `training` is settled. A layer that holds this one calls it directly."""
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
    moves_pixels = False
    mixes_samples = False
    fixes_size = False  # whether its output has one size, at inference too
    assumes_value_range = False  # whether it has a `value_range` that was left out
    spatial_axes = 2  # a layer with 2 takes a volume for a clip
    # What arguments that now default to None were in the files of releases up to 0.2.0.
    saved_defaults: Mapping[str, Any] = {"fill_mode": "reflect"}

    def __init__(self, *, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.data_format = arguments.data_format(data_format)
        self._construction.follows_layout_setting = data_format is None
        if "float" not in self.compute_dtype and self.compute_dtype != "uint8":
            arguments.refuse("dtype", "a float dtype or uint8", self.compute_dtype)
        self.built = type(self).build is keras.layers.Layer.build
        hooks = [name for name in _KERAS_HOOKS if hasattr(type(self), name)]
        self.ignored_hooks = ", ".join(hooks) if type(self).call is Layer.call else ""

    def set_value_range(self, value_range: Range | None) -> None:
        self.assumes_value_range = value_range is None
        self.value_range = arguments.value_range((0, 255) if value_range is None else value_range)

    @property
    def shifts_pixels(self) -> bool:
        """Whether a picture that is left as it is no longer fits its image afterwards."""
        return self.moves_pixels

    def call_resolved(self, inputs: Any, context: Context) -> Any:
        images = data_dict.images_of(inputs, self.spatial_axes)
        self.check_image_shape(images.shape)
        if not self.changes_inputs(context.training):
            return data_dict.with_images(inputs, cast_images(images, self.compute_dtype))
        bundle = self.unpack(inputs, context.inside(self, inputs))
        self.update_bundle(bundle)
        return bundle.pack()

    def changes_inputs(self, training: bool | None) -> bool:
        return training or self.fixes_size or not self.follows_training

    def unpack(self, inputs: Any, context: Context) -> Bundle:
        if self.ignored_hooks:
            raise TypeError(
                "Keras's image layers call these methods, and those of `kgs.layers` never do. "
                "Define `transform` on a `kgs.layers.PixelLayer` or `matrix` on a "
                "`kgs.layers.GeometricLayer`, or derive from Keras's layer. "
                f"Received: class {type(self).__name__}, which defines {self.ignored_hooks}"
            )
        bundle = Bundle(inputs, self.spatial_axes, self.data_format, self.compute_dtype, context)
        if not bundle.batched:
            callers.refuse_batch_without_channels(self, data_dict.images_of(inputs).shape)
        return bundle

    def update_bundle(self, bundle: Bundle) -> None:
        """The layer's work: draw, apply what was drawn, and put back the samples that it skips."""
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

    def size_after(self, size: Size) -> Size:
        return size

    def compute_output_spec(self, inputs: Any, training: bool | None = None) -> Any:
        images = data_dict.images_of(inputs, self.spatial_axes)
        self.check_image_shape(images.shape)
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
        config = super().get_config() | configs.attributes(self) | self.extra_config()
        config = configs.of_subclass(type(self), config, self._construction)
        # A subclass's constructor need not take these, so its config has no other way to say None.
        unset = [name for name in configs.unset(self) if name not in config]
        return {**config, _UNSET: unset} if unset else config

    def extra_config(self) -> dict[str, Any]:
        """The arguments that no attribute holds as they are to be saved."""
        return {"value_range": None} if self.assumes_value_range else {}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        layer = super().from_config({k: v for k, v in config.items() if k != _UNSET})
        for name in configs.unset(layer):
            if name not in config and name not in config.get(_UNSET, ()):
                setattr(layer, name, layer.saved_defaults[name])
        return layer
