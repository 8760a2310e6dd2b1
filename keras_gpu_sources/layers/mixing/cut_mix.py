"""The CutMix layer."""

from typing import Any

from keras import ops

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.mixing.base import MixingLayer, blend
from keras_gpu_sources.layers.targets import data_dict
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.ops import distributions, rectangles, resizing, tensors
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.native import native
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

    Examples:
        >>> images = np.stack([np.full((4, 4, 1), 1), np.full((4, 4, 1), 7)])
        >>> mixed = kgs.layers.CutMix((1, 1), seed=0)({"images": images, "labels": np.eye(2)})
        >>> print(keras.ops.convert_to_numpy(mixed["images"])[0, ..., 0].astype(int))
        [[1 1 1 1]
         [1 7 7 1]
         [1 7 7 1]
         [1 1 1 1]]
        >>> keras.ops.convert_to_numpy(mixed["labels"])[0].tolist()
        [0.75, 0.25]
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

    cannot_mix = (data_dict.BOXES, data_dict.KEYPOINTS)

    @property
    def shifts_pixels(self) -> bool:
        return True

    def mix_bundle(
        self, bundle: Bundle, draws: Draws, partner: Tensor, changed: Tensor | None
    ) -> None:
        partner = bundle.rows_of(partner)
        side = ops.sqrt(
            distributions.beta(draws, native.maximum(draws.uniform(*self.factor), 1e-6))
        )
        if changed is not None:
            side = tensors.fill_where(~changed, 0.0, side)
        covered, share = rectangles.draw_rectangle(draws, (side, side), bundle.size)

        def paste(x: Tensor) -> Tensor:
            own = covered
            if bundle.scale_of(x):  # the pixels whose centres are covered
                spans = tuple(resizing.Span(0.0, tensors.as_float(side)) for side in bundle.size)
                options: dict = {"interpolation": "nearest", "antialias": False}
                flags = native.cast(covered, "float32")
                own = resizing.resize(flags, spans, ops.shape(x)[1:-1], **options) > 0
            return native.where(own, native.take(x, partner), x)

        bundle.refuse_spatial_labels()
        self.mix_labels(bundle, lambda x: blend(x, partner, share))
        bundle.update_masks(paste)
        bundle.update_pixel_targets(paste)
        bundle.update_weights(by_sample=lambda x: blend(x, partner, share), by_pixel=paste)
        bundle.images = paste(bundle.images)
