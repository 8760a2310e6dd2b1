"""Between Keras's `(x, y, sample_weight)` and the dict that the layers take."""

from collections.abc import Callable, Mapping
from typing import Any

import keras

from keras_gpu_sources import arguments
from keras_gpu_sources.keras_internals import layer_kinds
from keras_gpu_sources.layers.compose import traits
from keras_gpu_sources.layers.compose.pipeline import Pipeline
from keras_gpu_sources.layers.targets import data_dict
from keras_gpu_sources.ops import tensors


def as_pipeline(augment: Any, **settings: Any) -> Pipeline:
    """`settings` are keywords of `Pipeline`. One that lacks any of them is put into another."""
    settings = {name: value for name, value in settings.items() if value is not None}
    if isinstance(augment, Pipeline) and all(getattr(augment, k) == v for k, v in settings.items()):
        return augment
    layers = augment if isinstance(augment, list | tuple) else [augment]
    if not all(isinstance(layer, keras.Layer) for layer in layers):
        arguments.refuse("augment", "a Keras layer, or a list of them", augment)
    return Pipeline(layers, **settings)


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


def refuse_unnamed_pictures(layer: keras.Layer, x: Any, y: Any) -> None:
    """Other entries of `x`, and a `y` that is labels only by default, stay while images move."""
    known = (data_dict.IMAGES, data_dict.PASSTHROUGH, *data_dict.TARGETS)
    others = {key: x[key] for key in x if key not in known} if isinstance(x, Mapping) else {}
    leaves = keras.tree.flatten_with_path({"x": others, "y": y})
    shapes = [(path, tuple(getattr(leaf, "shape", ()))) for path, leaf in leaves]
    shapes = [(path, shape) for path, shape in shapes if len(shape) >= 3]
    if not shapes or not any(map(traits.leaves_pictures_behind, layer_kinds.sublayers(layer))):
        return
    images = tuple(data_dict.images_of(x).shape)
    layout = layer_kinds.setting([layer], "data_format")
    at = tensors.spatial_slice(layout, traits.geometry_axes([layer]) or 2)
    for path, shape in shapes:
        if len(images) < 4 or not _looks_like_pictures(shape, images, at):
            continue
        if path[0] == "y":
            raise ValueError(
                "What is `y`? It looks like pictures, but by default it counts as labels, which "
                f'stay while the images move. To move it, say `targets="{data_dict.MASKS}"` or '
                f'`"{data_dict.PIXELS}"`. To leave it, say `targets="{data_dict.LABELS}"`. '
                f"Received: x.shape={images}, y.shape={shape}"
            )
        raise ValueError(
            f'"{path[1]}" looks like pictures, and would stay while the images move. To move it, '
            f'name it "{data_dict.PIXELS}" or "{data_dict.MASKS}". To leave it as it is, name it '
            f'"{data_dict.PASSTHROUGH}". Received: images.shape={images}, {path[1]}.shape={shape}'
        )


def _looks_like_pictures(shape: tuple, images: tuple, at: slice) -> bool:
    """With the images' rank, or to scale with them and with no channel axis."""
    if len(shape) < len(images) - 1:
        return False
    *_, height, width = images[at]
    *_, rows, columns = size = shape[at] if len(shape) == len(images) else shape[-len(images[at]) :]
    known = all(map(tensors.is_known, (rows, columns, height, width)))
    to_scale = known and rows * width == columns * height
    return 1 not in size and (to_scale or len(shape) == len(images))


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
