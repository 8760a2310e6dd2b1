"""The RandAugment layer."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.geometry.base import GeometricLayer
from keras_gpu_sources.layers.policies import operations
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.ops import distributions, tensors


@register
class RandAugment(GeometricLayer):
    """Applies a few of eleven operations to each image, picked for that image.

    The operations are Keras's: shear, translation, rotation, brightness,
    desaturation (of RGB images), contrast, sharpness, posterization, solarization, auto-contrast
    and equalization. Masks, boxes and keypoints follow the first three. The strengths are Keras's
    too, but posterization keeps from 8 bits at a `factor` of 0 down to 4 at 0.5 and above.

    Args:
        value_range: The `(low, high)` of the pixel values, by default (0, 255). Values that arrive
            within it are clipped to it.
        num_ops: How many operations each image gets, one after another.
        factor: The range of each operation's strength, within 0 to 1. One number is the range from
            0 to it.
        interpolation: "bilinear" or "nearest". Masks always take the nearest pixel.
        seed: Fixes the draws.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        p: The chance that a sample is changed.
        fill_mode: "reflect", "mirror", "nearest", "wrap" or "constant". By default "reflect", or
            "constant" with boxes, keypoints or a `fill_value` that is not 0.
        fill_value: What lies outside the image when `fill_mode="constant"`. Masks get the keyword
            `mask_fill_value`, 0 by default.

    Examples:
        >>> images = np.tile(np.reshape([41.0, 82.0, 123.0, 160.0], (1, 1, 4, 1)), (2, 1, 1, 1))
        >>> layer = kgs.layers.RandAugment(num_ops=1, factor=(0.25, 0.25), seed=4)
        >>> augmented = keras.ops.convert_to_numpy(layer(images))  # 6 bits kept, solarized
        >>> print(augmented[:, 0, :, 0].round().astype(int))
        [[ 40  80 120 160]
         [150 109  68  31]]
    """

    def __init__(
        self,
        value_range: Range | None = None,
        num_ops: int = 2,
        factor: float | Range = 0.5,
        interpolation: str = "bilinear",
        seed: int | None = None,
        data_format: str | None = None,
        *,
        p: float = 1.0,
        fill_mode: str | None = None,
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
        self.set_value_range(value_range)
        self.num_ops = arguments.integer("num_ops", num_ops, 0, arguments.MAX_NUM_OPS)
        self.factor = arguments.range_from_zero("factor", factor)

    def update_bundle(self, bundle: Bundle) -> None:
        draws, changed = self.start_draws(bundle.samples, bundle.frames)
        for _ in range(self.num_ops):
            picked = distributions.whole(draws, operations.NUM_WARPS + operations.NUM_COLOR_OPS)
            if changed is not None:
                picked = tensors.fill_where(~changed, -1.0, picked)
            operations.apply_keras_operation(self, bundle, draws, picked)
