"""The CutMix layer."""

from typing import Any

from keras import ops

from keras_gpu_sources.backends.images import native
from keras_gpu_sources.layers import batch as keys
from keras_gpu_sources.layers.base import register
from keras_gpu_sources.layers.batch import Batch
from keras_gpu_sources.layers.mixing import MixingLayer, blend
from keras_gpu_sources.ops import arguments, rectangles, tensors
from keras_gpu_sources.ops.arguments import Range
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.tensors import Tensor


@register
class CutMix(MixingLayer):
    """Pastes a rectangle from another image of the batch into each image.

    Labels are mixed by the exact share of pixels pasted, and masks get the same rectangle. Give it
    a dict with one-hot `labels`, or use it in `kgs.Augmented`.

    Args:
        factor: The range of alpha, within 0 to 1. The rectangle's share of the area is drawn from
            Beta(alpha, alpha), so `(1, 1)` makes it uniform. One number is the range from 0 to it.
        seed: Fixes the draws.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        p: The chance that a sample is changed.

    Example:
        >>> data = {"images": np.zeros((4, 8, 8, 3)), "labels": np.eye(4)}
        >>> tuple(kgs.layers.CutMix((1, 1))(data)["labels"].shape)
        (4, 4)
    """

    def __init__(
        self,
        factor: float | Range = 1.0,
        seed: int | None = None,
        data_format: str | None = None,
        *,
        p: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed=seed, data_format=data_format, p=p, **kwargs)
        self.factor = arguments.range_from_zero("factor", factor)

    _cannot_mix = (keys.BOXES, keys.KEYPOINTS)

    def _mix(self, batch: Batch, draws: Draws, partner: Tensor, changed: Tensor | None) -> None:
        side = ops.sqrt(draws.beta(native.maximum(draws.uniform(*self.factor), 1e-6)))
        if changed is not None:
            side = tensors.fill_where(~changed, 0.0, side)
        covered, share = rectangles.draw_rectangle(draws, (side, side), batch.size)

        def paste(x: Tensor) -> Tensor:
            return native.where(covered, native.take(x, partner), x)

        batch.refuse_spatial_labels()
        self._mix_labels(batch, partner, share)
        batch.update_masks(paste)
        batch.update_weights(by_sample=lambda x: blend(x, partner, share), by_pixel=paste)
        batch.images = paste(batch.images)
