"""Errors for a layer in a Pipeline that would change the images and leave targets behind."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras

from keras_gpu_sources.keras_internals import image_layers, layer_kinds
from keras_gpu_sources.keras_internals.image_layers import Kind
from keras_gpu_sources.layers import data_dict
from keras_gpu_sources.layers.geometry.base import ResamplingLayer
from keras_gpu_sources.layers.geometry.random_flip import RandomFlip
from keras_gpu_sources.layers.geometry.resizing import Resizing
from keras_gpu_sources.layers.geometry.sizes import FixedSizeLayer
from keras_gpu_sources.layers.mixing.base import MixingLayer
from keras_gpu_sources.layers.mixing.cut_mix import CutMix
from keras_gpu_sources.layers.mixing.mosaic import Mosaic
from keras_gpu_sources.layers.policies.aug_mix import AugMix
from keras_gpu_sources.ops import tensors

_TRIAL_SIDE = 256  # stands in for a height or a width that is not known while tracing


def geometry_axes(layers: Sequence[keras.Layer]) -> int | None:
    """Whether `layers`, and those inside them, move pixels in 2 axes or in 3. Both is an error."""
    found = {}
    for inner in (inner for layer in layers for inner in layer_kinds.sublayers(layer)):
        kind = image_layers.kind_of(inner)
        if _moves(inner) or (kind and kind.moves):
            found[getattr(inner, "spatial_axes", 2)] = type(inner).__name__
    if len(found) > 1:
        raise ValueError(
            f"2-D and 3-D geometry cannot be mixed: `{found[2]}` takes its input for clips, and "
            f"`{found[3]}` for volumes. To move within slices only, use a 3-D layer, as in "
            "`RandomAffine3D(rotation=(0.1, 0, 0))` or `RandomFlip3D(axes=(1, 2))`. "
            f"Received: layers={[layer.name for layer in layers]}"
        )
    return next(iter(found), None)


def check_dict_layer(layer: keras.Layer, inputs: Mapping, box_format: str | None) -> None:
    """For a layer that is about to get the dict, and is or holds image layers of Keras."""
    for inner, kind in _keras_movers(layer):
        # What the outermost layer's own `call` does is seen from its result.
        lost = [] if inner is layer and "call" in kind.own else unknown_to_keras(inputs, kind)
        if lost:
            raise ValueError(
                f"{_title(inner, kind)} would change the images but not their keypoints, pixel "
                "targets or sample weights. "
                f"Use a layer from `kgs.layers`. Received: keys={list(inputs)}"
            )
        fault = _known_fault(inner, kind, inputs, inner.bounding_box_format or box_format)
        if fault and inner is layer:
            raise ValueError(fault)
        if fault:  # the layer around it may give it other entries than these
            warnings.warn(f"Inside `{layer.name}`: {fault}", stacklevel=2)


def check_dict_result(layer: keras.Layer, inputs: Mapping, result: Any, data_format: str) -> None:
    """For a layer of unknown kind that was given the dict, and returned `result`."""
    points = inputs.get(data_dict.KEYPOINTS)
    if points is None or not isinstance(result, Mapping) or data_dict.IMAGES not in result:
        return
    at = tensors.spatial_slice(data_format)
    before, after = (tuple(entries[data_dict.IMAGES].shape[at]) for entries in (inputs, result))
    if result.get(data_dict.KEYPOINTS) is points and not tensors.agree(before, after):
        warnings.warn(
            f"`{layer.name}` changed the images' size from {before} to {after}, and left the "
            "keypoints as they were. Unless they still fit, use a layer from `kgs.layers`.",
            stacklevel=2,
        )


def unknown_to_keras(inputs: Mapping, kind: Kind) -> list[str]:
    """The keys of what must follow the images, and which Keras's layers pass through."""
    follow = _following(inputs, kind.mixes)
    return [
        key for key in follow if key in (data_dict.KEYPOINTS, data_dict.PIXELS, data_dict.WEIGHTS)
    ]


