"""What all layers share: layout, dtype, the config, the seed, and when to augment."""

import inspect
import sys
import warnings
import zlib
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gpu_sources.backends.images import native
from keras_gpu_sources.keras_internals import layer_context
from keras_gpu_sources.layers import batch as keys
from keras_gpu_sources.layers.batch import Batch
from keras_gpu_sources.ops import arguments, boxes, tensors
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.tensors import Scalar, Tensor

_SEED_STATE = "seed_state"

register = keras.saving.register_keras_serializable("keras_gpu_sources")


def is_training(layer: keras.Layer, training: Any) -> bool:
    """Obey a given `training`. With none, augment unless this is part of a model with weights."""
    context = layer_context.read(layer, training)
    if context.training is not None:
        return context.training
    if context.outermost is layer or not layer_context.has_weights(context.outermost):
        return True
    if context.in_train_step:
        warnings.warn(
            f"`{layer.name}` is not augmenting, because `{context.outermost.name}` was called in "
            "a training step with no `training` argument. Declare `call(self, inputs, "
            "training=None)`, and in a custom `train_step` pass `training` yourself.",
            stacklevel=2,
        )
    return False


class Layer(keras.layers.Layer):
    """A layer that takes images, or a dict of images and targets."""

    def __init__(self, *, bounding_box_format: str | None = None, **kwargs: Any) -> None:
        # Keras's autocast would round boxes and keypoints to half precision along with the images.
        super().__init__(**{**kwargs, "autocast": False})
        if bounding_box_format is not None:
            arguments.choice("bounding_box_format", bounding_box_format, boxes.FORMATS)
        self.bounding_box_format = bounding_box_format

    @native.entry_point
    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if keras.config.backend() != "tensorflow" and _is_in_tf_data(inputs):
            raise TypeError(
                f"`{type(self).__name__}` computes with {keras.config.backend()}, so it cannot run "
                "in `tf.data`'s `map`, which needs TensorFlow operations. Put it in the model, or "
                "in `kgs.Augmented` to move targets too, or set KERAS_BACKEND=tensorflow."
            )
        return super().__call__(inputs, *args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "bounding_box_format": self.bounding_box_format}


