"""The RandomElasticTransform3D layer."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.geometry.base import GeometricLayer
from keras_gpu_sources.layers.geometry.moves import Move, Sampling
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.layers.targets.context import Context
from keras_gpu_sources.ops import distributions
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Size
from keras_gpu_sources.ops.waves import Waves

_MAX_LENGTH = 2**16  # in voxels


@register
class RandomElasticTransform3D(GeometricLayer):
    """Bends each volume by a smooth random displacement.

    Both lengths are in voxels. For thick slices give three, for the depth, the height and the
    width: a sample lies at the same place in all three ranges. The volume does not fold over
    while `magnitude` is below about a quarter of `smoothness`.

    Args:
        magnitude: The range of the displacement's standard deviation along each axis. One number is
            the range from 0 to it.
        smoothness: The displacement varies like noise under a gaussian blur of this sigma. A
            number, or a range.
        fill_mode: "reflect", "mirror", "nearest", "wrap" or "constant". By default "reflect", or
            "constant" if `fill_value` is not 0.
        interpolation: "trilinear" or "nearest". Masks always take the nearest voxel.
        fill_value: What lies outside the volume when `fill_mode="constant"`. Masks get the keyword
            `mask_fill_value`, 0 by default.
        seed: Fixes the draws.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        p: The chance that a sample is changed.

    Examples:
        >>> depths = np.tile(np.arange(50).reshape(1, 50, 1, 1, 1), (1, 1, 4, 4, 1))
        >>> layer = kgs.layers.RandomElasticTransform3D((2, 2), smoothness=8, seed=0)
        >>> [round(float(value)) for value in layer(depths)[0, 10::10, 0, 0, 0]]  # were 10, ... 40
        [13, 22, 31, 39]
    """

    spatial_axes = 3

    def __init__(
        self,
        magnitude: float | Sequence,
        smoothness: float | Sequence,
        *,
        fill_mode: str | None = None,
        interpolation: str = "trilinear",
        fill_value: float = 0.0,
        seed: int | None = None,
        data_format: str | None = None,
        p: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            fill_mode=fill_mode,
            interpolation=interpolation,
            fill_value=fill_value,
            seed=seed,
            data_format=data_format,
            p=p,
            **kwargs,
        )
        from_zero = functools.partial(arguments.range_from_zero, high=_MAX_LENGTH)
        self.magnitude = arguments.for_each_axis("magnitude", magnitude, from_zero)
        self.smoothness = arguments.for_each_axis("smoothness", smoothness, _smoothness)

    def make_sampling(self, context: Context) -> Sampling:
        return dataclasses.replace(super().make_sampling(context), bends=True)

    def draw_move(self, bundle: Bundle, size: Size) -> Move:
        draws, changed = self.start_draws(bundle.samples)
        deviations = distributions.in_step(draws, self.magnitude[::-1])
        waves = Waves.draw(draws, distributions.in_step(draws, self.smoothness[::-1]), deviations)
        if changed is not None:
            waves = waves.where(changed, None)
        sampling = self.make_sampling(bundle.context)
        return Move(Homography.identity(3), size, sampling, (changed,), (changed,), waves=waves)


def _smoothness(name: str, value: Any) -> Range:
    low, high = sorted(arguments.pair(name, value, 0.01, _MAX_LENGTH))
    return low, high
