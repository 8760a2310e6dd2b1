"""The dict of images and targets that a layer takes in place of bare images."""

from collections.abc import Callable, Mapping
from typing import Any

import keras

from keras_gpu_sources.ops.tensors import Tensor

IMAGES = "images"
LABELS = "labels"
MASKS = "segmentation_masks"
BOXES = "bounding_boxes"
KEYPOINTS = "keypoints"
PIXELS = "pixel_targets"
WEIGHTS = "sample_weights"
PASSTHROUGH = "passthrough"  # says that what looks like a target is meant to stay as it is
TARGETS = (LABELS, MASKS, BOXES, KEYPOINTS, PIXELS)
# While a Pipeline with `min_visibility` runs, a dict of boxes holds how much of each is in view.
SHARE = "_share_in_view_"

# Other keys pass through unchanged. Under one of these, that would part targets from their images.
_MEANT = {
    **dict.fromkeys(("label",), LABELS),
    **dict.fromkeys(("mask", "masks", "segmentation_mask", "segmentation"), MASKS),
    **dict.fromkeys(("box", "boxes", "bbox", "bboxes", "bounding_box"), BOXES),
    **dict.fromkeys(("keypoint", "key_points", "landmarks"), KEYPOINTS),
    **dict.fromkeys(("pixel_target",), PIXELS),
    **dict.fromkeys(("sample_weight",), WEIGHTS),
}


def images_of(inputs: Any, spatial_axes: int = 2) -> Tensor:
    """The images in a layer's input, which is checked on the way."""
    if isinstance(inputs, Mapping):
        if IMAGES not in inputs:
            raise ValueError(f'A dict input needs the key "images". Received: keys={list(inputs)}')
        for key in inputs:
            if key in _MEANT:
                raise ValueError(
                    f'Nothing under "{key}" would follow the images. Name it "{_MEANT[key]}". '
                    f"Received: keys={list(inputs)}"
                )
        inputs = inputs[IMAGES]
    if keras.tree.is_nested(inputs):
        raise ValueError(
            'Give one tensor of images, or a dict such as {"images": x, "labels": y}. '
            f"Received: a {type(inputs).__name__} of {len(inputs)}"
        )
    _check_rank(tuple(inputs.shape), spatial_axes)
    return inputs


def _check_rank(shape: tuple, spatial_axes: int) -> None:
    if spatial_axes == 3 and len(shape) != 5:
        # One volume has the rank of a batch of images, whose samples would blend as its slices.
        found = ", not 2-D images" if len(shape) < 5 else ""
        raise ValueError(
            "A 3-D layer takes a batch of volumes, `(batch, depth, height, width, channels)`"
            f"{found}. Give one volume a batch axis, `x[None]`, and grey ones a channel axis. For "
            f"images use a 2-D layer. Received: images.shape={shape}"
        )
    if len(shape) not in (3, 4, 5):
        raise ValueError(
            "Images must have a channel axis: rank 3 for one image, rank 4 for a batch, or rank 5 "
            f"for a batch of clips or volumes. Received: images.shape={shape}"
        )


def axes_in(images: Tensor) -> int:
    """How many axes a sample has besides its channels. The frames of a clip count as one."""
    return 3 if len(images.shape) == 5 else 2


def following(inputs: Mapping, mixed: bool = False) -> list[str]:
    """The keys of what must follow when the images are moved, or `mixed`."""
    keys = [key for key in TARGETS if inputs.get(key) is not None and (mixed or key != LABELS)]
    weights = keras.tree.flatten(inputs.get(WEIGHTS))
    if any(w is not None and (mixed or len(w.shape) >= 3) for w in weights):
        keys.append(WEIGHTS)
    return keys


def refuse_targets_among_boxes(entry: Mapping, label_rank: int) -> None:
    """Entries beside "boxes" stay as they are, which suits a score but no point or picture."""
    for key, value in entry.items():
        named = _MEANT.get(key, key) in (MASKS, KEYPOINTS, PIXELS)
        if named or (key != PASSTHROUGH and len(getattr(value, "shape", ())) > label_rank + 1):
            raise ValueError(
                f'"{key}" would not follow the images from inside the dict of boxes. To move it, '
                f'give it beside "{BOXES}", as "{KEYPOINTS}" or "{MASKS}". To leave it as it is, '
                f'name it "{PASSTHROUGH}". Received: keys={list(entry)}'
            )


def with_images(inputs: Any, images: Tensor) -> Any:
    return {**inputs, IMAGES: images} if isinstance(inputs, Mapping) else images


def shares_in(entry: Mapping) -> list[str]:
    """The keys of a dict of boxes that hold shares in view: one for each Pipeline that asks."""
    return [key for key in entry if str(key).startswith(SHARE)]


def map_box_dicts(function: Callable, value: Any) -> Any:
    """Apply `function` to one `{"boxes": ..., "labels": ...}`, or to each in a list."""
    if isinstance(value, list | tuple) and all(isinstance(item, Mapping) for item in value):
        return [map_box_dicts(function, item) for item in value]
    if not isinstance(value, Mapping) or "boxes" not in value or "labels" not in value:
        found = list(value) if isinstance(value, Mapping) else type(value).__name__
        raise ValueError(f'Boxes come as {{"boxes": ..., "labels": ...}}. Received: {found}')
    return function(value)
