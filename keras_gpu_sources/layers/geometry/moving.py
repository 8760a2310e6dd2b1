"""One warp for the images, and how their targets follow it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_gpu_sources import arguments
from keras_gpu_sources.layers.bundle import Bundle
from keras_gpu_sources.layers.data_dict import BOXES, KEYPOINTS, MASKS, PIXELS
from keras_gpu_sources.ops import boxes, keypoints, resizing, tensors, warping
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Size, Tensor
from keras_gpu_sources.ops.waves import Waves

_PIXEL_FILL = "pixel_target_fill_value"


@dataclass(frozen=True)
class Fill:
    """What appears where the output reaches beyond the input."""

    mode: str
    value: float = 0.0
    mask_value: float = 0.0
    pixel_value: float | None = None

    @classmethod
    def of(cls, layer: Any) -> "Fill":
        if layer.fill_mode != "constant":
            return cls(layer.fill_mode)
        values = layer.fill_value, layer.mask_fill_value, layer.pixel_target_fill_value
        return cls("constant", *values)


def fill_values(value: Any, mask_value: Any, pixel_value: Any, dtype: str) -> tuple:
    """A layer's three arguments for a constant fill, checked."""
    return (
        arguments.fill_value("fill_value", value, dtype),
        arguments.fill_value("mask_fill_value", mask_value),
        None if pixel_value is None else arguments.fill_value(_PIXEL_FILL, pixel_value),
    )


def resampler(
    bundle: Bundle,
    matrix: Homography,
    size: Size,
    antialias: bool = False,
    waves: Waves | None = None,
) -> Callable:
    """What warps the images, or a target of any resolution. Only upright windows antialias."""
    bend = waves and waves.warper(matrix, size)

    def resample(x: Tensor, *, interpolation: str, stored: bool = True, **fill: Any) -> Tensor:
        own, own_size, own_bend = matrix, bundle.size_for(x, size), bend
        if scale := bundle.scale_of(x):
            to_target = Homography.upright(scale[::-1])
            from_target = Homography.upright(tensors.ratios(size, own_size)[::-1])
            own = to_target.times(matrix).times(from_target)
            own_bend = waves and waves.at(from_target).through(to_target).warper(own, own_size)
        if own_bend:
            return own_bend(x, interpolation=interpolation, **fill)
        if not antialias or interpolation == "nearest":
            return warping.warp(
                x, own, own_size, interpolation=interpolation, stored=stored, **fill
            )
        across, _, left, _, down, top = own.entries[:6]
        height, width = map(tensors.as_float, own_size)
        spans = resizing.Span(top, down * height), resizing.Span(left, across * width)
        return resizing.resize(x, spans, own_size, interpolation=interpolation, antialias=True)

    return resample


def move_by_matrix(
    bundle: Bundle,
    matrix: Homography,
    size: Size,
    fill: Fill,
    interpolation: str,
    *,
    off_grid: str | None = None,
    antialias: bool = False,
    waves: Waves | None = None,
    stored: bool = True,
) -> None:
    def forward(x: Tensor, y: Tensor) -> tuple:
        return matrix.inverse().homogeneous(x, y)

    resample = resampler(bundle, matrix, size, antialias, waves)
    bundle.refuse_spatial_labels()
    for key in filter(bundle.has, (BOXES, KEYPOINTS) if len(size) == 3 else ()):
        raise ValueError(
            f'"{key}" are 2-D, and cannot follow a 3-D layer. Draw them into "{MASKS}", or into '
            f'"{PIXELS}" as heat maps. Received: a dict with the key "{key}"'
        )
    move_targets(bundle, resample, forward, matrix, size, fill)
    move_pictures(bundle, resample, fill, interpolation, off_grid, stored=stored)


def move_targets(
    bundle: Bundle,
    resample: Callable,
    forward: Callable,
    backward: Callable,
    size: Size,
    fill: Fill,
    per_side: int = 1,
) -> None:
    """Apply a warp to masks, weights, keypoints and boxes. `move_pictures` comes after it.

    Args:
        bundle: Changed in place.
        resample: Warps a tensor, given `interpolation`, `fill_mode` and `fill_value`.
        forward: Takes points of the input to homogeneous points of the output.
        backward: Takes points of the output to the input.
        size: The output's size.
        fill: What lies beyond the input.
        per_side: How many straight pieces stand in for the side of a box.
    """

    def nearest(x: Tensor, value: float) -> Tensor:
        _check_fits("mask_fill_value", value, tensors.dtype_of(x), "masks")
        return resample(x, interpolation="nearest", fill_mode=fill.mode, fill_value=value)

    def sizes() -> Any:
        return tuple(tuple(map(tensors.as_float, sides)) for sides in (bundle.size, size))

    bundle.update_masks(lambda mask: nearest(mask, fill.mask_value))
    bundle.update_weights(by_sample=None, by_pixel=lambda weights: nearest(weights, 0.0))
    bundle.update_keypoints(lambda points: keypoints.move(points, forward, sizes()[1]))
    bundle.update_boxes(
        lambda edges: boxes.move(edges, forward, backward, sizes(), per_side),
        lambda edges: boxes.share_in_view(edges, forward, sizes(), per_side),
        size,
    )


def move_pictures(
    bundle: Bundle,
    resample: Callable,
    fill: Fill,
    interpolation: str,
    off_grid: str | None = None,
    **for_images: Any,
) -> None:
    """Apply a warp to what is interpolated: the pixel targets, and the images.

    A move by whole pixels of the images falls between those of a coarser target, which then takes
    the interpolation `off_grid`. `for_images` are further keywords of the images' `resample`.
    """

    def move_target(x: Tensor) -> Tensor:
        value = fill.value if fill.pixel_value is None else fill.pixel_value
        if fill.pixel_value is None and value != 0:
            warnings.warn(
                f'The "pixel_targets" are filled as the images are, with {value:g}. Say what they '
                f"should hold outside the image with `{_PIXEL_FILL}`, such as 0 for heat maps.",
                stacklevel=2,
            )
        _check_fits(_PIXEL_FILL, value, tensors.dtype_of(x), "pixel targets")
        own = interpolation if bundle.shares_grid(x) else off_grid or interpolation

        def move(values: Tensor) -> Tensor:
            return resample(values, interpolation=own, fill_mode=fill.mode, fill_value=value)

        return move(x) if own == "nearest" else tensors.through_floats(move, x)

    bundle.update_pixel_targets(move_target)
    options = {"fill_mode": fill.mode, "fill_value": fill.value, **for_images}
    bundle.images = resample(bundle.images, interpolation=interpolation, **options)


def _check_fits(name: str, value: float, dtype: str, kind: str) -> None:
    if "float" in dtype:
        return
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not low <= value <= high or value != int(value):
        arguments.refuse(name, f"a value that {dtype} {kind} can hold", value)
