"""What the layers with a fixed output size share."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.layers.base import ImageLayer
from keras_gpu_sources.ops import tensors
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Scalar, Size


class FixedSizeLayer(ImageLayer):
    """A layer that draws nothing, and gives images of one size in training and at inference."""

    fixes_size = True

    def __init__(self, height: int, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.height, self.width = checked(height, width)

    def size_after(self, size: Size) -> Size:
        return self.height, self.width


def checked(height: Any, width: Any) -> tuple[int, int]:
    height = arguments.integer("height", height, 1, arguments.MAX_CROP_SIDE)
    width = arguments.integer("width", width, 1, arguments.MAX_CROP_SIDE)
    if height * width > arguments.MAX_CROP_PIXELS:
        raise ValueError(
            f"`height * width` must be at most {arguments.MAX_CROP_PIXELS}. "
            f"Received: height={height}, width={width}"
        )
    return height, width


def crop_window(crop: Any, height: Scalar, width: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """Input pixels for each output pixel of `crop`, and the whole rows and columns left over."""
    zoom = tensors.minimum(tensors.minimum(height / crop.height, width / crop.width), 1.0)
    # The margin keeps a side that the window fills exactly from rounding to -1.
    spare_y, spare_x = height - zoom * crop.height, width - zoom * crop.width
    return zoom, tensors.floor(spare_y + 1e-2), tensors.floor(spare_x + 1e-2)


def center_of(crop: Any, height: Scalar, width: Scalar) -> Homography:
    zoom, spare_y, spare_x = crop_window(crop, height, width)
    shift = (tensors.floor(spare_x / 2), tensors.floor(spare_y / 2))
    return Homography.affine(xx=zoom, yy=zoom, shift=shift)


def is_known_to_fit(crop: Any, height: Scalar, width: Scalar) -> bool:
    known = tensors.is_known(height) and tensors.is_known(width)
    return known and height >= crop.height and width >= crop.width
