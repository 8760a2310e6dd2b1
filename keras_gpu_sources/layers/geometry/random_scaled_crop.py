"""The RandomScaledCrop layer."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.geometry import sizes
from keras_gpu_sources.layers.geometry.base import GeometricLayer
from keras_gpu_sources.ops import tensors
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Scalar, Size


@register
class RandomScaledCrop(GeometricLayer):
    """Scales each image by one factor, and cuts or pads it to a fixed size at a random place.

    This is the "large scale jitter" of detection and segmentation. At inference it is a centred
    letterbox.

    Args:
        height: The output's height.
        width: The output's width.
        scale: The range of the factor. At 1 the image just fits in the output.
        fill_mode: What the padding holds: "constant", "reflect", "mirror", "nearest" or "wrap".
        fill_value: The constant padding. Masks get the keyword `mask_fill_value`, 0 by default.
        interpolation: "bilinear" or "nearest". Masks always take the nearest pixel.
        seed: Fixes the draws.
        p: The chance that a sample's window is random. The others are treated as at inference.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.

    Examples:
        >>> letterbox = kgs.layers.RandomScaledCrop(4, 2)(np.full((4, 4, 1), 7), training=False)
        >>> keras.ops.convert_to_numpy(letterbox)[..., 0].tolist()
        [[0.0, 0.0], [7.0, 7.0], [7.0, 7.0], [0.0, 0.0]]
    """

    fixes_size = True

    def __init__(
        self,
        height: int,
        width: int,
        scale: Range = (0.5, 2.0),
        *,
        fill_mode: str = "constant",
        fill_value: float = 0.0,
        interpolation: str = "bilinear",
        seed: int | None = None,
        p: float = 1.0,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs |= {"fill_mode": fill_mode, "fill_value": fill_value, "interpolation": interpolation}
        super().__init__(seed=seed, p=p, data_format=data_format, **kwargs)
        self.height, self.width = sizes.checked(height, width)
        self.scale = arguments.positive_range("scale", scale)

    def size_after(self, size: Size) -> Size:
        return self.height, self.width

    def matrix(self, draws: Draws, height: Scalar, width: Scalar) -> Homography:
        scale = draws.uniform(*self.scale)
        return self._window(height, width, scale, draws.uniform(), draws.uniform())

    def matrix_at_inference(self, size: Size) -> Homography:
        return self._window(size[0], size[1], 1.0, 0.5, 0.5)

    def _window(
        self, height: Scalar, width: Scalar, scale: Scalar, x: Scalar, y: Scalar
    ) -> Homography:
        """`x` and `y` are the shares of what is cut off, or padded, that lie before the window."""
        zoom = tensors.maximum(height / self.height, width / self.width) / scale
        shift = (x * (width - zoom * self.width), y * (height - zoom * self.height))
        return Homography.affine(xx=zoom, yy=zoom, shift=shift)
