"""The RandomCrop3D layer."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_gpu_sources import arguments
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.geometry import sizes
from keras_gpu_sources.layers.geometry.base import GeometricLayer
from keras_gpu_sources.layers.geometry.moves import Sampling
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.layers.targets.context import Context
from keras_gpu_sources.ops import distributions
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Scalar, Size


@register
class RandomCrop3D(GeometricLayer):
    """Cuts a block of a fixed size from each volume. At inference it takes the centre.

    From a volume that is too small, the largest block of the right shape is enlarged. In a
    `Pipeline`, the 3-D geometry before this layer is computed for the block's voxels only.

    Args:
        size: The output's `(depth, height, width)`, or one number for a cube.
        foreground: The chance that a block is centred on a voxel whose mask is not 0, as nearly as
            fits in the volume. It needs masks, and goes by the first. The layer then shares no
            resample with its neighbours.
        seed: Fixes the draws.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        p: The chance that a sample's block is random. The others get the centre.

    Examples:
        >>> volumes = np.arange(27).reshape(1, 3, 3, 3, 1)
        >>> centre = kgs.layers.RandomCrop3D((3, 1, 1))(volumes, training=False)
        >>> keras.ops.convert_to_numpy(centre).ravel().tolist()
        [4.0, 13.0, 22.0]
    """

    spatial_axes = 3
    looks_outside = False
    fixes_size = True

    def __init__(
        self,
        size: int | Sequence[int],
        foreground: float = 0.0,
        *,
        seed: int | None = None,
        data_format: str | None = None,
        p: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed=seed, data_format=data_format, p=p, **kwargs)
        side = functools.partial(arguments.integer, low=1, high=arguments.MAX_CROP_SIDE)
        self.size = arguments.for_each_axis("size", size, side)
        self.foreground = arguments.number("foreground", foreground, 0.0, 1.0)
        if math.prod(self.size) > arguments.MAX_CROP_PIXELS:
            arguments.refuse("size", f"at most {arguments.MAX_CROP_PIXELS} voxels in all", size)

    def size_after(self, size: Size) -> Size:
        return tuple(self.size)

    def matrix(self, draws: Draws, *size: Scalar) -> Homography:  # type: ignore[override]
        return sizes.draw_window(draws, self, size)

    def plan_resample(self, context: Context) -> Sampling | None:
        # The draw reads the masks, which the layers before it must have moved by then.
        return None if self.foreground else super().plan_resample(context)

    def draw_matrix(self, draws: Draws, size: Size, bundle: Bundle) -> Homography:
        anywhere = super().draw_matrix(draws, size, bundle)
        if not self.foreground:
            return anywhere
        masks = bundle.masks()
        if not masks:
            raise ValueError(
                '`foreground` needs "segmentation_masks". Give a dict with them, or name them in '
                f"the `targets` of `Augmented`. Received: foreground={self.foreground}"
            )
        flags = native.cast(ops.any(native.cast(masks[0], "float32") != 0, axis=-1), "float32")
        voxel, found = distributions.position_among(draws, flags)
        chosen = found & draws.chance(self.foreground)
        return sizes.window_around(self, size, voxel).where(chosen, anywhere)

    def matrix_at_inference(self, size: Size) -> Homography:
        return sizes.center_of(self, size)

    def moves_whole_pixels(self, size: Size) -> bool:
        return sizes.is_known_to_fit(self, size)