def _known_fault(layer: Any, kind: Kind, inputs: Mapping, box_format: str | None) -> str | None:
    """What would go wrong with the targets that Keras's layers do take, if anything."""
    size = tuple(data_dict.images_of(inputs).shape[tensors.spatial_slice(layer.data_format)])
    follow, wrong = _following(inputs, mixed=False), []
    if data_dict.BOXES in follow and image_layers.misplaces_boxes(layer, kind, box_format, size):
        wrong += [] if "transform_bounding_boxes" in kind.own else [data_dict.BOXES]
    if data_dict.MASKS in follow and image_layers.spoils_masks(kind):
        wrong += [] if "transform_segmentation_masks" in kind.own else [data_dict.MASKS]
    if wrong:
        return (
            f"{_title(layer, kind)} would not move {wrong} as it moves these images, on Keras "
            f"{keras.__version__}. Use a layer from `kgs.layers`. Received: keys={list(inputs)}, "
            f"bounding_box_format={box_format!r}"
        )
    if _shifts_pixels(kind) and "transform_labels" not in kind.own and None not in size:
        for leaf in keras.tree.flatten(inputs.get(data_dict.LABELS)):
            shape = tuple(getattr(leaf, "shape", ()))
            if len(shape) >= 3 and size in (shape[-2:], shape[-3:-1]):
                return (
                    "These labels have the height and width of the images, but "
                    f'{_title(layer, kind)} does not move labels. Give them as "{data_dict.MASKS}" '
                    f'(in `Augmented`, `targets="{data_dict.MASKS}"`). '
                    f"Received: labels.shape={shape}"
                )
    return None


def check_unnamed_labels(layer: keras.Layer, x: Any, y: Any) -> None:
    """For a `y` that counts as labels only by default, and may be pictures of another size."""
    shapes = [tuple(getattr(leaf, "shape", ())) for leaf in keras.tree.flatten(y)]
    shapes = [shape for shape in shapes if len(shape) >= 3]
    if not shapes or not any(map(_leaves_labels_behind, layer_kinds.sublayers(layer))):
        return
    images = data_dict.images_of(x)
    rank = len(images.shape)
    if rank < 4:
        return
    at = tensors.spatial_slice(
        layer_kinds.setting([layer], "data_format"), geometry_axes([layer]) or 2
    )
    *_, height, width = own = tuple(images.shape[at])
    for shape in [shape for shape in shapes if len(shape) >= rank - 1]:
        *_, rows, columns = size = shape[at] if len(shape) == rank else shape[-len(own) :]
        if 1 in size or size == own:  # the layers themselves refuse the second
            continue
        known = all(map(tensors.is_known, (*size, height, width)))
        to_scale = known and rows * width == columns * height
        message = (
            "What is `y`? It looks like pictures, but by default it counts as labels, which stay "
            f'while the images move. If that is right, say `targets="{data_dict.LABELS}"`. To move '
            f'it, say `targets="{data_dict.PIXELS}"`. '
            f"Received: x.shape={tuple(images.shape)}, y.shape={shape}"
        )
        if to_scale and (len(shape) == rank or rows > height):
            raise ValueError(message)
        if to_scale or len(shape) == rank:
            warnings.warn(message, stacklevel=2)


def check_images_layer(layer: keras.Layer, inputs: Mapping, result: Any, data_format: str) -> None:
    """For a layer that was given the images alone, and returned `result`."""
    for inner in layer_kinds.sublayers(layer):
        kind = image_layers.kind_of(inner)
        mixes = isinstance(inner, MixingLayer) or (kind is not None and kind.mixes)
        moves = _moves(inner) or (kind and kind.moves)
        if (mixes or moves) and (follow := _following(inputs, mixes)):
            raise ValueError(
                f"`{layer.name}` takes the images alone, so its `{type(inner).__name__}` would "
                f"leave {follow} behind. Put its layers straight into the `kgs.layers.Pipeline`. "
                f"Received: keys={list(inputs)}"
            )
    if follow := _following(inputs, mixed=False):
        images = data_dict.images_of(inputs)
        at = tensors.spatial_slice(data_format, data_dict.axes_in(images))
        if not all(map(tensors.is_known, images.shape[at])):
            shape = list(images.shape)
            shape[at] = [side if tensors.is_known(side) else _TRIAL_SIDE for side in shape[at]]
            images = keras.KerasTensor(shape, tensors.dtype_of(images))
            result = layer.compute_output_spec(images)
        if not tensors.agree(images.shape[at], result.shape[at]):
            raise ValueError(
                f"`{layer.name}` takes the images alone and changes their size, so {follow} would "
                "no longer fit them. Use a layer that moves targets, such as `RandomCrop`, or put "
                f"this one in the model. Received: images of shape {tuple(images.shape)}, which "
                f"became {tuple(result.shape)}"
            )


