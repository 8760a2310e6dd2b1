"""What a layer does to pixels, whether it is one of ours or one of Keras's image layers."""

import inspect
from collections.abc import Sequence
from typing import Any

import keras

from keras_gpu_sources.keras_internals import image_layers, layer_kinds
from keras_gpu_sources.layers.core.base import ImageLayer, Layer


def moves(layer: keras.Layer) -> bool:
    kind = image_layers.kind_of(layer)
    return kind.moves if kind else isinstance(layer, ImageLayer) and layer.moves_pixels


def mixes(layer: keras.Layer) -> bool:
    kind = image_layers.kind_of(layer)
    return kind.mixes if kind else isinstance(layer, ImageLayer) and layer.mixes_samples


def leaves_pictures_behind(layer: keras.Layer) -> bool:
    """A picture given as a label still fits its image after a stretch, or once both are blended."""
    if kind := image_layers.kind_of(layer):
        shifts = kind.moves and kind.name not in ("Resizing", "MixUp")
        return shifts and "transform_labels" not in kind.own
    return isinstance(layer, ImageLayer) and layer.shifts_pixels


def fixes_size(layer: keras.Layer) -> bool:
    return layer.fixes_size if isinstance(layer, ImageLayer) else image_layers.fixes_size(layer)


def rescales(layer: keras.Layer) -> bool:
    return isinstance(layer, keras.layers.Rescaling | keras.layers.Normalization)


def may_be_random(layer: Any) -> bool:
    if type(layer).call is Layer.call:
        return layer.follows_training
    return "training" in inspect.signature(layer.call).parameters


def geometry_axes(layers: Sequence[keras.Layer]) -> int | None:
    """Whether `layers`, and those inside them, move pixels in 2 axes or in 3. Both is an error."""
    movers = [inner for layer in layers for inner in layer_kinds.sublayers(layer) if moves(inner)]
    found = {getattr(inner, "spatial_axes", 2): type(inner).__name__ for inner in movers}
    if len(found) > 1:
        raise ValueError(
            f"2-D and 3-D geometry cannot be mixed: `{found[2]}` takes its input for clips, and "
            f"`{found[3]}` for volumes. To move within slices only, use a 3-D layer, as in "
            "`RandomAffine3D(rotation=(0.1, 0, 0))` or `RandomFlip3D(axes=(1, 2))`. "
            f"Received: layers={[layer.name for layer in layers]}"
        )
    return next(iter(found), None)
