"""Layers in order, with neighbouring geometric ones merged into one resample."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import keras

from keras_gpu_sources.keras_internals import layer_context
from keras_gpu_sources.layers import batch as keys
from keras_gpu_sources.layers import geometric
from keras_gpu_sources.layers.base import ImageLayer, Layer, is_training, register
from keras_gpu_sources.layers.geometric import MatrixLayer
from keras_gpu_sources.ops import arguments

# Keras's layers that change values only, and do not take a dict.
_VALUE_LAYERS = (keras.layers.Rescaling, keras.layers.Normalization, keras.layers.GaussianNoise)
# Keras's layers that move or mix pixels. They pass keypoints and weights through untouched.
_MOVING_LAYERS = frozenset(
    "CenterCrop CutMix MixUp Mosaic RandAugment RandomCrop RandomElasticTransform RandomFlip "  # noqa: SIM905
    "RandomPerspective RandomRotation RandomShear RandomTranslation RandomZoom Resizing".split()
)


@register
class Pipeline(Layer):
    """Runs layers in order, and turns each run of geometric ones into one resample.

    Flips, crops, affine and perspective layers merge where their fill and interpolation agree.
    A crop ends a run. One resample is faster and sharper than several, and the fill applies once,
    so borders differ from those of the same layers in a `Sequential`.

    Args:
        layers: Any Keras layers. With a dict input, `Rescaling`, `Normalization` and
            `GaussianNoise` get the images, and every other layer gets the dict.
        name: The layer's name.
        bounding_box_format: The format for every layer in the pipeline.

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
        self.built = all(layer.built for layer in layers)

    @property
    def layers(self) -> list[keras.Layer]:
        return list(self._members)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        return self._run(inputs, is_training(self, training), None)

    def _run(self, inputs: Any, training: bool, box_format: str | None) -> Any:
        box_format = self.bounding_box_format or box_format
        for stage in self._stages():
            first = stage[0]
            if len(stage) > 1 and any(layer._acts(training) for layer in stage):
                batch = first._unpack(inputs, box_format)
                geometric.move_by_layers(stage, batch, training)
                inputs = batch.pack()
            elif _is_ours(first):
                inputs = first._run(inputs, training, box_format)
            else:
                inputs = _call(first, inputs, training)
        return inputs

    def _stages(self) -> list[list[Any]]:
        """The layers, with those that share a resample in one list."""
        stages: list[list[Any]] = []
        for layer in self._members:
            run = stages[-1] if stages else []
            mergeable = all(isinstance(x, MatrixLayer) and _is_ours(x) for x in (*run, layer))
            if run and mergeable and geometric.can_join(run, layer):
                run.append(layer)
            else:
                stages.append([layer])
        return stages

    def compute_output_spec(self, inputs: Any, training: bool | None = None) -> Any:
        for layer in self._members:
            inputs = layer.compute_output_spec(inputs) if _is_ours(layer) else _call(layer, inputs)
        return inputs

    def compute_output_shape(self, input_shape: Any) -> Any:
        specs = keras.tree.map_shape_structure(keras.KerasTensor, input_shape)
        return keras.tree.map_structure(lambda spec: spec.shape, self.compute_output_spec(specs))

    def get_config(self) -> dict[str, Any]:
        layers = [keras.saving.serialize_keras_object(layer) for layer in self._members]
        return {**super().get_config(), "layers": layers}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Pipeline":
        layers = [keras.saving.deserialize_keras_object(layer) for layer in config["layers"]]
        return super().from_config({**config, "layers": layers})


def _is_ours(layer: keras.Layer) -> bool:
    """Whether `layer` can be run without its `call`: not a subclass with a `call` of its own."""
    return layer.built and type(layer).call in (ImageLayer.call, Pipeline.call)


def _call(layer: keras.Layer, inputs: Any, training: bool | None = None) -> Any:
    takes_training = "training" in inspect.signature(layer.call).parameters
    options = {"training": training} if takes_training and training is not None else {}
    if not isinstance(inputs, Mapping):
        return layer(inputs, **options)
    if isinstance(layer, _VALUE_LAYERS):
        return keys.with_images(inputs, layer(keys.images_of(inputs), **options))
    _refuse_lost_targets(layer, inputs)
    # Keras's layers write into the dict that they are given.
    return layer(keras.tree.map_structure(lambda x: x, inputs), **options)


def _refuse_lost_targets(layer: keras.Layer, inputs: Mapping) -> None:
    for inner in layer_context.sublayers(layer):
        name = type(inner).__name__
        if name not in _MOVING_LAYERS or not layer_context.is_keras_image_layer(inner):
            continue
        weights = keras.tree.flatten(inputs.get(keys.WEIGHTS))
        mixes = name in ("CutMix", "MixUp", "Mosaic")
        loses_weights = any(w is not None and (mixes or len(w.shape) >= 3) for w in weights)
        if inputs.get(keys.KEYPOINTS) is not None or loses_weights:
            raise ValueError(
                f"`keras.layers.{name}` would change the images but not their keypoints or sample "
                f"weights. Use a layer from `kgs.layers`. Received: keys={list(inputs)}"
            )
