"""The RandomResizedCrop layer."""

import dataclasses
from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core import configs
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.geometry import sizes
from keras_gpu_sources.layers.geometry.base import GeometricLayer
from keras_gpu_sources.layers.geometry.moves import Sampling
from keras_gpu_sources.layers.targets.context import Context
from keras_gpu_sources.ops import tensors
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Scalar, Size


@register
class RandomResizedCrop(GeometricLayer):
    """Cuts a window of random area and shape from each image, and resizes it.

    This is the crop of Inception and SimCLR. At inference it resizes the largest centred window
    that has the output's shape.

    Args:
        height: The output's height.
        width: The output's width.
        scale: The range of the window's share of the image's area.
        ratio: The range of the window's width over its height, drawn on a log scale.
        interpolation: "bilinear" or "nearest". Masks always take the nearest pixel.
        seed: Fixes the draws.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        p: The chance that a sample's window is random. The others are treated as at inference.
        antialias: Widen the filter as much as each window shrinks, as Pillow does. It has no effect
            on "nearest". A `Pipeline` then merges the layer with flips only.

    Examples:
        >>> image = np.arange(16).reshape(4, 4, 1)  # a quarter of it is enlarged to 4 x 4
        >>> options = {"scale": (0.25, 0.25), "ratio": (1, 1), "interpolation": "nearest"}
        >>> layer = kgs.layers.RandomResizedCrop(4, 4, seed=0, **options)
        >>> print(keras.ops.convert_to_numpy(layer(image))[..., 0].round().astype(int))
        [[ 6  6  7  7]
         [ 6  6  7  7]
         [10 10 11 11]
         [10 10 11 11]]
    """

    looks_outside = False
    fixes_size = True

    def __init__(
        self,
        height: int,
        width: int,
        scale: Range = (0.08, 1.0),
        ratio: Range = (3 / 4, 4 / 3),
        interpolation: str = "bilinear",
        seed: int | None = None,
        data_format: str | None = None,
        *,
        p: float = 1.0,
        antialias: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed=seed, data_format=data_format, p=p, **kwargs)
        self.height, self.width = sizes.checked(height, width)
        self.scale = arguments.positive_range("scale", scale, 1.0)
        self.ratio = arguments.positive_range("ratio", ratio)
        self.interpolation = arguments.interpolation(interpolation)
        self.antialias = arguments.flag("antialias", antialias, ValueError)
        if antialias and not configs.is_ours(type(self).matrix):
            arguments.refuse("antialias", "False in a subclass with its own `matrix`", antialias)

    def size_after(self, size: Size) -> Size:
        return self.height, self.width

    def make_sampling(self, context: Context) -> Sampling:
        antialias = self.antialias and self.interpolation != "nearest"
        return dataclasses.replace(super().make_sampling(context), antialias=antialias)

    def matrix(self, draws: Draws, height: Scalar, width: Scalar) -> Homography:
        # Both draws are held to what fits in the image, so no window needs a second try.
        narrowest, widest = self.ratio
        largest = tensors.minimum(width * width / narrowest, height * height * widest)
        low, high = (tensors.minimum(share * height * width, largest) for share in self.scale)
        area = draws.uniform(low, high)
        low = tensors.log(tensors.maximum(area / (height * height), narrowest))
        high = tensors.log(tensors.minimum(width * width / area, widest))
        across = tensors.sqrt(area * tensors.exp(draws.uniform(low, high)))
        down = area / across
        shift = (draws.uniform(0.0, width - across), draws.uniform(0.0, height - down))
        return Homography.affine(xx=across / self.width, yy=down / self.height, shift=shift)

    def matrix_at_inference(self, size: Size) -> Homography:
        height, width = size
        zoom = tensors.minimum(height / self.height, width / self.width)
        shift = ((width - zoom * self.width) / 2, (height - zoom * self.height) / 2)
        return Homography.affine(xx=zoom, yy=zoom, shift=shift)
