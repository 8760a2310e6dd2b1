"""Applying a move: one resample for the images, and how their targets follow it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_gpu_sources import arguments
from keras_gpu_sources.layers.geometry.moves import PIXEL_FILL, Fill, Move, any_of
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.layers.targets.data_dict import (
    BOXES,
    KEYPOINTS,
    MASKS,
    PIXELS,
    WEIGHTS,
)
from keras_gpu_sources.ops import boxes, keypoints, resizing, tensors, warping
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Size, Tensor
from keras_gpu_sources.ops.waves import Waves

_NO_FILL = Fill("nearest")


def apply(bundle: Bundle, move: Move, skipped: Bundle | None = None) -> None:
    """Resample `bundle`. The samples that `move` skips are as at inference, or as in `skipped`."""
    move, skipped = move.evaluated(bundle.count), skipped or bundle.copy()
    changed = any_of(move.changes)
    if changed is not None and move.at_inference:
        apply(skipped, move.at_inference)
    _resample(bundle, move, changed if move.blends else None, skipped)
    if changed is not None:
        # The nearest pixel of a mask or a weight is exact already, unless it was resized.
        resized = (MASKS, WEIGHTS) if move.sampling.crop and move.blends else ()
        bundle.select(changed, skipped, (PIXELS, BOXES, KEYPOINTS, *resized))


def _resample(bundle: Bundle, move: Move, changed: Tensor | None, skipped: Bundle) -> None:
    """The images that are not `changed` become those of `skipped`."""
    bundle.refuse_spatial_labels()
    for key in filter(bundle.has, (BOXES, KEYPOINTS) if len(move.size) == 3 else ()):
        raise ValueError(
            f'"{key}" are 2-D, and cannot follow a 3-D layer. Draw them into "{MASKS}", or into '
            f'"{PIXELS}" as heat maps. Received: a dict with the key "{key}"'
        )
    matrix, size, sampling, exact = move.matrix, move.size, move.sampling, bundle.copy()
    fill, interpolation = sampling.fill or _NO_FILL, sampling.interpolation or "bilinear"
    off_grid = interpolation if sampling.crop else None
    interpolation = interpolation if move.blends else "nearest"
    # A sample that is only flipped or cropped is as exact as without the other layers.
    blended = any_of(move.blends) if move.has_whole and interpolation != "nearest" else None
    resample = _resampler(bundle, matrix, size, bool(sampling.antialias), move.waves)
    copy = _resampler(exact, matrix, size)

    def forward(x: Tensor, y: Tensor) -> tuple:
        return matrix.inverse().homogeneous(x, y)

    for pairs, chosen in move.swaps:
        bundle.update_keypoints(functools.partial(keypoints.swap, pairs=pairs, chosen=chosen))
    move_targets(bundle, resample, forward, matrix, size, fill)
    move_pixel_targets(bundle, resample, fill, interpolation, off_grid)
    if blended is not None:
        move_pixel_targets(exact, copy, _NO_FILL, "nearest", off_grid)
        bundle.select(blended, exact, (PIXELS,))

    options = {"interpolation": interpolation, **fill.options}
    if move.waves or sampling.antialias:
        images = resample(bundle.images, **options)
        if blended is not None:
            copied = copy(exact.images, interpolation="nearest", **_NO_FILL.options)
            images = tensors.select(blended, images, copied)
        bundle.images = (
            images if changed is None else tensors.select(changed, images, skipped.images)
        )
    else:
        others = None if changed is None else skipped.pixels
        samples = warping.Samples(blended, changed, others)
        bundle.images = warping.warp_images(bundle.pixels, matrix, size, samples, **options)


def _resampler(
    bundle: Bundle,
    matrix: Homography,
    size: Size,
    antialias: bool = False,
    waves: Waves | None = None,
) -> Callable:
    """What warps the images, or a target of any resolution. Only upright windows antialias."""
    bend = waves and waves.warper(matrix, size)

    def resample(x: Tensor, *, interpolation: str, **fill: Any) -> Tensor:
        own, own_size, own_bend = matrix, bundle.size_for(x, size), bend
        if scale := bundle.scale_of(x):
            to_target = Homography.upright(scale[::-1])
            from_target = Homography.upright(tensors.ratios(size, own_size)[::-1])
            own = to_target.times(matrix).times(from_target)
            own_bend = waves and waves.at(from_target).through(to_target).warper(own, own_size)
        if own_bend:
            return own_bend(x, interpolation=interpolation, **fill)
        if not antialias or interpolation == "nearest":
            return warping.warp(x, own, own_size, interpolation=interpolation, **fill)
        across, _, left, _, down, top = own.entries[:6]
        height, width = map(tensors.as_float, own_size)
        spans = resizing.Span(top, down * height), resizing.Span(left, across * width)
        return resizing.resize(x, spans, own_size, interpolation=interpolation, antialias=True)

    return resample


def move_targets(
    bundle: Bundle,
    resample: Callable,
    forward: Callable,
    backward: Callable,
    size: Size,
    fill: Fill,
    per_side: int = 1,
) -> None:
    """Apply a warp to masks, weights, keypoints and boxes. The images come after their targets.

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


def move_pixel_targets(
    bundle: Bundle,
    resample: Callable,
    fill: Fill,
    interpolation: str,
    off_grid: str | None = None,
) -> None:
    """Apply a warp to the targets that are interpolated.

    A move by whole pixels of the images falls between those of a coarser target, which then takes
    the interpolation `off_grid`.
    """

    def move_target(x: Tensor) -> Tensor:
        if fill.pixel_value is None and fill.value != 0:
            raise ValueError(
                f'Say what the "{PIXELS}" should hold outside the image with `{PIXEL_FILL}`: the '
                f"images' fill for pictures, or 0 for heat maps. "
                f"Received: fill_value={fill.value:g}"
            )
        value = fill.pixel_value or 0.0
        _check_fits(PIXEL_FILL, value, tensors.dtype_of(x), "pixel targets")
        own = interpolation if bundle.shares_grid(x) else off_grid or interpolation

        def move(values: Tensor) -> Tensor:
            return resample(values, interpolation=own, fill_mode=fill.mode, fill_value=value)

        return move(x) if own == "nearest" else tensors.through_floats(move, x)

    bundle.update_pixel_targets(move_target)


def _check_fits(name: str, value: float, dtype: str, kind: str) -> None:
    if "float" in dtype:
        return
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not low <= value <= high or value != int(value):
        arguments.refuse(name, f"a value that {dtype} {kind} can hold", value)