def check_shares_follow(layer: keras.Layer) -> None:
    """For a layer that is not ours, in a Pipeline with `min_visibility` and boxes."""
    for inner in layer_kinds.sublayers(layer):
        kind = image_layers.kind_of(inner)
        ours = _moves(inner) or isinstance(inner, MixingLayer)
        if not image_layers.keeps_all_in_view(inner, kind) if kind else ours:
            raise ValueError(
                f"`min_visibility` cannot see how much of a box `{type(inner).__name__}` hides. "
                "Use layers from `kgs.layers`, and put them straight into the pipeline. "
                f"Received: layer={layer.name}"
            )


def check_pairs_after_mosaic(layers: Sequence[keras.Layer], inputs: Any) -> None:
    """A mosaic strings four sets of keypoints together, and pairs would name only the first."""
    if not isinstance(inputs, Mapping) or inputs.get(data_dict.KEYPOINTS) is None:
        return
    rank, tiled = len(data_dict.images_of(inputs).shape) - 1, False
    points = keras.tree.flatten(inputs[data_dict.KEYPOINTS])
    shapes = [tuple(x.shape) for x in points if len(getattr(x, "shape", ())) == rank]
    for inside in map(layer_kinds.sublayers, layers if shapes else ()):
        if tiled and any(isinstance(x, RandomFlip) and x.keypoint_pairs for x in inside):
            raise ValueError(
                "After `Mosaic`, `keypoint_pairs` would swap the points of one image out of four. "
                "Flip first, or give the keypoints an axis for objects: `keypoints[:, None]`. "
                f"Received: keypoints.shape={shapes[0]}"
            )
        tiled = tiled or any(isinstance(x, Mosaic) for x in inside)


def _keras_movers(layer: keras.Layer) -> Iterator[tuple[Any, Kind]]:
    for inner in layer_kinds.sublayers(layer):
        kind = image_layers.kind_of(inner)
        if kind is not None and kind.moves:
            yield inner, kind


def _shifts_pixels(kind: Kind) -> bool:
    """A picture given as a label still fits its image after a resize, or after both are mixed."""
    return kind.moves and kind.name not in ("Resizing", "MixUp")


def _leaves_labels_behind(layer: keras.Layer) -> bool:
    if kind := image_layers.kind_of(layer):
        return _shifts_pixels(kind) and "transform_labels" not in kind.own
    if isinstance(layer, Resizing):
        return not layer.only_stretches
    return _moves(layer) or isinstance(layer, CutMix | Mosaic)


def _moves(layer: keras.Layer) -> bool:
    if isinstance(layer, AugMix):
        return layer.geometric
    return isinstance(layer, ResamplingLayer | FixedSizeLayer)


def _title(layer: keras.Layer, kind: Kind) -> str:
    name, stock = type(layer).__name__, f"`keras.layers.{kind.name}`"
    return stock if name == kind.name else f"`{name}`, a {stock},"


def _following(inputs: Mapping, mixed: bool) -> list[str]:
    """The keys of what must follow when the images are moved, or `mixed`."""
    keys = [key for key in data_dict.TARGETS if inputs.get(key) is not None]
    keys = [key for key in keys if mixed or key != data_dict.LABELS]
    weights = keras.tree.flatten(inputs.get(data_dict.WEIGHTS))
    if any(w is not None and (mixed or len(w.shape) >= 3) for w in weights):
        keys.append(data_dict.WEIGHTS)
    return keys
