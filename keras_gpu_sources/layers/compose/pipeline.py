"""Layers in order, with neighbouring geometric ones merged into one resample."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import keras

from keras_gpu_sources import arguments
from keras_gpu_sources.keras_internals import layer_kinds
from keras_gpu_sources.layers.color import base as color_layers
from keras_gpu_sources.layers.compose import conflicts, members, traits
from keras_gpu_sources.layers.core import configs
from keras_gpu_sources.layers.core.base import Layer, register
from keras_gpu_sources.layers.core.random_layer import RandomLayer
from keras_gpu_sources.layers.geometry import moves, moving
from keras_gpu_sources.layers.geometry.moves import Sampling
from keras_gpu_sources.layers.targets import data_dict, selection
from keras_gpu_sources.layers.targets.bundle import cast_images
from keras_gpu_sources.layers.targets.context import Context
from keras_gpu_sources.layers.targets.visibility import Visibility

# Every config holds a dtype, so this key tells one that the user gave from Keras's default.
_CASTS = "casts_images"
_REMEDY = "With `p`, a pipeline's layers must give the same shapes in training and at inference."


@dataclasses.dataclass(frozen=True)
class _Options:
    """Kept apart from the attributes of a subclass, which may have these names for its own."""

    p: float = 1.0
    min_visibility: float = 0.0
    seed: int | None = None


class PipelineCoin(RandomLayer):
    """Holds the seed state of a Pipeline's `p`. It is never called."""