class ImageLayer(Layer):
    """A layer with one job. It keeps each constructor argument in an attribute of that name."""

    def __init__(self, *, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.data_format = arguments.data_format(data_format)
        if "float" not in self.compute_dtype and self.compute_dtype != "uint8":
            arguments.refuse("dtype", "a float dtype or uint8", self.compute_dtype)
        self.built = type(self).build is keras.layers.Layer.build

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        return self._run(inputs, self._is_random and is_training(self, training), None)

    @property
    def _is_random(self) -> bool:
        return False

    def _run(self, inputs: Any, training: bool, box_format: str | None) -> Any:
        """`call` once `training` is settled. `box_format` is that of a Pipeline."""
        images = keys.images_of(inputs)
        self._check_images(images.shape)
        if not self._acts(training):
            return keys.with_images(inputs, keys.cast_images(images, self.compute_dtype))
        batch = self._unpack(inputs, box_format)
        self._transform(batch, training)
        return batch.pack()

    def _unpack(self, inputs: Any, box_format: str | None) -> Batch:
        box_format = self.bounding_box_format or box_format
        return Batch(inputs, self.data_format, self.compute_dtype, box_format)

    def _acts(self, training: bool) -> bool:
        return training or not self._is_random

    def _transform(self, batch: Batch, training: bool) -> None:
        raise NotImplementedError

    def _check_images(self, shape: tuple) -> None:
        """Refuse images that the layer has no meaning for."""

    def _require_rgb(self, shape: tuple) -> None:
        if shape[-3 if self.data_format == "channels_first" else -1] != 3:
            raise ValueError(
                f"`{type(self).__name__}` needs RGB images, with 3 channels. Received: "
                f"images.shape={tuple(shape)}, data_format={self.data_format!r}"
            )

    def _output_size(self, height: Scalar, width: Scalar) -> tuple[Scalar, Scalar]:
        return height, width

    def _output_shape(self, shape: tuple, has_channels: bool = True) -> tuple:
        end = len(shape) - (has_channels and self.data_format == "channels_last")
        return (*shape[: end - 2], *self._output_size(*shape[end - 2 : end]), *shape[end:])

    def compute_output_shape(self, input_shape: Any) -> Any:
        specs = keras.tree.map_shape_structure(keras.KerasTensor, input_shape)
        return keras.tree.map_structure(lambda spec: spec.shape, self.compute_output_spec(specs))

    def compute_output_spec(self, inputs: Any, training: bool | None = None) -> Any:
        images = keys.images_of(inputs)
        self._check_images(images.shape)

        def spec(key: str, x: Tensor) -> Tensor:
            if x is None:
                return None
            spare_axes = len(x.shape) - len(images.shape)
            if key == keys.IMAGES:
                return keras.KerasTensor(self._output_shape(x.shape), self.compute_dtype)
            if key in (keys.MASKS, keys.WEIGHTS) and spare_axes >= -1:
                return keras.KerasTensor(self._output_shape(x.shape, spare_axes == 0), x.dtype)
            return keras.KerasTensor(x.shape, x.dtype)

        if not isinstance(inputs, Mapping):
            return spec(keys.IMAGES, images)
        return {
            key: keras.tree.map_structure(lambda x, key=key: spec(key, x), value)
            for key, value in inputs.items()
        }

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        ours = [
            cls for cls in type(self).__mro__ if cls.__module__.startswith("keras_gpu_sources.")
        ]
        for cls in ours:
            for name in inspect.signature(cls).parameters.keys() - {"kwargs"}:
                value = getattr(self, name)
                config[name] = tuple(value) if isinstance(value, tuple) else value
        return dict(sorted(config.items()))


class RandomLayer(ImageLayer):
    """A parameter draw for each sample, followed by a pure function."""

    def __init__(self, *, seed: int | None = None, p: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.p = arguments.number("p", p, 0.0, 1.0)
        self.seed = None if seed is None else arguments.integer("seed", seed)
        # Some backends keep the state in int32.
        self.generator = keras.random.SeedGenerator(
            None if self.seed is None else self.seed % 2**31
        )

    @property
    def _is_random(self) -> bool:
        return True

    @property
    def _chance(self) -> float:
        """The chance that a sample is changed."""
        return self.p

    def _draw(self, count: Scalar) -> tuple[Draws, Tensor | None]:
        """This call's random numbers, and which samples to change: None for all of them."""
        # `SeedGenerator.next` would upload its increment at each call on torch.
        state = self.generator.state.value * 1
        self.generator.state.assign(state + native.cast(native.indices(2), state.dtype))
        draws = Draws(state, zlib.crc32(type(self).__name__.encode()), count)
        changed = draws.chance(self._chance)  # drawn even so, so that `p` moves no other draw
        return draws, None if self._chance == 1 else changed

    # Keras leaves seed state out of its files, so a resumed run would repeat its augmentations.
    # The key is optional, so that files written with Keras's layers load too.

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        store[_SEED_STATE] = ops.convert_to_numpy(self.generator.state).astype("int64")

    def load_own_variables(self, store: Any) -> None:
        saved = {key: store[key] for key in store.keys()}  # noqa: SIM118 (not a dict)
        if _SEED_STATE in saved:
            state = self.generator.state
            state.assign(np.array(saved.pop(_SEED_STATE)).astype(state.dtype))
        super().load_own_variables(saved)


class PixelLayer(RandomLayer):
    """A random layer that moves nothing, and so leaves the targets as they are."""

    def _adjust(self, images: Tensor, draws: Draws) -> Tensor:
        raise NotImplementedError

    def _transform(self, batch: Batch, training: bool) -> None:
        draws, changed = self._draw(batch.count)
        adjusted = self._adjust(batch.images, draws)
        batch.images = (
            adjusted if changed is None else tensors.select(changed, adjusted, batch.images)
        )


def mean_chance(factor: arguments.Range) -> float:
    """Keras draws a chance from `factor` and then tosses a coin, which is one toss at the mean."""
    return (factor[0] + factor[1]) / 2


def _is_in_tf_data(inputs: Any) -> bool:
    tf = sys.modules.get("tensorflow")
    return tf is not None and any(map(tf.is_symbolic_tensor, keras.tree.flatten(inputs)))
