"""One warp for the images, and how masks, boxes and keypoints follow it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_gpu_sources import arguments
from keras_gpu_sources.layers.bundle import Bundle
from keras_gpu_sources.ops import boxes, tensors, warping
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Size, Tensor


@dataclass(frozen=True)
class Fill:
    """What appears where the output reaches beyond the input."""

    mode: str
    value: float = 0.0
    mask_value: float = 0.0


def move_by_matrix(
    bundle: Bundle, matrix: Homography, size: Size, fill: Fill, interpolation: str
) -> None:
    def resample(x: Tensor, **options: Any) -> Tensor:
        return warping.warp(x, matrix, size, **options)

    def forward(x: Tensor, y: Tensor) -> tuple:
        return matrix.inverse().homogeneous(x, y)

    move(bundle, resample, forward, matrix, size, fill, interpolation)


def move(
    bundle: Bundle,
    resample: Callable,
    forward: Callable,
    backward: Callable,
    size: Size,
    fill: Fill,
    interpolation: str,
    per_side: int = 1,
) -> None:
    """Apply one warp to the images and all their targets.

    Args:
        bundle: Changed in place.
        resample: Warps a tensor, given `interpolation`, `fill_mode` and `fill_value`.
        forward: Takes points of the input to homogeneous points of the output.
        backward: Takes points of the output to the input.
        size: The output's height and width.
        fill: What lies beyond the input.
        interpolation: For the images. Everything else takes the nearest pixel.
        per_side: How many straight pieces stand in for the side of a box.
    """

    def nearest(x: Tensor, value: float) -> Tensor:
        _check_fits(value, tensors.dtype_of(x))
        return resample(x, interpolation="nearest", fill_mode=fill.mode, fill_value=value)

    def move_points(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        x, y, w = forward(x, y)
        return x / w, y / w

    def move_boxes(edges: boxes.Edges) -> tuple:
        before, after = ((tensors.as_float(h), tensors.as_float(w)) for h, w in (bundle.size, size))
        return boxes.move(edges, forward, backward, (before, after), per_side)

    bundle.refuse_spatial_labels()
    bundle.update_masks(lambda mask: nearest(mask, fill.mask_value))
    bundle.update_weights(by_sample=None, by_pixel=lambda weights: nearest(weights, 0.0))
    bundle.update_keypoints(move_points)
    bundle.update_boxes(move_boxes, size)
    bundle.images = resample(
        bundle.images, interpolation=interpolation, fill_mode=fill.mode, fill_value=fill.value
    )


def _check_fits(value: float, dtype: str) -> None:
    if "float" in dtype:
        return
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not low <= value <= high or value != int(value):
        arguments.refuse("mask_fill_value", f"a value that {dtype} masks can hold", value)
