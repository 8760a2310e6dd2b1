"""Selecting, sample by sample, between two results for the same input.

This puts back the samples that a layer skips. Moving them by the identity would not do: it spreads
a NaN, and clips and rounds boxes.
"""

from collections.abc import Callable, Mapping
from typing import Any

import keras
from keras import ops

from keras_gpu_sources.layers.targets import data_dict, padding, ragged
from keras_gpu_sources.ops import clips, tensors
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Scalar, Tensor

_BY_SAMPLE = (data_dict.IMAGES, *data_dict.TARGETS, data_dict.WEIGHTS)


def count_of(inputs: Any) -> Scalar:
    images = data_dict.images_of(inputs)
    return ops.shape(images)[0] if len(images.shape) > 3 else 1


def select(chosen: Tensor, a: Any, b: Any, remedy: str) -> Any:
    """The `chosen` samples of `a`, and the others of `b`. `remedy` is for shapes that differ."""
    rank = len(data_dict.images_of(a).shape)
    if isinstance(a, Mapping):
        return select_entries(chosen, a, b, rank, remedy)
    a, b = {data_dict.IMAGES: a}, {data_dict.IMAGES: b}
    return select_entries(chosen, a, b, rank, remedy)[data_dict.IMAGES]


def select_entries(chosen: Tensor, a: Mapping, b: Mapping, rank: int, remedy: str = "") -> dict:
    """`select` for some entries of two dicts, whose images have this `rank`."""
    batched = rank > 3

    def pick(key: str, x: Any, y: Any, pad: Callable | None = None) -> Any:
        if x is y:
            return x
        dtype = _common_dtype((x, y))
        x, y = (v if tensors.dtype_of(v) == dtype else native.cast(v, dtype) for v in (x, y))
        x, y = (x, y) if batched else (x[None], y[None])
        if pad and len(x.shape) > 1 + (rank == 5):
            x, y = _padded_alike(x, y, pad, framed=rank == 5)
        if not tensors.agree(x.shape, y.shape):
            raise ValueError(
                f'The samples of a batch need one shape. {remedy} Received: "{key}" of shapes '
                f"{tuple(x.shape)} and {tuple(y.shape)}"
            )
        picked = tensors.select(chosen, x, y)
        return picked if batched else picked[0]

    def pick_boxes(x: Any, y: Any) -> Any:
        if not isinstance(x, Mapping):
            return [pick_boxes(*pair) for pair in zip(x, y, strict=True)]

        def entry(key: str) -> Tensor:
            def pad(v: Tensor, count: Scalar) -> Tensor:
                return padding.pad_boxes({key: v}, count)[key]

            return pick(key, ragged.dense(key, x[key]), ragged.dense(key, y[key]), pad)

        return {key: entry(key) for key in x}

    def is_by_sample(x: Any) -> bool:
        return ops.is_tensor(x) and (not batched or tensors.agree(x.shape[:1], chosen.shape))

    def pick_entry(key: str) -> Any:
        if a[key] is b[key] or a[key] is None:
            return a[key]
        if key == data_dict.BOXES:
            return pick_boxes(a[key], b[key])
        if key not in _BY_SAMPLE and not all(map(is_by_sample, keras.tree.flatten(a[key]))):
            return a[key]
        pad = padding.pad_keypoints if key == data_dict.KEYPOINTS else None
        return keras.tree.map_structure(lambda x, y: pick(key, x, y, pad), a[key], b[key])

    if a.keys() != b.keys():
        raise ValueError(
            f"The samples of a batch need the same keys. {remedy} Received: {list(a)} and {list(b)}"
        )
    return {key: pick_entry(key) for key in a}


def _padded_alike(x: Tensor, y: Tensor, pad: Callable, framed: bool) -> list[Tensor]:
    """Boxes or keypoints, as many in one as in the other."""
    if framed:
        padded = _padded_alike(clips.fold(x), clips.fold(y), pad, False)
        return [clips.unfold(v, *ops.shape(x)[:2]) for v in padded]
    count = tensors.maximum(ops.shape(x)[1], ops.shape(y)[1])
    return [pad(x, count), pad(y, count)]


def common_spec(specs: list[Any], remedy: str) -> Any:
    """What `select` gives for outputs of these specs. A size in which they differ is unknown."""
    shapes = [tuple(data_dict.images_of(spec).shape) for spec in specs]
    if not all(tensors.agree(shape, shapes[0]) for shape in shapes):
        raise ValueError(
            f"The samples of a batch need one shape. {remedy} Received: images of shapes {shapes}"
        )

    def common(*leaves: Any) -> Any:
        if leaves[0] is None:
            return None
        axes = zip(*(leaf.shape for leaf in leaves), strict=True)
        shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in axes]
        return keras.KerasTensor(shape, _common_dtype(leaves))

    return keras.tree.map_structure(common, *specs)


def _common_dtype(leaves: Any) -> str:
    """Mixing makes labels floats, and moving does so to boxes."""
    dtypes = set(map(tensors.dtype_of, leaves))
    if len(dtypes) == 1:
        return dtypes.pop()
    return "float64" if "float64" in dtypes else "float32"
