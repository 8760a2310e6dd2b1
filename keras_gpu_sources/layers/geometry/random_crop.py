"""The RandomCrop layer."""

from typing import Any

from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.geometry import sizes
from keras_gpu_sources.layers.geometry.base import GeometricLayer
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Scalar, Size


@register
class RandomCrop(GeometricLayer):
    """Cuts a window of a fixed size from each image. At inference it takes the centre.

    From an image that is too small, the largest window of the right shape is enlarged.

    Args:
        height: The output's height.
        width: The output's width.
        seed: Fixes the draws.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        name: The layer's name.
        p: The chance that a sample's window is random. The others get the centre.

    Examples:
        >>> image = np.arange(16).reshape(4, 4, 1)
        >>> layer = kgs.layers.RandomCrop(2, 2, seed=0)
        >>> print(keras.ops.convert_to_numpy(layer(image))[..., 0].round().astype(int))
        [[10 11]
         [14 15]]
        >>> print(keras.ops.convert_to_numpy(layer(image, training=False))[..., 0].astype(int))
        [[ 5  6]
         [ 9 10]]
    """

    looks_outside = False
    fixes_size = True

    def __init__(
        self,
        height: int,
        width: int,
        seed: int | None = None,
        data_format: str | None = None,
        name: str | None = None,
        *,
        p: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed=seed, data_format=data_format, name=name, p=p, **kwargs)
        self.height, self.width = sizes.checked(height, width)

    def size_after(self, size: Size) -> Size:
        return self.height, self.width

    def matrix(self, draws: Draws, height: Scalar, width: Scalar) -> Homography:
        return sizes.draw_window(draws, self, (height, width))

    def matrix_at_inference(self, size: Size) -> Homography:
        return sizes.center_of(self, size)

    def moves_whole_pixels(self, size: Size) -> bool:
        return sizes.is_known_to_fit(self, size)
