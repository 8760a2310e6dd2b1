"""Layers in order, with neighbouring geometric ones merged into one resample."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import keras

from keras_gpu_sources import arguments
from keras_gpu_sources.layers import configs, data_dict, other_layers
from keras_gpu_sources.layers.base import Layer, register
from keras_gpu_sources.layers.bundle import cast_images
from keras_gpu_sources.layers.geometry.base import GeometricLayer, can_join, move_by_layers
from keras_gpu_sources.layers.random_layer import RandomLayer
from keras_gpu_sources.ops import tensors

# Every config holds a dtype, so this key tells one that the user gave from Keras's default.
_CASTS = "casts_images"


@register
class Pipeline(Layer):
    """Runs layers in order, and turns each run of geometric ones into one resample.

    Flips, crops, affine and perspective layers merge where their fill and interpolation agree.
    A crop ends a run. One resample is faster and sharper than several, and the fill applies once,
    so borders differ from those of the same layers in a `Sequential`.

    Args:
        layers: Any Keras layers. With a dict input, one that does not take a dict gets the images
            alone, and must keep their size if there are masks, boxes or keypoints.
        name: The layer's name.
        bounding_box_format: The format for every layer in the pipeline.
        dtype: If given, the images come out in its compute dtype. The layers keep their own.

    Example:
        >>> augment = kgs.layers.Pipeline(
        ...     [kgs.layers.RandomRotation(0.1), kgs.layers.RandomCrop(6, 6)]
        ... )
        >>> tuple(augment(np.zeros((2, 8, 8, 3))).shape)
        (2, 6, 6, 3)
    """

    def __init__(
        self,
        layers: Sequence[keras.Layer],
        name: str | None = None,
        *,
        bounding_box_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        casts = kwargs.pop(_CASTS, kwargs.get("dtype") is not None)
        super().__init__(name=name, bounding_box_format=bounding_box_format, **kwargs)
        if not isinstance(layers, list | tuple) or not all(
            isinstance(x, keras.Layer) for x in layers
        ):
            arguments.refuse("layers", "a list of Keras layers", layers)
        formats = {getattr(x, "bounding_box_format", None) for x in (self, *layers)} - {None}
        if len(formats) > 1:
            arguments.refuse(
                "bounding_box_format", "the same in all layers", sorted(map(str, formats))
            )
        self.bounding_box_format = next(iter(formats), None)
        self._members = list(layers)
        self._casts = casts
        self.built = all(layer.built for layer in layers)

    @property
    def layers(self) -> list[keras.Layer]:
        return list(self._members)

    def call_resolved(self, inputs: Any, training: bool, box_format: str | None) -> Any:
        box_format = self.bounding_box_format or box_format
        if training:
            self._warn_if_clipped(inputs)
        for stage in self._stages():
            first = stage[0]
            if len(stage) > 1 and any(layer.changes_inputs(training) for layer in stage):
                bundle = first.make_bundle(inputs, box_format)
                move_by_layers(stage, bundle, training)
                inputs = bundle.pack()
            elif _runs_directly(first):
                inputs = first.call_resolved(inputs, training, box_format)
            else:
                inputs = other_layers.call(first, inputs, training, box_format, self._members)
        return self._cast(inputs) if self._casts else inputs

    def _warn_if_clipped(self, inputs: Any) -> None:
        """The first layer makes the images floats, so the later ones cannot tell what they were."""
        images = inputs.get(data_dict.IMAGES) if isinstance(inputs, Mapping) else inputs
        if not keras.ops.is_tensor(images) or tensors.is_float(images):
            return
        # A layer of another kind may rescale them.
        for layer in list(itertools.takewhile(_runs_directly, self._members))[1:]:
            if isinstance(layer, RandomLayer):
                layer.warn_if_clipped(tensors.dtype_of(images))

    def _cast(self, outputs: Any) -> Any:
        images = outputs[data_dict.IMAGES] if isinstance(outputs, Mapping) else outputs
        if keras.backend.is_keras_tensor(images):
            images = keras.KerasTensor(images.shape, self.compute_dtype)
        else:
            images = cast_images(images, self.compute_dtype)
        return data_dict.with_images(outputs, images)

    def _stages(self) -> list[list[Any]]:
        """The layers, with those that share a resample in one list."""
        stages: list[list[Any]] = []
        for layer in self._members:
            run = stages[-1] if stages else []
            mergeable = all(
                isinstance(x, GeometricLayer) and _runs_directly(x) for x in (*run, layer)
            )
            if run and mergeable and can_join(run, layer):
                run.append(layer)
            else:
                stages.append([layer])
        return stages

    def compute_output_spec(self, inputs: Any, training: bool | None = None) -> Any:
        box_format = self.bounding_box_format
        for layer in self._members:
            if _runs_directly(layer):
                inputs = layer.compute_output_spec(inputs)
            else:
                inputs = other_layers.call(layer, inputs, None, box_format, self._members)
        return self._cast(inputs) if self._casts else inputs

    def get_config(self) -> dict[str, Any]:
        layers = [keras.saving.serialize_keras_object(layer) for layer in self._members]
        config = {**super().get_config(), "layers": layers}
        config = configs.of_subclass(type(self), config, self._construction)
        return {**config, _CASTS: True} if self._casts else config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        pipeline = super().from_config({k: v for k, v in config.items() if k != _CASTS})
        pipeline._casts = config.get(_CASTS, False)  # noqa: SLF001 (a subclass may not take it)
        return pipeline


def _runs_directly(layer: keras.Layer) -> bool:
    """Whether `layer` can be run without its `call`: not a subclass with a `call` of its own."""
    return layer.built and type(layer).call is Layer.call
