"""What Keras does not tell about a layer: what it holds, and what kind it is."""

from collections.abc import Iterable
from typing import Any

import keras


def sublayers(layer: Any) -> list[Any]:
    """`layer` and every layer inside it, once each, in the order in which they are written."""
    found, waiting = {}, [layer]
    while waiting:
        inner = waiting.pop()
        if id(inner) not in found:
            found[id(inner)] = inner
            waiting += list(inner._layers)[::-1]
    return list(found.values())


def has_weights(layer: Any) -> bool:
    """Whether `layer` has weights, or will make some. A `Normalization`'s do not count."""
    inside, normalization = sublayers(layer), keras.layers.Normalization
    statistics = {id(w) for x in inside if isinstance(x, normalization) for w in x.weights}
    return any(id(weight) not in statistics for weight in layer.weights) or any(
        not inner.built
        and not isinstance(inner, keras.Sequential | normalization)
        and type(inner).build is not keras.Layer.build
        and ".image_preprocessing." not in type(inner).__module__
        for inner in inside[1:]
    )


def is_keras_tensor_layer(layer: Any) -> bool:
    """Whether the `call` of `layer` is one of Keras's that computes on a tensor by itself."""
    stock = type(layer).call.__module__.startswith("keras.src.layers.")
    return stock and not isinstance(layer, keras.layers.Lambda | keras.layers.Pipeline)


def seed_states(layer: Any) -> list[keras.Variable]:
    """The states of all seed generators in `layer`."""
    return [variable for variable in layer.variables if "seed_generator" in variable.path]


def setting(layers: Iterable[Any], name: str) -> Any:
    """The first value of an attribute among `layers` and those inside them, or None."""
    found = (getattr(inner, name, None) for layer in layers for inner in sublayers(layer))
    return next(filter(None, found), None)
