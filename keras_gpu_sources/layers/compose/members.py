"""What Pipeline and RandomChoice share: holding other layers, and calling them."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_gpu_sources import arguments
from keras_gpu_sources.keras_internals import layer_kinds
from keras_gpu_sources.layers.color.base import ColorLayer
from keras_gpu_sources.layers.compose import adapter
from keras_gpu_sources.layers.core.base import Layer
from keras_gpu_sources.layers.core.random_layer import RandomLayer
from keras_gpu_sources.layers.geometry.moves import Sampling
from keras_gpu_sources.layers.targets.context import Context


def checked(layers: Any) -> list[Any]:
    if not isinstance(layers, list | tuple) or not all(isinstance(x, keras.Layer) for x in layers):
        arguments.refuse("layers", "a list of Keras layers", layers)
    return list(layers)


def common_format(layers: Sequence[Any]) -> str | None:
    formats = {getattr(x, "bounding_box_format", None) for x in layers} - {None}
    if len(formats) > 1:
        arguments.refuse("bounding_box_format", "the same in all layers", sorted(map(str, formats)))
    return next(iter(formats), None)


def set_seeds_apart(holder: keras.Layer) -> None:
    """Make layers of one class and one seed independent. The first keeps its draws."""
    taken: set[tuple[int, int]] = set()
    for layer in layer_kinds.sublayers(holder):
        if isinstance(layer, RandomLayer):
            layer.set_apart(taken)


def runs_directly(layer: keras.Layer) -> bool:
    """Whether `layer` can be run without its `call`: not a subclass with a `call` of its own."""
    return layer.built and type(layer).call is Layer.call


def sampling_of(layer: Any, context: Context) -> Sampling | None:
    """How `layer` resamples, if all that it does is one move that others can share."""
    shares = hasattr(layer, "plan_resample") and runs_directly(layer) and not layer.ignored_hooks
    return layer.plan_resample(context) if shares else None


def first_run(layers: Sequence[Any], context: Context) -> tuple[int, Sampling | None]:
    """How many of the first layers share one resample, and which. One, if the first has none."""
    count, sampling = 1, sampling_of(layers[0], context)
    while sampling and count < len(layers):
        later = sampling_of(layers[count], context)
        if not (joined := later and sampling.then(later)):
            break
        count, sampling = count + 1, joined
    return count, sampling


def first_color_run(layers: Sequence[Any], context: Context) -> int:
    """How many of the first layers can adjust the images in one pass. Perhaps none."""

    def joins(layer: Any) -> bool:
        if not (isinstance(layer, ColorLayer) and layer.only_adjusts and runs_directly(layer)):
            return False
        # In a narrower dtype each layer rounds its result.
        is_alike = layer.data_format == layers[0].data_format and layer.compute_dtype == "float32"
        return is_alike and not layer.ignored_hooks

    count = 0
    while context.training and count < len(layers) and joins(layers[count]):
        count += 1
    return count


def call(layer: Any, inputs: Any, context: Context) -> Any:
    if runs_directly(layer):
        return layer.call_resolved(inputs, context)
    return adapter.call(layer, inputs, context)


def output_spec(layer: Any, inputs: Any, holder: Any) -> Any:
    if runs_directly(layer):
        return layer.compute_output_spec(inputs)
    return adapter.call(layer, inputs, Context(None).inside(holder, inputs))
