"""A layer's input taken apart: images, and the targets that must follow them."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import keras
from keras import ops

from keras_gpu_sources.backends.images import native
from keras_gpu_sources.ops import boxes, tensors
from keras_gpu_sources.ops.tensors import Scalar, Tensor

IMAGES = "images"
LABELS = "labels"
MASKS = "segmentation_masks"
BOXES = "bounding_boxes"
KEYPOINTS = "keypoints"
WEIGHTS = "sample_weights"
TARGETS = (LABELS, MASKS, BOXES, KEYPOINTS)

# Other keys ride along unchanged. Under one of these, that would part targets from their images.
_MEANT = {
    **dict.fromkeys(("label",), LABELS),
    **dict.fromkeys(("mask", "masks", "segmentation_mask", "segmentation"), MASKS),
    **dict.fromkeys(("box", "boxes", "bbox", "bboxes", "bounding_box"), BOXES),
    **dict.fromkeys(("keypoint", "key_points", "landmarks"), KEYPOINTS),
    **dict.fromkeys(("sample_weight",), WEIGHTS),
}


def images_of(inputs: Any) -> Tensor:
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
    tensors.check_image_shape(inputs.shape)
    return inputs


def with_images(inputs: Any, images: Tensor) -> Any:
    return {**inputs, IMAGES: images} if isinstance(inputs, Mapping) else images


def map_box_dicts(function: Callable, value: Any) -> Any:
    """Apply `function` to one `{"boxes": ..., "labels": ...}`, or to each in a list."""
    if isinstance(value, list | tuple) and all(isinstance(item, Mapping) for item in value):
        return [map_box_dicts(function, item) for item in value]
    if not isinstance(value, Mapping) or "boxes" not in value or "labels" not in value:
        found = list(value) if isinstance(value, Mapping) else type(value).__name__
        raise ValueError(f'Boxes come as {{"boxes": ..., "labels": ...}}. Received: {found}')
    return function(value)


def cast_images(images: Tensor, dtype: str) -> Tensor:
    if dtype == "uint8" and tensors.is_float(images):
        images = native.clip(ops.round(images), 0.0, 255.0)
    return native.cast(images, dtype)


class Batch:
    """Images as `(batch, height, width, channels)` in full precision, with their targets.

    Each `update_*` method shows one kind of target to a function in a standard form, and stores
    the result in the form in which it came. Update the targets first, and then `images`.
    """

    def __init__(self, inputs: Any, data_format: str, dtype: str, box_format: str | None) -> None:
        images = images_of(inputs)
        self.batched = len(images.shape) == 4
        self.images = native.cast(
            tensors.to_batch(images, data_format), tensors.working_dtype(dtype)
        )
        self._entries = dict(inputs) if isinstance(inputs, Mapping) else None
        self._data_format = data_format
        self._dtype = dtype
        self._box_format = box_format

    @property
    def count(self) -> Scalar:
        return ops.shape(self.images)[0]

    @property
    def size(self) -> tuple[Scalar, Scalar]:
        return ops.shape(self.images)[1:3]

    def has(self, key: str) -> bool:
        return self._entries is not None and self._entries.get(key) is not None

    def pack(self) -> Any:
        """The layer's output."""
        images = tensors.from_batch(self.images, self._data_format, self.batched)
        return with_images(self._entries, cast_images(images, self._dtype))

    def update_labels(self, function: Callable[[Tensor], Tensor]) -> None:
        self._update(LABELS, function)

    def update_masks(self, function: Callable[[Tensor], Tensor]) -> None:
        """`function` sees `(batch, height, width, channels)`."""
        self._update(MASKS, lambda mask: self._update_map(MASKS, mask, function))

    def update_weights(self, by_sample: Callable | None, by_pixel: Callable) -> None:
        """Weights with a height and a width are shown like masks, and others like labels."""

        def update(weights: Tensor) -> Tensor:
            if len(weights.shape) >= 3:
                return self._update_map(WEIGHTS, weights, by_pixel)
            return by_sample(weights) if by_sample else weights

        self._update(WEIGHTS, update)

    def update_keypoints(self, function: Callable[[Tensor, Tensor], tuple]) -> None:
        """`function` maps x and y, each `(batch, n)`."""

        def update(points: Tensor) -> Tensor:
            points = _coordinates(KEYPOINTS, points, 2)
            return ops.stack(function(points[..., 0], points[..., 1]), axis=-1)

        self._update(KEYPOINTS, update)

    def update_box_dicts(self, function: Callable[[dict], dict]) -> None:
        """`function` sees a dict of dense tensors, each `(batch, n, ...)`."""

        def update(entry: Mapping) -> dict:
            entry = {key: self._add_batch(BOXES, _dense(key, v)) for key, v in entry.items()}
            entry["boxes"] = _coordinates("boxes", entry["boxes"], 4)
            if tensors.dtype_of(entry["labels"]).startswith(("uint", "bool")):
                raise ValueError(
                    "Padding and boxes that leave the image have the label -1, so cast box labels "
                    f"to int32. Received: labels.dtype={tensors.dtype_of(entry['labels'])}"
                )
            if not _agree(entry["labels"].shape[:2], entry["boxes"].shape[:2]):
                raise ValueError(
                    f"Each box needs a label. Received: boxes.shape={tuple(entry['boxes'].shape)}, "
                    f"labels.shape={tuple(entry['labels'].shape)}"
                )
            return {key: v if self.batched else v[0] for key, v in function(entry).items()}

        if self._entries is not None and self.has(BOXES):
            self._entries[BOXES] = map_box_dicts(update, self._entries[BOXES])

    def update_boxes(self, function: Callable, output_size: tuple[Scalar, Scalar]) -> None:
        """`function` maps box edges in pixels to new ones, and says which are still in view."""
        before, after = (tuple(map(tensors.as_float, size)) for size in (self.size, output_size))

        def update(entry: dict) -> dict:
            labels = entry["labels"]
            if self._box_format is None:
                raise ValueError(
                    "To move boxes, the layer or its Pipeline needs their format, such as "
                    '`bounding_box_format="xyxy"`. Received: bounding_box_format=None'
                )
            edges, visible = function(boxes.to_edges(entry["boxes"], self._box_format, before))
            moved = boxes.from_edges(edges, self._box_format, after)
            moved = tensors.fill_where(~visible[..., None], 0.0, moved)
            flat = len(labels.shape) == 2
            padding = native.cast(labels if flat else labels[..., 0], "float32") < 0
            gone = ~(visible | padding)
            return {
                **entry,
                "boxes": native.where(padding[..., None], entry["boxes"], moved),
                "labels": tensors.fill_where(gone if flat else gone[..., None], -1, labels),
            }

        self.update_box_dicts(update)

    def refuse_spatial_labels(self) -> None:
        """Labels stay where they are, so masks or boxes given as labels would go silently wrong."""
        labels = self._entries.get(LABELS) if self._entries else None
        size = tuple(self.images.shape[1:3])
        for leaf in keras.tree.flatten(labels):
            shape = () if leaf is None else tuple(leaf.shape)[self.batched :]
            if size in (shape[:2], shape[-2:]):
                raise ValueError(
                    f'These "{LABELS}" have the height and width of the images, but labels are not '
                    f'moved. Give them as "{MASKS}" (in `Augmented`, `targets="{MASKS}"`). '
                    f"Received: labels.shape={tuple(leaf.shape)}"
                )

    def _update(self, key: str, function: Callable) -> None:
        def update(leaf: Tensor) -> Tensor:
            if leaf is None:
                return None
            result = function(self._add_batch(key, leaf))
            return result if self.batched else result[0]

        if self._entries is not None and self.has(key):
            self._entries[key] = keras.tree.map_structure(update, self._entries[key])

    def _add_batch(self, key: str, leaf: Tensor) -> Tensor:
        leaf = leaf if self.batched else leaf[None]
        if not _agree(leaf.shape[:1], self.images.shape[:1]):
            raise ValueError(
                f'"{key}" must have one entry for each of the {self.images.shape[0]} images. '
                f"Received: shape={tuple(leaf.shape)}"
            )
        return leaf

    def _update_map(self, key: str, leaf: Tensor, function: Callable) -> Tensor:
        flat = len(leaf.shape) == 3
        standard = leaf[..., None] if flat else leaf
        if len(leaf.shape) == 4:
            standard = tensors.to_batch(leaf, self._data_format)
        if len(standard.shape) != 4 or not _agree(standard.shape[1:3], self.images.shape[1:3]):
            raise ValueError(
                f'"{key}" must have the height and width of the images, '
                f"{tuple(self.images.shape[1:3])}, with or without a channel axis. Resize them "
                f"after the augmentation. Received: shape={tuple(leaf.shape)}"
            )
        result = function(standard)
        return result[..., 0] if flat else tensors.from_batch(result, self._data_format, True)


