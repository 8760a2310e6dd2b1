"""Layers in order, with neighbouring geometric ones merged into one resample."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import keras

from keras_gpu_sources import arguments
from keras_gpu_sources.layers import configs, data_dict, lost_targets, members, outcomes
from keras_gpu_sources.layers.base import ImageLayer, Layer, register
from keras_gpu_sources.layers.bundle import cast_images
from keras_gpu_sources.layers.geometry import runs
from keras_gpu_sources.layers.random_layer import RandomLayer
from keras_gpu_sources.layers.visibility import Visibility
from keras_gpu_sources.ops import tensors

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
        layers: Any Keras layers. With a dict input, one that does not take a dict gets the images
            alone, and must keep their size if there are masks, boxes or keypoints.
        name: The layer's name.
        bounding_box_format: The format for every layer in the pipeline.
        p: The chance that a sample gets the random layers at all, by one coin for all of them. The
            others come out as at inference. Each layer's own `p` still holds.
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
        p: float = 1.0,
        min_visibility: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        casts = kwargs.pop(_CASTS, kwargs.get("dtype") is not None)
        super().__init__(name=name, bounding_box_format=bounding_box_format, **kwargs)
        self._members = members.checked(layers)
        lost_targets.geometry_axes(self._members)
        self.bounding_box_format = members.common_format([self, *layers])
        self._options = _Options(
            arguments.number("p", p, 0.0, 1.0),
            arguments.number("min_visibility", min_visibility, 0.0, 1.0),
            None if seed is None else arguments.integer("seed", seed),
        )
        # Only if needed, since it takes a seed from Keras and adds a state to saved files.
        self._coin = None if p == 1 else PipelineCoin(seed=seed, p=p)
        self._casts = casts
        self.built = all(layer.built for layer in layers)

    @property
    def layers(self) -> list[keras.Layer]:
        return list(self._members)

    def call_resolved(self, inputs: Any, training: bool, box_format: str | None) -> Any:
        box_format = self.bounding_box_format or box_format
        if training:
            self._warn_if_clipped(inputs)
        lost_targets.check_pairs_after_mosaic(self._members, inputs)
        visibility = Visibility(self._options.min_visibility, inputs)
        inputs = visibility.start(inputs)

        def run(stages: list[list[Any]], inputs: Any, training: bool) -> Any:
            for stage in stages:
                inputs = visibility.drop_hidden(self._run(stage, inputs, training, box_format))
            return inputs

        if self._coin is None or not training:
            inputs = run(self._stages(), inputs, training)
        else:
            _, heads = self._coin.start_draws(outcomes.count_of(inputs))
            for is_random, group in itertools.groupby(self._stages(), _may_be_random):
                stages = list(group)
                result = run(stages, inputs, True)
                if is_random:
                    result = outcomes.select(heads, result, run(stages, inputs, False), _REMEDY)
                inputs = result
        inputs = visibility.finish(inputs)
        return self._cast(inputs) if self._casts else inputs

    def as_one_run(self) -> list[Any]:
        """The layers, if all that this pipeline does is their one resample. Else none."""
        stages = self._stages()
        plain = self._coin is None and not self._options.min_visibility and not self._casts
        return stages[0] if plain and len(stages) == 1 and members.is_mover(stages[0][0]) else []

    def _run(self, stage: list[Any], inputs: Any, training: bool, box_format: str | None) -> Any:
        if len(stage) == 1 or not any(layer.changes_inputs(training) for layer in stage):
            return members.call(stage[0], inputs, training, box_format, self._members)
        bundle = stage[0].make_bundle(inputs, box_format)
        runs.move_by_layers(stage, bundle, training)
        return bundle.pack()

    def _warn_if_clipped(self, inputs: Any) -> None:
        """The first layer makes the images floats, so the later ones cannot tell what they were."""
        images = inputs.get(data_dict.IMAGES) if isinstance(inputs, Mapping) else inputs
        if not keras.ops.is_tensor(images) or tensors.is_float(images):
            return
        # A layer of another kind may rescale them.
        for layer in list(itertools.takewhile(members.runs_directly, self._members))[1:]:
            if isinstance(layer, ImageLayer):
                layer.warn_if_clipped(tensors.dtype_of(images))

    def _cast(self, outputs: Any) -> Any:
        images = outputs[data_dict.IMAGES] if isinstance(outputs, Mapping) else outputs
        if keras.backend.is_keras_tensor(images):
            images = keras.KerasTensor(images.shape, self.compute_dtype)
        else:
            images = cast_images(images, self.compute_dtype)
        return data_dict.with_images(outputs, images)

    def _stages(self) -> list[list[Any]]:
        """The layers, with those that share a resample in one list."""
        stages: list[list[Any]] = []
        for layer in self._members:
            run = stages[-1] if stages else []
            if (
                run
                and members.is_mover(run[0])
                and members.is_mover(layer)
                and runs.can_join(run, layer)
            ):
                run.append(layer)
            else:
                stages.append([layer])
        return stages

    def compute_output_spec(self, inputs: Any, training: bool | None = None) -> Any:
        for layer in self._members:
            inputs = members.output_spec(layer, inputs, self.bounding_box_format, self._members)
        return self._cast(inputs) if self._casts else inputs

    def get_config(self) -> dict[str, Any]:
        layers = [keras.saving.serialize_keras_object(layer) for layer in self._members]
        config = {**super().get_config(), "layers": layers}
        if self._options != _Options():  # a subclass's constructor need not take them
            config |= dataclasses.asdict(self._options)
        config = configs.of_subclass(type(self), config, self._construction)
        return {**config, _CASTS: True} if self._casts else config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        pipeline = super().from_config({k: v for k, v in config.items() if k != _CASTS})
        pipeline._casts = config.get(_CASTS, False)  # noqa: SLF001 (a subclass may not take it)
        return pipeline


def _may_be_random(stage: list[Any]) -> bool:
    return any(map(members.may_be_random, stage))
