"""Giving each sample of a batch the operation that it picked, and Keras's set of operations."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from keras_gpu_sources.layers import passing_over
from keras_gpu_sources.layers.bundle import Bundle
from keras_gpu_sources.layers.geometry.moving import move_by_matrix
from keras_gpu_sources.ops import color, distributions, tensors
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Tensor

NUM_WARPS = 3
NUM_TONES = 8


def apply_picked(
    layer: Any, bundle: Bundle, picked: Tensor, warps: list[Homography], toned: Tensor
) -> Tensor:
    """Warp the samples that picked one of `warps`, by its number, and give the others `toned`.

    Returns:
        The samples that were warped.
    """
    matrix, before = Homography(), bundle.copy()
    for i, warp in enumerate(warps):
        matrix = warp.where(picked == i, matrix)
    move_by_matrix(bundle, matrix, bundle.size, layer.outside_fill, layer.interpolation)
    warped = (picked >= 0) & (picked < len(warps))
    passing_over.restore_pixel_targets(bundle, warped, before)
    bundle.images = tensors.select(warped, bundle.images, toned)
    return warped


def pick_tones(images: Tensor, picked: Tensor, tones: Iterable[Callable]) -> Tensor:
    """Every tone is made of the whole batch, and each sample keeps the one that it picked."""
    result = images
    for i, tone in enumerate(tones):
        result = tensors.select(picked == i, tone(images), result)
    return result


def apply_kerass(
    layer: Any,
    bundle: Bundle,
    draws: Draws,
    picked: Tensor,
    first_tone: int = 0,
    warps: bool = True,
) -> None:
    """One of the operations of Keras's `RandAugment`: the warps, then the tones from `first_tone`.

    A sample that picked any other number stays as it is.
    """
    first, second = draws.uniform(*layer.factor), draws.uniform(*layer.factor)
    low, high = layer.factor
    tones: list[Callable] = [
        functools.partial(color.adjust_brightness, amount=first),
        functools.partial(desaturate_rgb, amount=first),
        functools.partial(color.adjust_contrast, gain=draws.uniform(1 - low, 1 + high)),
        functools.partial(color.adjust_sharpness, amount=first),
        functools.partial(color.posterize, bits=max(1, int(8 * high))),
        functools.partial(color.solarize, addition=first, threshold=second),
        color.stretch_contrast,
        color.equalize,
    ]
    tones = [functools.partial(tone, value_range=layer.value_range) for tone in tones[first_tone:]]
    toned = pick_tones(bundle.images, picked - NUM_WARPS, tones)
    if not warps:
        bundle.images = toned
        return
    height, width = map(tensors.as_float, bundle.size)
    sign = distributions.sign(draws)
    matrices = [
        Homography.affine(xy=sign * first, yx=sign * second, pivot=(0.5, 0.5)),
        Homography.affine(shift=(-first * width, -second * height)),
        Homography.rotation(first, height, width),
    ]
    apply_picked(layer, bundle, picked, matrices, toned)


def desaturate_rgb(images: Tensor, amount: Tensor, value_range: Any) -> Tensor:
    return color.desaturate(images, amount, value_range) if images.shape[-1] == 3 else images
