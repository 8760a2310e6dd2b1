"""Layers in order, with neighbouring geometric ones merged into one resample."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_gpu_sources import arguments
from keras_gpu_sources.layers import other_layers
from keras_gpu_sources.layers.base import Layer, register
from keras_gpu_sources.layers.geometry.base import GeometricLayer, can_join, move_by_layers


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

    def call_resolved(self, inputs: Any, training: bool, box_format: str | None) -> Any:
        box_format = self.bounding_box_format or box_format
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
        return inputs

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
        return inputs

    def get_config(self) -> dict[str, Any]:
        layers = [keras.saving.serialize_keras_object(layer) for layer in self._members]
        return {**super().get_config(), "layers": layers}


def _runs_directly(layer: keras.Layer) -> bool:
    """Whether `layer` can be run without its `call`: not a subclass with a `call` of its own."""
    return layer.built and type(layer).call is Layer.call
