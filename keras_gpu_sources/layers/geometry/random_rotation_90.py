"""The RandomRotation90 layer."""

from typing import Any

from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.geometry.base import GeometricLayer
from keras_gpu_sources.ops import distributions, tensors
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Scalar, Size


@register
class RandomRotation90(GeometricLayer):
    """Turns each image by 0, 1, 2 or 3 quarter turns, with equal chances.

    A square image keeps every value exactly. Any other keeps its shape, as in `RandomRotation`, so
    a quarter turn cuts off its ends and fills its sides.

    Args:
        seed: Fixes the draws.
        p: The chance that a sample draws a turn at all.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        **kwargs: For images that are not square, the fill and interpolation of `GeometricLayer`.

    Examples:
        >>> images = np.tile(np.reshape([1, 2, 3, 4], (2, 2, 1)), (32, 1, 1, 1))
        >>> turned = keras.ops.convert_to_numpy(kgs.layers.RandomRotation90(seed=0)(images))
        >>> np.unique(turned.reshape(32, 4), axis=0).astype(int).tolist()
        [[1, 2, 3, 4], [2, 4, 1, 3], [3, 1, 4, 2], [4, 3, 2, 1]]
    """

    def __init__(
        self,
        *,
        seed: int | None = None,
        p: float = 1.0,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed=seed, p=p, data_format=data_format, **kwargs)

    def matrix(self, draws: Draws, height: Scalar, width: Scalar) -> Homography:
        quarters = distributions.whole(draws, 4.0)
        cos, sin = abs(quarters - 2) - 1, 1 - abs(quarters - 1)  # exact, unlike `ops.cos`
        return Homography.affine(cos, -sin, sin, cos, pivot=(width / 2, height / 2))

    def moves_whole_pixels(self, size: Size) -> bool:
        return all(map(tensors.is_known, size)) and size[0] == size[1]
