"""What MixUp, CutMix and Mosaic share: partners, and mixing labels."""

from collections.abc import Callable
from typing import Any

import keras

from keras_gpu_sources.layers.core import callers
from keras_gpu_sources.layers.core.random_layer import RandomLayer
from keras_gpu_sources.layers.targets import data_dict
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.ops import distributions, tensors
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Tensor


class MixingLayer(RandomLayer):
    """A layer that mixes each sample with another one of its batch."""

    mixes_samples = True
    cannot_mix: tuple[str, ...] = ()

    def mix_bundle(
        self, bundle: Bundle, draws: Draws, partner: Tensor, changed: Tensor | None
    ) -> None:
        """`partner` has a sample's number for each image or frame. See `Bundle.rows_of`."""
        raise NotImplementedError

    def update_bundle(self, bundle: Bundle) -> None:
        name = type(self).__name__
        for key in filter(bundle.has, self.cannot_mix):
            raise ValueError(
                f'`{name}` has no meaning for "{key}". Leave it out of this augmentation. '
                f'Received: a dict with the key "{key}"'
            )
        if not bundle.batched:
            raise ValueError(
                f"`{name}` was given one image, and has nothing to mix it with. Batch first. "
                f"Received: images.shape={tuple(bundle.images.shape[1:])}"
            )
        if not any(map(bundle.has, data_dict.TARGETS)) and callers.is_in_a_model(self):
            raise ValueError(
                f"`{name}` would mix images but not their labels, which a layer inside a model "
                "never sees. Take it out of the model, and train `kgs.Augmented(model, augment)`. "
                "Received: images with no targets"
            )
        draws, changed = self.start_draws(bundle.samples, bundle.frames)
        # Any sample but itself, unless it is alone.
        count = tensors.as_float(bundle.samples)
        partner = bundle.sample_numbers() + 1 + distributions.whole(draws, count - 1)
        partner = native.where(partner >= count, partner - count, partner)
        self.mix_bundle(bundle, draws, native.to_index(partner), changed)

    def mix_labels(self, bundle: Bundle, function: Callable[[Tensor], Tensor]) -> None:
        def mix(labels: Tensor) -> Tensor:
            if not tensors.is_float(labels) and tuple(labels.shape[1:]) in ((), (1,)):
                raise ValueError(
                    f"`{type(self).__name__}` cannot mix class numbers. Use one-hot labels "
                    "(`keras.ops.one_hot`), or floats for a binary or a regression target. "
                    f"Received: labels of shape {tuple(labels.shape)} and dtype "
                    f"{tensors.dtype_of(labels)}"
                )
            return function(labels)

        bundle.update_labels(mix)

    def compute_output_spec(self, inputs: Any, training: bool | None = None) -> Any:
        specs = super().compute_output_spec(inputs)
        if isinstance(specs, dict) and specs.get(data_dict.LABELS) is not None:
            specs[data_dict.LABELS] = keras.tree.map_structure(
                lambda x: keras.KerasTensor(x.shape, tensors.working_dtype(x.dtype)),
                specs[data_dict.LABELS],
            )
        return specs


def blend(x: Tensor, partner: Tensor, share: Tensor, exact: bool = True) -> Tensor:
    """Each sample, with `share` of it replaced by its partner.

    `exact` costs a pass, and leaves a sample with no share as it is, whatever either one holds.
    """
    x = native.cast(x, tensors.working_dtype(tensors.dtype_of(x)))
    mixed = native.lerp(x, native.take(x, partner), tensors.per_sample(share, x))
    return tensors.select(share > 0, mixed, x) if exact else mixed