@register
class Pipeline(Layer):
    """Runs layers in order, and turns each run of geometric ones into one resample.

    Flips, crops, affine and perspective layers merge where their fill and interpolation agree.
    So do the 3-D flip, affine, elastic and crop layers. A crop ends a run. One resample is faster
    and sharper than several, and the fill applies once, so borders differ from those of the same
    layers in a `Sequential`.

    Args:
        layers: Any Keras layers. With masks, boxes, keypoints or pixel targets, a layer of your own
            gets the whole dict, unless it is in an `ImagesOnly`.
        name: The layer's name.
        bounding_box_format: The format for every layer in the pipeline.
        mask_fill_value: What a constant fill gives masks, in every layer of ours that has none.
        p: The chance that a sample gets the random layers at all, by one coin for all of them. The
            others come out as at inference. Each layer's own `p` still holds. A layer that is
            always on is then refused, unless it fixes a size.
        min_visibility: A box with a smaller share of its area left in view gets the label -1.
        seed: Fixes the coin of `p`. Each layer has its own seed.
        dtype: If given, the images come out in its compute dtype. The layers keep their own.

    Examples:
        >>> image = np.reshape([1.0, 2.0, 3.0, 4.0], (1, 4, 1))
        >>> shift = kgs.layers.RandomTranslation(0, (0.25, 0.25), fill_mode="constant")
        >>> augment = kgs.layers.Pipeline([shift, kgs.layers.RandomInvert((1, 1))])
        >>> [round(float(value)) for value in augment(image)[0, :, 0]]
        [255, 254, 253, 252]
    """

    def __init__(
        self,
        layers: Sequence[keras.Layer],
        name: str | None = None,
        *,
        bounding_box_format: str | None = None,
        mask_fill_value: float | None = None,
        p: float = 1.0,
        min_visibility: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        casts = kwargs.pop(_CASTS, kwargs.get("dtype") is not None)
        super().__init__(name=name, bounding_box_format=bounding_box_format, **kwargs)
        self._members = members.checked(layers)
        traits.geometry_axes(self._members)
        self.data_format = layer_kinds.setting(layers, "data_format")
        if mask_fill_value is not None:
            self.mask_fill_value = arguments.fill_value("mask_fill_value", mask_fill_value)
        self.bounding_box_format = members.common_format([self, *layers])
        self._options = _Options(
            arguments.number("p", p, 0.0, 1.0),
            arguments.number("min_visibility", min_visibility, 0.0, 1.0),
            None if seed is None else arguments.integer("seed", seed),
        )
        # Only if needed, since it takes a seed from Keras and adds a state to saved files.
        self._coin = None if p == 1 else PipelineCoin(seed=seed, p=p)
        self._casts = casts
        self._conflict_at_inference = conflicts.default_range_after_rescaling(layers, False)
        self._conflict = conflicts.default_range_after_rescaling(layers, True) or (
            None if p == 1 else conflicts.always_on_under_a_coin(layers)
        )
        members.set_seeds_apart(self)
        self.built = all(layer.built for layer in layers)

    @property
    def layers(self) -> list[keras.Layer]:
        return list(self._members)

    def call_resolved(self, inputs: Any, context: Context) -> Any:
        if conflict := self._conflict if context.training else self._conflict_at_inference:
            raise ValueError(conflict)
        conflicts.check_pairs_after_mosaic(self._members, inputs)
        visibility = Visibility(self._options.min_visibility, inputs)
        inputs = visibility.start(inputs)
        if self._coin is None or not context.training:
            inputs = self._run(self.layers, inputs, context, visibility)
        else:
            _, heads = self._coin.start_draws(selection.count_of(inputs))
            for is_random, layers in self._split_by_randomness(context.inside(self, inputs)):
                result = self._run(layers, inputs, context, visibility)
                if is_random:
                    skipped = self._run(layers, inputs, context.at_inference(), visibility)
                    result = selection.select(heads, result, skipped, _REMEDY)
                inputs = result
        inputs = visibility.finish(inputs)
        return self._cast(inputs) if self._casts else inputs

    def plan_as_one_run(self, context: Context) -> Sampling | None:
        """How the layers resample, if all that this pipeline does is their one run."""
        plain = self._coin is None and not self._options.min_visibility and not self._casts
        if not (plain and self.mask_fill_value is None and self._members):
            return None
        count, sampling = members.first_run(self.layers, context)
        return sampling if count == len(self._members) else None

    def _run(self, layers: list[Any], inputs: Any, context: Context, visibility: Visibility) -> Any:
        while layers:
            context = context.inside(self, inputs)  # anew, since a layer may have added boxes
            colors = members.first_color_run(layers, context)
            count = colors or members.first_run(layers, context)[0]
            run, layers = layers[:count], layers[count:]
            if count == 1 or not any(layer.changes_inputs(context.training) for layer in run):
                inputs = members.call(run[0], inputs, context)
            elif colors:
                for layer in run:
                    layer.check_image_shape(data_dict.images_of(inputs).shape)
                bundle = run[0].unpack(inputs, context)
                color_layers.adjust(bundle, run)
                inputs = bundle.pack()
            else:
                bundle = run[0].unpack(inputs, context)
                moving.apply(bundle, moves.draw(run, bundle, bundle.size))
                inputs = bundle.pack()
            inputs = visibility.drop_hidden(inputs)
        return inputs

    def _split_by_randomness(self, context: Context) -> list[tuple[bool, list[Any]]]:
        """The layers in stretches that are random or not, with no run cut in two."""
        runs, layers = [], self.layers
        while layers:
            count, _ = members.first_run(layers, context)
            runs.append(layers[:count])
            layers = layers[count:]
        stretches = itertools.groupby(runs, lambda run: any(map(traits.may_be_random, run)))
        return [(key, [layer for run in group for layer in run]) for key, group in stretches]

    def _cast(self, outputs: Any) -> Any:
        images = outputs[data_dict.IMAGES] if isinstance(outputs, Mapping) else outputs
        if keras.backend.is_keras_tensor(images):
            images = keras.KerasTensor(images.shape, self.compute_dtype)
        else:
            images = cast_images(images, self.compute_dtype)
        return data_dict.with_images(outputs, images)

    def compute_output_spec(self, inputs: Any, training: bool | None = None) -> Any:
        for layer in self._members:
            inputs = members.output_spec(layer, inputs, self)
        return self._cast(inputs) if self._casts else inputs

    def get_config(self) -> dict[str, Any]:
        layers = [keras.saving.serialize_keras_object(layer) for layer in self._members]
        config = {**super().get_config(), "layers": layers}
        if self._options != _Options():  # a subclass's constructor need not take them
            config |= dataclasses.asdict(self._options)
        if self.mask_fill_value is not None:
            config["mask_fill_value"] = self.mask_fill_value
        config = configs.of_subclass(type(self), config, self._construction)
        return {**config, _CASTS: True} if self._casts else config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        pipeline = super().from_config({k: v for k, v in config.items() if k != _CASTS})
        pipeline._casts = config.get(_CASTS, False)  # noqa: SLF001 (a subclass may not take it)
        return pipeline
