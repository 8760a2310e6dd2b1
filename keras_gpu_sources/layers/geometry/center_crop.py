"""The CenterCrop layer."""

import dataclasses
from typing import Any

from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.geometry import moving, sizes
from keras_gpu_sources.layers.geometry.moves import Move, Sampling
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.layers.targets.context import Context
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

    def __init__(
        self, height: int, width: int, data_format: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(height, width, data_format=data_format, **kwargs)

    def plan_resample(self, context: Context) -> Sampling:
        return Sampling((self.data_format, self.compute_dtype), crop=(self.height, self.width))

    def draw_move(self, bundle: Bundle, size: Size) -> Move:
        sides, sampling = tuple(map(tensors.as_float, size)), self.plan_resample(bundle.context)
        whole, matrix = sizes.is_known_to_fit(self, sides), sizes.center_of(self, sides)
        move = Move(matrix, self.size_after(size), sampling, (), () if whole else (None,), whole)
        return dataclasses.replace(move, at_inference=move)

    def update_bundle(self, bundle: Bundle) -> None:
        moving.apply(bundle, self.draw_move(bundle, bundle.size))