def _agree(a: Any, b: Any) -> bool:
    """Whether two shapes can be equal."""
    return len(a) == len(b) and all(
        x == y or not (isinstance(x, int) and isinstance(y, int)) for x, y in zip(a, b, strict=True)
    )


def _dense(key: str, value: Tensor) -> Tensor:
    """Pad one of TensorFlow's ragged tensors, as Keras does."""
    if hasattr(value, "ragged_rank"):
        shape = [None] * (len(value.shape) - 1) + [4] if key == "boxes" else None
        return value.to_tensor(default_value=-1 if key == "labels" else 0, shape=shape)
    return value


def _coordinates(name: str, value: Tensor, columns: int) -> Tensor:
    if len(value.shape) != 3 or value.shape[-1] not in (columns, None):
        raise ValueError(
            f'"{name}" must have shape (batch, n, {columns}), with no batch axis for one image. '
            f"Received: shape={tuple(value.shape)}"
        )
    if tensors.dtype_of(value) in ("float16", "bfloat16"):
        warnings.warn(
            f'"{name}" arrived as {tensors.dtype_of(value)}, which has already rounded them. Under '
            "mixed precision Keras's own layers and `Sequential` cast all their inputs. Use "
            '`kgs.layers.Pipeline`, or give those `dtype="float32"`.',
            stacklevel=2,
        )
    return native.cast(value, "float32")
