"""Between Keras's `(x, y, sample_weight)` and the dict that the layers take."""

from collections.abc import Callable, Mapping
from typing import Any

import keras

from keras_gpu_sources import arguments
from keras_gpu_sources.layers import data_dict
from keras_gpu_sources.layers.pipeline import Pipeline


def as_pipeline(augment: Any) -> Pipeline:
    if isinstance(augment, Pipeline):
        return augment
    layers = augment if isinstance(augment, list | tuple) else [augment]
    if not all(isinstance(layer, keras.Layer) for layer in layers):
        arguments.refuse("augment", "a Keras layer, or a list of them", augment)
    return Pipeline(layers)


class Targets:
    """What each part of `y` is. `spec` is a kind's name, or a structure of them like `y`'s."""

    def __init__(self, spec: Any) -> None:
        kinds = keras.tree.flatten(spec)
        if not kinds or not all(
            isinstance(kind, str) and kind in data_dict.TARGETS for kind in kinds
        ):
            arguments.refuse("targets", f"one of {data_dict.TARGETS}, or a structure of them", spec)
        self.spec = spec

    def augment(self, layer: keras.Layer, x: Any, y: Any, weights: Any, training: bool) -> tuple:
        """Run `layer` on all three together, and return them in the structures they came in."""
        if y is None and weights is None:
            return layer(x, training=training), None, None
        parts: dict[str, list] = {}

        def collect(kind: str, part: Any) -> None:
            parts.setdefault(kind, []).append(part)

        x_keys = [key for key in x if key in data_dict.TARGETS] if isinstance(x, Mapping) else []
        for key in x_keys:
            collect(key, x[key])
        if y is not None:
            _map_parts(collect, self.spec, y)
        if weights is not None:
            collect(data_dict.WEIGHTS, weights)

        # One part of a kind goes in bare, which is the form that Keras's own layers know.
        entries = {kind: found[0] if len(found) == 1 else found for kind, found in parts.items()}
        result = layer({data_dict.IMAGES: data_dict.images_of(x), **entries}, training=training)
        moved = {
            kind: iter([result[kind]] if len(found) == 1 else result[kind])
            for kind, found in parts.items()
        }

        x = data_dict.with_images(x, result[data_dict.IMAGES])
        for key in x_keys:
            x[key] = next(moved[key])
        if y is not None:
            y = _map_parts(lambda kind, _: next(moved[kind]), self.spec, y)
        return x, y, None if weights is None else next(moved[data_dict.WEIGHTS])

    def as_dict(self, x: Any, y: Any) -> dict[str, Any]:
        """The images, with the first part of each kind."""
        entries = dict(x) if isinstance(x, Mapping) else {data_dict.IMAGES: x}
        if y is not None:
            _map_parts(entries.setdefault, self.spec, y)
        return entries


def _map_parts(function: Callable[[str, Any], Any], spec: Any, y: Any) -> Any:
    if isinstance(spec, str):
        if spec == data_dict.LABELS and isinstance(y, Mapping):
            _refuse_named_targets(y)
        return function(spec, y)
    if isinstance(spec, Mapping) and isinstance(y, Mapping) and set(spec) == set(y):
        return {key: _map_parts(function, spec[key], y[key]) for key in y}
    if isinstance(spec, list | tuple) and isinstance(y, list | tuple) and len(spec) == len(y):
        parts = [_map_parts(function, kind, part) for kind, part in zip(spec, y, strict=True)]
        return parts if isinstance(y, list) else tuple(parts)
    shapes = keras.tree.map_structure(lambda leaf: str(getattr(leaf, "shape", leaf)), y)
    raise ValueError(
        f"`targets` must have the structure of `y`. Received: targets={spec}, y={shapes}"
    )


def _refuse_named_targets(y: Mapping) -> None:
    for key in y:
        if key in ("boxes", data_dict.BOXES, data_dict.MASKS, data_dict.KEYPOINTS):
            raise ValueError(
                f'`y` holds "{key}", which would not move as "labels". Say what `y` is with '
                f'`targets`, such as `targets="{data_dict.BOXES}"`. Received: keys={list(y)}'
            )
