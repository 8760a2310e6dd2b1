"""The RandomCrop layer."""

from typing import Any

from keras_gpu_sources.layers.base import register
from keras_gpu_sources.layers.geometry.base import CropLayer
from keras_gpu_sources.ops import distributions, tensors
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Scalar


@register
class RandomCrop(CropLayer):
    """Cuts a window of a fixed size from each image. At inference it takes the centre.

    From an image that is too small, the largest window of the right shape is enlarged.

    Args:
        height: The output's height.
        width: The output's width.
        seed: Fixes the draws.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        name: The layer's name.
        p: The chance that a sample's window is random. The others get the centre.

    Example:
        >>> layer = kgs.layers.RandomCrop(6, 4)
        >>> tuple(layer(np.zeros((4, 8, 8, 3))).shape)
        (4, 6, 4, 3)
    """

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
        super().__init__(
            height=height, width=width, seed=seed, data_format=data_format, name=name, p=p, **kwargs
        )

    def matrix(self, draws: Draws, height: Scalar, width: Scalar) -> Homography:
        zoom, spare_y, spare_x = self._window(height, width)
        shift = (distributions.whole(draws, spare_x + 1), distributions.whole(draws, spare_y + 1))
        return Homography.affine(xx=zoom, yy=zoom, shift=shift)

    def resting_matrix(self, height: Scalar, width: Scalar) -> Homography:
        zoom, spare_y, spare_x = self._window(height, width)
        return Homography.affine(
            xx=zoom, yy=zoom, shift=(tensors.floor(spare_x / 2), tensors.floor(spare_y / 2))
        )

    def moves_whole_pixels(self, height: Scalar, width: Scalar) -> bool:
        known = tensors.is_known(height) and tensors.is_known(width)
        return known and height >= self.height and width >= self.width

    def _window(self, height: Scalar, width: Scalar) -> tuple[Scalar, Scalar, Scalar]:
        """Input pixels for each output pixel, and the whole rows and columns left over."""
        zoom = tensors.minimum(tensors.minimum(height / self.height, width / self.width), 1.0)
        # The margin keeps a side that the window fills exactly from rounding to -1.
        spare_y, spare_x = height - zoom * self.height, width - zoom * self.width
        return zoom, tensors.floor(spare_y + 1e-2), tensors.floor(spare_x + 1e-2)
