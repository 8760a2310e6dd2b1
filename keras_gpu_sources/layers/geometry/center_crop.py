"""The CenterCrop layer."""

from typing import Any

from keras_gpu_sources.layers.base import register
from keras_gpu_sources.layers.bundle import Bundle
from keras_gpu_sources.layers.geometry import runs, sizes
from keras_gpu_sources.ops import tensors
from keras_gpu_sources.ops.tensors import Size


@register
class CenterCrop(sizes.FixedSizeLayer):
    """Cuts the centre from each image, in training and at inference.

    From an image that is too small, the largest window of the right shape is enlarged. A
    `Pipeline` merges it with the geometric layers before it.

    Args:
        height: The output's height.
        width: The output's width.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.

    Examples:
        >>> image = np.arange(16).reshape(4, 4, 1)
        >>> keras.ops.convert_to_numpy(kgs.layers.CenterCrop(2, 2)(image))[..., 0].tolist()
        [[5.0, 6.0], [9.0, 10.0]]
    """

    outside_fill = interpolation = antialiasing = None  # it agrees with any neighbour
    bends = False

    def __init__(
        self, height: int, width: int, data_format: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(height, width, data_format=data_format, **kwargs)

    def movers(self) -> list[Any]:
        return [self]

    def draw_move(self, bundle: Bundle, size: Size, training: bool) -> runs.Move:
        sides = tuple(map(tensors.as_float, size))
        whole, matrix = sizes.is_known_to_fit(self, sides), sizes.center_of(self, sides)
        return runs.Move(matrix, self.size_after(size), (), () if whole else (None,), whole)

    def update_bundle(self, bundle: Bundle, training: bool) -> None:
        runs.move_by_layers([self], bundle, training)
