"""Giving each sample of a batch the operation that it picked, and Keras's set of operations."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from keras_gpu_sources.layers.geometry import moving
from keras_gpu_sources.layers.geometry.moves import Move
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.ops import clips, color, distributions, histograms, ranges, tensors
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Scalar, Tensor

NUM_WARPS = 3
NUM_COLOR_OPS = 8


def apply_picked(
    layer: Any, bundle: Bundle, picked: Tensor, warps: list[Homography], colored: Tensor
) -> None:
    """Warp the samples that picked one of `warps`, by its number, and give the others `colored`."""
    matrix, others = Homography(), bundle.copy()
    for i, warp in enumerate(warps):
        matrix = warp.where(picked == i, matrix)
    warped = (picked >= 0) & (picked < len(warps))
    others.images = colored
    move = Move(matrix, bundle.size, layer.make_sampling(bundle.context), (warped,), (warped,))
    moving.apply(bundle, move, skipped=others)


def pick_color_ops(images: Tensor, picked: Tensor, color_ops: Iterable[Callable]) -> Tensor:
    """Every operation runs on the whole batch, and each sample keeps the one that it picked."""
    result = images
    for i, operation in enumerate(color_ops):
        result = tensors.select(picked == i, operation(images), result)
    return result


def histogram_ops(frames: Scalar) -> list[Callable]:
    """Auto-contrast and equalization, by the histogram of the whole image or clip."""

    def of_each_sample(function: Callable, images: Tensor, value_range: Any) -> Tensor:
        bound = functools.partial(function, value_range=tuple(value_range))
        return clips.as_one_image(bound, images, frames)

    def stretch(images: Tensor, value_range: Any) -> Tensor:
        # Unlike the layer this is off at inference, so it must not bring values into the range.
        stretched = color.auto_contrast(images, value_range, is_random=True)
        return ranges.where_inside(images, value_range, stretched, images)

    functions = (stretch, histograms.equalize)
    return [functools.partial(of_each_sample, function) for function in functions]


def bits_kept(strength: float) -> int:
    """By posterization. Fewer than 4 would turn a dim image black."""
    return max(4, 8 - int(8 * strength))


def apply_keras_operation(
    layer: Any,
    bundle: Bundle,
    draws: Draws,
    picked: Tensor,
    first_color_op: int = 0,
    warps: bool = True,
) -> None:
    """One of the operations of Keras's `RandAugment`: a warp, or a change of colour.

    The warps are numbered first, and then the others from `first_color_op` on. A sample that picked
    any other number stays as it is.
    """
    first, second = draws.uniform(*layer.factor), draws.uniform(*layer.factor)
    low, high = layer.factor
    gain = draws.uniform(1 - low, 1 + high)
    color_ops: list[Callable] = [
        functools.partial(color.adjust_brightness, amount=first),
        functools.partial(desaturate_rgb, amount=first),
        functools.partial(color.adjust_contrast, gain=gain, frames=draws.frames),
        functools.partial(color.adjust_sharpness, amount=first),
        functools.partial(color.posterize, bits=bits_kept(high)),
        functools.partial(color.solarize, addition=first, threshold=second),
        *histogram_ops(draws.frames),
    ]
    color_ops = [
        functools.partial(op, value_range=layer.value_range) for op in color_ops[first_color_op:]
    ]
    colored = pick_color_ops(bundle.images, picked - NUM_WARPS, color_ops)
    if not warps:
        bundle.images = colored
        return
    height, width = map(tensors.as_float, bundle.size)
    sign = distributions.sign(draws)
    matrices = [
        Homography.affine(xy=sign * first, yx=sign * second, pivot=(0.5, 0.5)),
        Homography.affine(shift=(-first * width, -second * height)),
        Homography.rotation(first, height, width),
    ]
    apply_picked(layer, bundle, picked, matrices, colored)


def desaturate_rgb(images: Tensor, amount: Tensor, value_range: Any) -> Tensor:
    return color.desaturate(images, amount, value_range) if images.shape[-1] == 3 else images
