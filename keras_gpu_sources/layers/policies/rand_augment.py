"""The RandAugment layer."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers import passing_over
from keras_gpu_sources.layers.base import register
from keras_gpu_sources.layers.bundle import Bundle
from keras_gpu_sources.layers.geometry.base import ResamplingLayer
from keras_gpu_sources.layers.policies import operations
from keras_gpu_sources.ops import distributions, tensors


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

    Examples:
        >>> images = np.tile(np.reshape([40.0, 80.0, 120.0, 160.0], (1, 1, 4, 1)), (2, 1, 1, 1))
        >>> layer = kgs.layers.RandAugment(num_ops=1, factor=(0.25, 0.25), seed=4)
        >>> augmented = keras.ops.convert_to_numpy(layer(images))  # posterized, solarized
        >>> print(augmented[:, 0, :, 0].round().astype(int))
        [[  0  64  64 128]
         [151 111  71  31]]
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
        draws, changed = self.start_draws(bundle.samples, bundle.frames)
        before = bundle.copy()
        for _ in range(self.num_ops):
            picked = distributions.whole(draws, operations.NUM_WARPS + operations.NUM_TONES)
            if changed is not None:
                picked = tensors.fill_where(~changed, -1.0, picked)
            operations.apply_kerass(self, bundle, draws, picked)
        if changed is not None and self.num_ops:
            passing_over.restore_targets(bundle, changed, before)
