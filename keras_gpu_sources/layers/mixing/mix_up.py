"""The MixUp layer."""

from typing import Any

import keras

from keras_gpu_sources import arguments
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.mixing.base import MixingLayer, blend
from keras_gpu_sources.layers.targets import data_dict
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.layers.targets.padding import with_any_count
from keras_gpu_sources.ops import distributions, tensors
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Tensor


@register
class MixUp(MixingLayer):
    """Blends each image, and its label, with another of the batch.

    Give it a dict with one-hot `labels`, or use it in `kgs.Augmented`. The boxes of both images are
    kept, which doubles their number.

    Args:
        alpha: The weight is drawn from Beta(alpha, alpha). A small alpha mixes little.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        seed: Fixes the draws.
        p: The chance that a sample is changed.

    Examples:
        >>> data = {"images": np.reshape([0, 100], (2, 1, 1, 1)), "labels": np.eye(2)}
        >>> mixed = kgs.layers.MixUp(1.0, seed=2)(data)
        >>> round(float(mixed["images"][0, 0, 0, 0]))
        34
        >>> [round(float(share), 2) for share in mixed["labels"][0]]
        [0.66, 0.34]
    """

    def __init__(
        self,
        alpha: float = 0.2,
        data_format: str | None = None,
        seed: int | None = None,
        *,
        p: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format=data_format, seed=seed, p=p, **kwargs)
        self.alpha = arguments.number("alpha", alpha, 0.0)
        if self.alpha == 0:
            arguments.refuse("alpha", "above 0 (`p=0` turns the layer off)", alpha)

    cannot_mix = (data_dict.KEYPOINTS,)

    def mix_bundle(
        self, bundle: Bundle, draws: Draws, partner: Tensor, changed: Tensor | None
    ) -> None:
        partner, share = bundle.rows_of(partner), distributions.beta(draws, self.alpha)
        if changed is not None:
            share = tensors.fill_where(~changed, 0.0, share)
        # A small alpha can draw a share of 0, and 0 times a partner's NaN would be NaN.
        giver = native.where(share > 0, partner, native.indices(bundle.count))

        def mix(x: Tensor) -> Tensor:
            return blend(x, giver, share, exact=changed is not None)

        def mix_masks(masks: Tensor) -> Tensor:
            if not tensors.is_float(masks) or masks.shape[-1] == 1:
                raise ValueError(
                    "`MixUp` cannot blend masks of class numbers. Use one-hot float masks, or "
                    f"`CutMix`. Received: masks with {masks.shape[-1]} channel(s) and dtype "
                    f"{tensors.dtype_of(masks)}"
                )
            return native.cast(mix(masks), masks.dtype)

        def mix_pixels(targets: Tensor) -> Tensor:
            return tensors.select(share > 0, tensors.through_floats(mix, targets), targets)

        def join_boxes(entry: dict) -> dict:
            others = {key: native.take(value, partner) for key, value in entry.items()}
            if changed is not None:
                padding = native.constant(-1, others["labels"])
                others["labels"] = tensors.select(changed, others["labels"], padding)
                for key in [key for key, value in others.items() if tensors.is_float(value)]:
                    # A loss that gives padding a weight of 0 would still feel a NaN in it.
                    finite = tensors.fill_where(~keras.ops.isfinite(others[key]), 0.0, others[key])
                    others[key] = tensors.select(changed, others[key], finite)
            return {key: native.concatenate([entry[key], others[key]], 1) for key in entry}

        self.mix_labels(bundle, lambda x: blend(x, partner, share))
        bundle.update_masks(mix_masks)
        bundle.update_pixel_targets(mix_pixels)
        bundle.update_weights(by_sample=mix, by_pixel=mix)
        bundle.update_box_dicts(join_boxes)
        bundle.images = mix(bundle.images)

    def compute_output_spec(self, inputs: Any, training: bool | None = None) -> Any:
        return with_any_count(super().compute_output_spec(inputs), data_dict.BOXES)
