"""The RandomElasticTransform layer."""

import math
from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.geometry import moves, moving
from keras_gpu_sources.layers.geometry.base import GeometricLayer
from keras_gpu_sources.layers.targets import data_dict
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.ops import tensors, warping
from keras_gpu_sources.ops.elastic import ElasticField
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Tensor

# Keras's smoothness and strength, as shares of the image's side at `scale=1`.
_SIGMA = 0.05
_DEVIATION = 0.1 / (2 * math.sqrt(math.pi))
_PER_SIDE = 16


@register
class RandomElasticTransform(GeometricLayer):
    """Bends some images by a smooth random displacement.

    Args:
        factor: The range from which each sample's chance of a change is drawn, within 0 to 1. One
            number is the range from 0 to it, so the default changes half of the samples and `(1,
            1)` all.
        scale: The range of the strength, within 0 to 1. At 1 a pixel typically moves by 3% of the
            shorter side along each axis. One number is the range from 0 to it.
        interpolation: "bilinear" or "nearest". Masks always take the nearest pixel.
        fill_mode: "reflect", "mirror", "nearest", "wrap" or "constant". By default "reflect", or
            "constant" with boxes, keypoints or a `fill_value` that is not 0.
        fill_value: What lies outside the image when `fill_mode="constant"`. Masks get the keyword
            `mask_fill_value`, 0 by default.
        value_range: Accepted for Keras's sake. A warp never clips.
        seed: Fixes the draws.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        p: The chance that a sample is changed.

    Examples:
        >>> image = np.tile(np.arange(100).reshape(1, 100, 1), (100, 1, 1))  # each pixel's column
        >>> layer = kgs.layers.RandomElasticTransform((1, 1), scale=(1, 1), seed=0)
        >>> [round(float(value)) for value in layer(image)[50, 10::20, 0]]  # were 10, 30, ... 90
        [8, 29, 50, 71, 89]
    """

    factor_is_chance = True

    def __init__(
        self,
        factor: float | Range = 1.0,
        scale: float | Range = 1.0,
        interpolation: str = "bilinear",
        fill_mode: str | None = None,
        fill_value: float = 0.0,
        value_range: Range = (0, 255),
        seed: int | None = None,
        data_format: str | None = None,
        *,
        p: float = 1.0,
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
        self.factor = arguments.range_from_zero("factor", factor)
        self.scale = arguments.range_from_zero("scale", scale)
        self.value_range = arguments.value_range(value_range)

    def update_bundle(self, bundle: Bundle) -> None:
        draws, changed = self.start_draws(bundle.samples, bundle.frames)
        length = draws.uniform(*self.scale) * tensors.minimum(*map(tensors.as_float, bundle.size))
        if changed is not None:
            length = tensors.fill_where(~changed, 0.0, length)
        field = ElasticField.draw(draws, _SIGMA * length, _DEVIATION * length)
        grid = field.grid(*bundle.size)

        def resample(images: Tensor, **options: Any) -> Tensor:
            scale = bundle.scale_of(images)
            height, width = bundle.size_for(images, bundle.size)
            points = field.grid(height, width, scale) if scale else grid
            return native.merged(lambda x: warping.sample_at(x, points, **options), images)

        def forward(x: Tensor, y: Tensor) -> tuple:
            return (*field.find(x, y), 1.0)

        fill, before = moves.Fill.of(self, bundle.context), bundle.copy()
        bundle.refuse_spatial_labels()
        moving.move_targets(bundle, resample, forward, field, bundle.size, fill, _PER_SIDE)
        moving.move_pixel_targets(bundle, resample, fill, str(self.interpolation))
        if changed is not None:
            bundle.select(changed, before, (data_dict.PIXELS, data_dict.BOXES, data_dict.KEYPOINTS))
        images = bundle.images
        warped = resample(images, interpolation=self.interpolation, **fill.options)
        bundle.images = native.materialize(tensors.select(changed, warped, images))
