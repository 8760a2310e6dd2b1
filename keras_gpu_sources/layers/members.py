"""What Pipeline and RandomChoice share: holding other layers, and calling them."""

import inspect
from collections.abc import Sequence
from typing import Any

import keras

from keras_gpu_sources import arguments
from keras_gpu_sources.layers import lost_targets, other_layers, visibility
from keras_gpu_sources.layers.base import Layer


def checked(layers: Any) -> list[Any]:
    if not isinstance(layers, list | tuple) or not all(isinstance(x, keras.Layer) for x in layers):
        arguments.refuse("layers", "a list of Keras layers", layers)
    return list(layers)


def common_format(layers: Sequence[Any]) -> str | None:
    formats = {getattr(x, "bounding_box_format", None) for x in layers} - {None}
    if len(formats) > 1:
        arguments.refuse("bounding_box_format", "the same in all layers", sorted(map(str, formats)))
    return next(iter(formats), None)


def runs_directly(layer: keras.Layer) -> bool:
    """Whether `layer` can be run without its `call`: not a subclass with a `call` of its own."""
    return layer.built and type(layer).call is Layer.call


def is_mover(layer: keras.Layer) -> bool:
    """Whether all that `layer` does is one move by a matrix, which can share a resample."""
    return runs_directly(layer) and hasattr(layer, "draw_move") and bool(layer.movers())


def may_be_random(layer: keras.Layer) -> bool:
    if runs_directly(layer):
        return layer.follows_training
    return "training" in inspect.signature(layer.call).parameters


def call(
    layer: Any, inputs: Any, training: bool, box_format: str | None, neighbors: Sequence[Any]
) -> Any:
    if runs_directly(layer):
        return layer.call_resolved(inputs, training, box_format)
    rest, shares = (inputs, []) if isinstance(layer, Layer) else visibility.split(inputs)
    if not shares:
        return other_layers.call(layer, inputs, training, box_format, neighbors)
    lost_targets.check_shares_follow(layer)
    result = other_layers.call(layer, rest, training, box_format, neighbors)
    return visibility.rejoin(layer, result, shares)


def output_spec(layer: Any, inputs: Any, box_format: str | None, neighbors: Sequence[Any]) -> Any:
    if runs_directly(layer):
        return layer.compute_output_spec(inputs)
    return other_layers.call(layer, inputs, None, box_format, neighbors)
