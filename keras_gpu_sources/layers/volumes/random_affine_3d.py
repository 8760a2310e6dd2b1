"""The RandomAffine3D layer."""

import functools
from collections.abc import Sequence
from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.geometry.base import GeometricLayer
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.homography import Homography, center
from keras_gpu_sources.ops.tensors import Scalar

# The planes across the depth, the height and the width, in x, y and z: as the slices are viewed.
_PLANES = ((0, 1), (0, 2), (1, 2))


@register
class RandomAffine3D(GeometricLayer):
    """Turns each volume about its centre, zooms it, and shifts it.

    Each of the three is a range `(low, high)`; one number, for the range from its negative to it;
    or three of either, for the depth, the height and the width.

    Args:
        rotation: The angle about each axis in turn, in whole turns within -1 to 1. Positive is
            anticlockwise in the slices across that axis, so `(0.1, 0, 0)` is `RandomRotation(0.1)`.
        zoom: Above -1 and up to 1. Positive zooms out: 0.2 shows 1.2 times each side. One range
            keeps shapes as they are, and three are each drawn on their own.
        translation: The shift as a share of each side, within -1 to 1, towards higher indices.
        spacing: A voxel's depth, height and width, in any unit. A turn keeps true shapes.
        fill_mode: "reflect", "mirror", "nearest", "wrap" or "constant". By default "reflect", or
            "constant" if `fill_value` is not 0.
        interpolation: "trilinear" or "nearest". Masks always take the nearest voxel.
        fill_value: What lies outside the volume when `fill_mode="constant"`. Masks get the keyword
            `mask_fill_value`, 0 by default.
        seed: Fixes the draws.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        p: The chance that a sample is changed.

    Examples:
        >>> slices = np.reshape([1, 2, 3, 4], (1, 4, 1, 1, 1))
        >>> deeper = kgs.layers.RandomAffine3D(translation=[(0.25, 0.25), 0, 0], fill_mode="wrap")
        >>> keras.ops.convert_to_numpy(deeper(slices)).ravel().tolist()
        [4.0, 1.0, 2.0, 3.0]
    """

    spatial_axes = 3

    def __init__(
        self,
        rotation: float | Sequence = 0.0,
        zoom: float | Sequence = 0.0,
        translation: float | Sequence = 0.0,
        spacing: float | Sequence[float] = (1, 1, 1),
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
        self.rotation = arguments.for_each_axis("rotation", rotation, arguments.range_about_zero)
        zooms = arguments.for_each_axis("zoom", zoom, arguments.zoom_range)
        self.zoom = zooms if arguments.is_triple(zoom) else zooms[0]
        self.translation = arguments.for_each_axis(
            "translation", translation, arguments.range_about_zero
        )
        length = functools.partial(arguments.number, low=1e-12, high=1e12)
        self.spacing = arguments.for_each_axis("spacing", spacing, length)

    def matrix(self, draws: Draws, *size: Scalar) -> Homography:  # type: ignore[override]
        def drawn(limits: Sequence[float]) -> Scalar:
            value = draws.uniform(*limits)  # even for a range of 0, which so moves no other draw
            return value if any(limits) else 0.0

        matrix, pivot, spacing = Homography.identity(3), center(size), self.spacing[::-1]
        for plane, limits in zip(_PLANES, self.rotation, strict=True):
            turns = drawn(limits)
            if any(limits):
                aspect = spacing[plane[1]] / spacing[plane[0]]
                matrix = matrix.times(Homography.turn(turns, plane, pivot, aspect))
        shift = [-drawn(limits) * side for limits, side in zip(self.translation, size, strict=True)]
        if len(self.zoom) == 3:
            zooms = [1 + drawn(limits) for limits in self.zoom]
        else:
            zooms = [1 + drawn(self.zoom)] * 3
        matrix = matrix.times(Homography.upright(zooms[::-1], pivot=pivot))
        return matrix.times(Homography.upright([1.0] * 3, shift[::-1]))
