"""The RandAugment layer."""

from collections.abc import Iterator
from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers import passing_over
from keras_gpu_sources.layers.base import register
from keras_gpu_sources.layers.bundle import Bundle
from keras_gpu_sources.layers.geometry.base import ResamplingLayer
from keras_gpu_sources.layers.geometry.moving import move_by_matrix
from keras_gpu_sources.ops import color, distributions, tensors
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Tensor

_NUM_WARPS = 3
_NUM_TONES = 8


@register
class RandAugment(ResamplingLayer):
    """Applies a few of eleven operations to each image, picked for that image.

    The operations and their strengths are Keras's: shear, translation, rotation, brightness,
    desaturation (of RGB images), contrast, sharpness, posterization, solarization, auto-contrast
    and equalization. Masks, boxes and keypoints follow the first three.

    Args:
        value_range: The `(low, high)` of the pixel values. The result is clipped to it.
        num_ops: How many operations each image gets, one after another.
        factor: The range of each operation's strength, within 0 to 1. One number is the range from
            0 to it.
        interpolation: "bilinear" or "nearest". Masks always take the nearest pixel.
        seed: Fixes the draws.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        p: The chance that a sample is changed.
        fill_mode: "reflect", "mirror", "nearest", "wrap" or "constant". With boxes use "constant",
            since an object's reflection gets no box.
        fill_value: What lies outside the image when `fill_mode="constant"`. Masks get the keyword
            `mask_fill_value`, 0 by default.

    Example:
        >>> layer = kgs.layers.RandAugment(num_ops=2, factor=0.3)
        >>> tuple(layer(np.zeros((4, 8, 8, 3))).shape)
        (4, 8, 8, 3)
    """

    clips_to_value_range = True

    def __init__(
        self,
        value_range: Range = (0, 255),
        num_ops: int = 2,
        factor: float | Range = 0.5,
        interpolation: str = "bilinear",
        seed: int | None = None,
        data_format: str | None = None,
        *,
        p: float = 1.0,
        fill_mode: str = "reflect",
        fill_value: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            interpolation=interpolation,
            fill_mode=fill_mode,
            fill_value=fill_value,
            seed=seed,
            data_format=data_format,
            p=p,
            **kwargs,
        )
        self.value_range = arguments.value_range(value_range)
        self.num_ops = arguments.integer("num_ops", num_ops, 0, arguments.MAX_NUM_OPS)
        self.factor = arguments.range_from_zero("factor", factor)

    def update_bundle(self, bundle: Bundle, training: bool) -> None:
        self.warn_if_clipped(bundle.given_dtype)
        draws, changed = self.start_draws(bundle.count)
        before, fill, interpolation = bundle.copy(), self.outside_fill, self.interpolation
        assert fill and interpolation
        for _ in range(self.num_ops):
            # Every operation runs on the whole batch, and each sample keeps the one it picked.
            picked = distributions.whole(draws, _NUM_WARPS + _NUM_TONES)
            if changed is not None:
                picked = tensors.fill_where(~changed, -1.0, picked)
            strengths = draws.uniform(*self.factor), draws.uniform(*self.factor)
            images = bundle.images
            for i, toned in enumerate(self._tones(images, draws, *strengths)):
                images = tensors.select(picked == _NUM_WARPS + i, toned, images)
            matrix = Homography()
            for i, warp in enumerate(self._warps(bundle, draws, *strengths)):
                matrix = warp.where(picked == i, matrix)
            move_by_matrix(bundle, matrix, bundle.size, fill, interpolation)
            bundle.images = tensors.select(
                (picked >= 0) & (picked < _NUM_WARPS), bundle.images, images
            )
        if changed is not None and self.num_ops:
            passing_over.restore_targets(bundle, changed, before)

    def _warps(
        self, bundle: Bundle, draws: Draws, first: Tensor, second: Tensor
    ) -> list[Homography]:
        height, width = map(tensors.as_float, bundle.size)
        sign = distributions.sign(draws)
        return [
            Homography.affine(xy=sign * first, yx=sign * second, pivot=(0.5, 0.5)),
            Homography.affine(shift=(-first * width, -second * height)),
            Homography.rotation(first, height, width),
        ]

    def _tones(
        self, images: Tensor, draws: Draws, first: Tensor, second: Tensor
    ) -> Iterator[Tensor]:
        low, high = self.factor
        limits = self.value_range
        yield color.adjust_brightness(images, first, limits)
        yield color.desaturate(images, first, limits) if images.shape[-1] == 3 else images
        yield color.adjust_contrast(images, draws.uniform(1 - low, 1 + high), limits)
        yield color.adjust_sharpness(images, first, limits)
        yield color.posterize(images, max(1, int(8 * high)), limits)
        yield color.solarize(images, first, second, limits)
        yield color.stretch_contrast(images, limits)
        yield color.equalize(images, limits)
