"""The ContrastLimitedAdaptiveHistogramEqualization layer."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core.base import ImageLayer, register
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.ops import histograms


@register
class ContrastLimitedAdaptiveHistogramEqualization(ImageLayer):
    """CLAHE: equalizes each channel tile by tile, in training and at inference.

    Each pixel blends the results of the four nearest tiles. NaN and values outside `value_range`
    are not counted, and stay as they are.

    Args:
        value_range: The `(low, high)` of the pixel values, by default (0, 255). It has 256 bins.
        clip_limit: How many times the mean count a bin may hold. This bounds the gain in
            contrast, and so in noise. 0 is no limit.
        tile_grid_size: The number of tiles, as `(down, across)` or one number for both. At most
            128 each way.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.

    Examples:
        >>> layer = kgs.layers.ContrastLimitedAdaptiveHistogramEqualization(
        ...     clip_limit=0, tile_grid_size=1
        ... )
        >>> image = np.reshape([0.0, 1.0, 2.0, 3.0], (1, 4, 1))
        >>> [round(float(value)) for value in layer(image)[0, :, 0]]
        [0, 85, 170, 255]
    """

    def __init__(
        self,
        value_range: Range | None = None,
        clip_limit: float = 4.0,
        tile_grid_size: int | tuple[int, int] = (8, 8),
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format=data_format, **kwargs)
        self.set_value_range(value_range)
        self.clip_limit = arguments.number("clip_limit", clip_limit, 0, histograms.MAX_CLIP_LIMIT)
        down, across = (
            arguments.integer("tile_grid_size", tiles)
            for tiles in arguments.pair("tile_grid_size", tile_grid_size, 1, histograms.MAX_TILES)
        )
        self.tile_grid_size = (down, across)

    def update_bundle(self, bundle: Bundle) -> None:
        bundle.images = histograms.equalize_tiles(
            bundle.images,
            value_range=tuple(self.value_range),
            clip_limit=self.clip_limit,
            grid=tuple(self.tile_grid_size),
        )
