"""A layer's input taken apart: images, and the targets that must follow them."""

import copy
from collections.abc import Callable, Collection, Mapping
from typing import Any

import keras
from keras import ops

from keras_gpu_sources.layers.targets import data_dict, ragged, selection
from keras_gpu_sources.layers.targets.context import Context
from keras_gpu_sources.layers.targets.data_dict import (
    BOXES,
    KEYPOINTS,
    LABELS,
    MASKS,
    PIXELS,
    WEIGHTS,
)
from keras_gpu_sources.ops import boxes, clips, tensors
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Scalar, Size, Tensor


def cast_images(images: Tensor, dtype: str) -> Tensor:
    if dtype not in ("float32", "float64") and tensors.dtype_of(images) != dtype:
        # Training goes by way of float32, and inference must round and clip as it does.
        images = native.cast(images, "float32")
    if dtype == "uint8" and tensors.is_float(images):
        images = native.clip(ops.round(images), 0.0, 255.0)
    return native.cast(images, dtype)


class Bundle:
    """Images as `(batch, *size, channels)` in full precision, with their targets.

    Each `update_*` method shows one kind of target to a function in a standard form, and stores
    the result in the form in which it came. Update the targets first, and then `images`.

    For a 2-D layer, clips are one long batch of frames, and so are their targets.
    """

    def __init__(
        self, inputs: Any, spatial_axes: int, data_format: str, dtype: str, context: Context
    ) -> None:
        images = data_dict.images_of(inputs, spatial_axes)
        self.context = context
        self.batched = len(images.shape) > 3
        self._axes = data_dict.axes_in(images)
        images = tensors.to_batch(images, data_format, self._axes)
        self._leading = tuple(images.shape[:1])  # what is known of the axes that targets share
        self._clips: Scalar = None
        self.frames: Scalar = None  # in each clip
        if self._axes > spatial_axes:
            self._leading = tuple(images.shape[:2])
            self._clips, self.frames = ops.shape(images)[:2]
        working = tensors.working_dtype(dtype)
        # The images, but still uint8 if they came so. A routine reads those with no pass to cast.
        self.pixels = self._folded(images)
        if (tensors.dtype_of(images), working) != ("uint8", "float32"):
            self.pixels = native.cast(self.pixels, working)
        self._entries = dict(inputs) if isinstance(inputs, Mapping) else None
        self._data_format = data_format
        self._dtype = dtype

    @property
    def images(self) -> Tensor:
        self.pixels = tensors.as_working(self.pixels)
        return self.pixels

    @images.setter
    def images(self, images: Tensor) -> None:
        self.pixels = images

    @property
    def count(self) -> Scalar:
        """How many `images` there are. Each frame of a clip is one."""
        return ops.shape(self.pixels)[0]

    @property
    def samples(self) -> Scalar:
        return self.count if self.frames is None else self._clips

    def sample_numbers(self) -> Tensor:
        """For each of the `images` its sample's number, as a float."""
        return clips.repeat(tensors.positions(self.samples), self.frames)

    def rows_of(self, samples: Tensor) -> Tensor:
        """For each of the `images`, the index of its counterpart in the sample that is named."""
        if self.frames is None:
            return samples
        first = self._unfolded(samples) * native.to_index(self.frames)
        return clips.fold(first + native.indices(self.frames))

    @property
    def size(self) -> Size:
        return ops.shape(self.pixels)[1:-1]

    def has(self, key: str) -> bool:
        return self._entries is not None and self._entries.get(key) is not None

    def scale_of(self, x: Tensor) -> tuple[Scalar, ...] | None:
        """The pixels of a target to each one of the images, along each axis. None if it is one."""
        if x is self.pixels or not self.has(PIXELS):
            return None
        scale = tensors.ratios(ops.shape(x)[1:-1], self.size)
        return None if all(tensors.is_known(s) and s == 1 for s in scale) else scale

    def shares_grid(self, x: Tensor) -> bool:
        """Whether each edge of the images' pixels is known to be one of a target's too."""
        return all(tensors.is_known(s) and s == int(s) for s in self.scale_of(x) or ())

    def size_for(self, x: Tensor, size: Size) -> Size:
        """The size that a target gets when the images get `size`."""
        scale = self.scale_of(x)
        if scale is None:
            return size
        if not all(isinstance(side, int) for side in size):  # a size that is not known is kept
            return ops.shape(x)[1:-1]
        return tuple(map(tensors.scaled_side, size, scale))

    def copy(self) -> "Bundle":
        """A bundle of the same tensors, which updates to this one leave alone."""
        return copy.copy(self)  # an update replaces the dict of entries

    def select(self, chosen: Tensor, other: "Bundle", keys: Collection[str]) -> None:
        """Keep the `chosen` samples. The others get the targets that `other` has under `keys`."""
        keys = [key for key in keys if self.has(key)]
        if self._entries is None or not keys:
            return
        chosen = chosen if self.frames is None else self._unfolded(chosen)[:, 0]
        rank = self._axes + 1 + self.batched
        self._entries = self._entries | selection.select_entries(
            chosen, self.entries(keys), other.entries(keys), rank
        )

    def entries(self, keys: Collection[str]) -> dict:
        """Some targets in the form in which they came, but with float32 coordinates."""
        own = self.copy()
        if BOXES in keys:
            own.update_box_dicts(lambda entry: entry)
        if KEYPOINTS in keys:
            own.update_keypoints(lambda points: points)
        return {key: value for key, value in (own._entries or {}).items() if key in keys}  # noqa: SLF001

    def masks(self) -> list[Tensor]:
        """Each as `update_masks` shows it."""
        found: list[Tensor] = []

        def collect(mask: Tensor) -> Tensor:
            found.append(mask)
            return mask

        self.copy().update_masks(collect)
        return found

    def pack(self) -> Any:
        """The layer's output."""
        images = tensors.from_batch(self._unfolded(self.images), self._data_format, self.batched)
        return data_dict.with_images(self._entries, cast_images(images, self._dtype))

    def update_labels(self, function: Callable[[Tensor], Tensor]) -> None:
        self._update(LABELS, lambda labels: self._update_by_sample(labels, function))

    def update_masks(self, function: Callable[[Tensor], Tensor]) -> None:
        """`function` sees `(batch, height, width, channels)`."""
        self._update(MASKS, lambda mask: self._update_map(MASKS, mask, function))

    def update_pixel_targets(self, function: Callable[[Tensor], Tensor]) -> None:
        """`function` sees `(batch, height, width, channels)`, of any height and width."""
        self._update(PIXELS, lambda target: self._update_map(PIXELS, target, function))

    def update_weights(self, by_sample: Callable | None, by_pixel: Callable) -> None:
        """Weights with a height and a width are shown like masks, and others like labels."""

        def update(weights: Tensor) -> Tensor:
            if len(weights.shape) > 2:
                return self._update_map(WEIGHTS, weights, by_pixel)
            return self._update_by_sample(weights, by_sample) if by_sample else weights

        self._update(WEIGHTS, update)

    def update_keypoints(self, function: Callable[[Tensor], Tensor]) -> None:
        """`function` sees `(batch, ..., n, 2 or 3)` in float32."""

        def update(points: Tensor) -> Tensor:
            points = self._frames_of(KEYPOINTS, points, least_rank=4)
            return self._unfolded(function(_coordinates(KEYPOINTS, points)))

        self._update(KEYPOINTS, update)

    def update_box_dicts(self, function: Callable[[dict], dict]) -> None:
        """`function` sees a dict of dense tensors, each `(batch, n, ...)`."""

        def update(entry: Mapping) -> dict:
            entry = {key: self._add_batch(BOXES, ragged.dense(key, v)) for key, v in entry.items()}
            entry = {k: self._frames_of(k, v, 4 if k == "boxes" else 2) for k, v in entry.items()}
            entry["boxes"] = _coordinates("boxes", entry["boxes"])
            if tensors.dtype_of(entry["labels"]).startswith(("uint", "bool")):
                raise ValueError(
                    "Padding and boxes that leave the image have the label -1, so cast box labels "
                    f"to int32. Received: labels.dtype={tensors.dtype_of(entry['labels'])}"
                )
            if not tensors.agree(entry["labels"].shape[:2], entry["boxes"].shape[:2]):
                raise ValueError(
                    f"Each box needs a label. Received: boxes.shape={tuple(entry['boxes'].shape)}, "
                    f"labels.shape={tuple(entry['labels'].shape)}"
                )
            return {
                key: self._unfolded(v) if self.batched else v[0]
                for key, v in function(entry).items()
            }

        if self._entries is not None and self.has(BOXES):
            updated = data_dict.map_box_dicts(update, self._entries[BOXES])
            self._entries = {**self._entries, BOXES: updated}

    def update_boxes(self, function: Callable, share: Callable, output_size: Size) -> None:
        """`function` maps box edges in pixels to new ones, and says which are still in view.

        `share` says how much of each is, and is called only if a Pipeline has asked.
        """
        before, after = (tuple(map(tensors.as_float, size)) for size in (self.size, output_size))

        box_format = self.context.box_format

        def update(entry: dict) -> dict:
            data_dict.refuse_targets_among_boxes(entry, label_rank=2)
            labels = entry["labels"]
            if box_format is None:
                raise ValueError(
                    "To move boxes, the layer or its Pipeline needs their format, such as "
                    '`bounding_box_format="xyxy"`. Received: bounding_box_format=None'
                )
            given = boxes.to_edges(entry["boxes"], box_format, before)
            edges, visible = function(given)
            moved = boxes.from_edges(edges, box_format, after)
            moved = tensors.fill_where(~visible[..., None], 0.0, moved)
            flat = len(labels.shape) == 2
            padding = native.cast(labels if flat else labels[..., 0], "float32") < 0
            gone = ~(visible | padding)
            return {
                **entry,
                **{key: entry[key] * share(given) for key in data_dict.shares_in(entry)},
                "boxes": native.where(padding[..., None], entry["boxes"], moved),
                "labels": tensors.fill_where(gone if flat else gone[..., None], -1, labels),
            }

        self.update_box_dicts(update)

    def refuse_spatial_labels(self) -> None:
        """Labels stay where they are, so masks or boxes given as labels would go silently wrong."""
        labels = self._entries.get(LABELS) if self._entries else None
        size = tuple(self.pixels.shape[1:-1])
        for leaf in keras.tree.flatten(labels):
            shape = () if leaf is None else tuple(leaf.shape)[self.batched :]
            starts = (0, len(shape) - len(size), len(self._leading) - 1)
            if any(shape[start : start + len(size)] == size for start in starts):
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
            updated = keras.tree.map_structure(update, self._entries[key])
            self._entries = {**self._entries, key: updated}

    def _add_batch(self, key: str, leaf: Tensor) -> Tensor:
        leaf = leaf if self.batched else leaf[None]
        if not tensors.agree(leaf.shape[:1], self._leading[:1]):
            raise ValueError(
                f'"{key}" must have one entry for each of the {self._leading[0]} images. '
                f"Received: shape={tuple(leaf.shape)}"
            )
        return leaf

    def _folded(self, x: Tensor) -> Tensor:
        return x if self.frames is None else clips.fold(x)

    def _unfolded(self, x: Tensor) -> Tensor:
        return x if self.frames is None else clips.unfold(x, self._clips, self.frames)

    def _frames_of(self, key: str, x: Tensor, least_rank: int, given: Tensor = None) -> Tensor:
        """`_folded`, for a target. That was `given` in another layout, perhaps."""
        fits = len(x.shape) >= least_rank and tensors.agree(x.shape[:2], self._leading)
        if self.frames is not None and not fits:
            raise ValueError(
                f'With clips, "{key}" must have a frame axis as the images do, and there are '
                f"{self._leading[0]} clips of {self._leading[1]} frames. Repeat what holds for a "
                f"whole clip. Received: shape={tuple((x if given is None else given).shape)}"
            )
        return self._folded(x)

    def _update_by_sample(self, leaf: Tensor, function: Callable) -> Tensor:
        result = function(clips.repeat(leaf, self.frames))
        return result if self.frames is None else self._unfolded(result)[:, 0]

    def _update_map(self, key: str, leaf: Tensor, function: Callable) -> Tensor:
        flat = len(leaf.shape) == self._axes + 1
        standard = leaf[..., None] if flat else leaf
        if len(leaf.shape) == self._axes + 2:
            standard = tensors.to_batch(leaf, self._data_format, self._axes)
        standard, size = self._frames_of(key, standard, 5, leaf), tuple(self.pixels.shape[1:-1])
        if key == PIXELS or (key == WEIGHTS and self.has(PIXELS)):
            _check_picture(key, leaf, standard, len(self.pixels.shape))
        elif not tensors.agree(standard.shape[1:-1], size):
            raise ValueError(
                f'"{key}" must have the {"depth, " * (len(size) - 2)}height and width of the '
                f"images, {size}, with or without a channel axis. Resize them after the "
                f"augmentation. Received: shape={tuple(leaf.shape)}"
            )
        result = self._unfolded(function(standard))
        return result[..., 0] if flat else tensors.from_batch(result, self._data_format, True)


