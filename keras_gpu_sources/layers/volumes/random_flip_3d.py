"""The RandomFlip3D layer."""

from collections.abc import Sequence
from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.geometry.base import GeometricLayer
from keras_gpu_sources.layers.geometry.random_flip import flips
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Scalar, Size


@register
class RandomFlip3D(GeometricLayer):
    """Flips each volume with a chance of one half, for each axis on its own.

    Args:
        axes: Those that may be flipped: 0 is the depth, 1 the height and 2 the width.
        seed: Fixes the draws.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        p: The chance that the coins are tossed for a sample at all.

    Examples:
        >>> slices = np.tile(np.reshape([1, 2, 3], (1, 3, 1, 1, 1)), (16, 1, 1, 1, 1))
        >>> flipped = keras.ops.convert_to_numpy(kgs.layers.RandomFlip3D(0, seed=0)(slices))
        >>> np.unique(flipped.reshape(16, 3), axis=0).tolist()
        [[1.0, 2.0, 3.0], [3.0, 2.0, 1.0]]
    """

    spatial_axes = 3
    looks_outside = False

    def __init__(
        self,
        axes: int | Sequence[int] = (0, 1, 2),
        *,
        seed: int | None = None,
        data_format: str | None = None,
        p: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed=seed, data_format=data_format, p=p, **kwargs)
        self.axes = _checked(axes)

    def matrix(self, draws: Draws, *size: Scalar) -> Homography:  # type: ignore[override]
        return flips(draws, [axis in self.axes for axis in range(3)], size)

    def moves_whole_pixels(self, size: Size) -> bool:
        return True


def _checked(value: Any) -> tuple[int, ...]:
    axes = value.tolist() if hasattr(value, "tolist") else value
    axes = axes if isinstance(axes, list | tuple) else [axes]
    named = all(arguments.is_number(axis) and axis in (0, 1, 2) for axis in axes)
    if not (axes and named and len(set(axes)) == len(axes)):
        arguments.refuse("axes", "some of 0 (depth), 1 (height) and 2 (width), each once", value)
    return tuple(map(int, axes))