def _check_picture(key: str, leaf: Tensor, standard: Tensor, rank: int) -> None:
    if len(standard.shape) != rank or 0 in tuple(standard.shape[1:-1]):
        raise ValueError(
            f'"{key}" must have {"a depth, " * (rank - 4)}a height and a width, with or without a '
            f"channel axis. Received: shape={tuple(leaf.shape)}"
        )
    if key == PIXELS and tensors.dtype_of(leaf) == "bool":
        raise ValueError(
            f'"{key}" are interpolated, so cast them to float32, or give them as "{MASKS}". '
            "Received: dtype=bool"
        )


def _coordinates(name: str, value: Tensor) -> Tensor:
    rank, points = len(value.shape), name == KEYPOINTS
    columns, form = ((2, 3), "(batch, ..., n, 2 or 3)") if points else ((4,), "(batch, n, 4)")
    if (rank < 3 if points else rank != 3) or value.shape[-1] not in (*columns, None):
        raise ValueError(
            f'"{name}" must have shape {form}, with no batch axis for one image. '
            f"Received: shape={tuple(value.shape)}"
        )
    if tensors.dtype_of(value) in ("float16", "bfloat16"):
        raise ValueError(
            f'"{name}" must not be in half precision, which has already rounded them. Under mixed '
            "precision Keras's own layers and `Sequential` cast all their inputs. Use "
            '`kgs.layers.Pipeline`, or give those `dtype="float32"`. '
            f"Received: dtype={tensors.dtype_of(value)}"
        )
    return native.cast(value, "float32")
