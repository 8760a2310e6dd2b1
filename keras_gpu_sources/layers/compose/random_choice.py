"""The RandomChoice layer."""

import itertools
from collections.abc import Sequence
from typing import Any

import keras

from keras_gpu_sources import arguments
from keras_gpu_sources.keras_internals import layer_kinds
from keras_gpu_sources.layers.compose import conflicts, members, traits
from keras_gpu_sources.layers.compose.pipeline import Pipeline
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.core.random_layer import RandomLayer
from keras_gpu_sources.layers.geometry import moves, moving
from keras_gpu_sources.layers.geometry.moves import Move, Sampling
from keras_gpu_sources.layers.targets import data_dict, selection
from keras_gpu_sources.layers.targets.bundle import Bundle, cast_images
from keras_gpu_sources.layers.targets.context import Context
from keras_gpu_sources.ops import clips, tensors
from keras_gpu_sources.ops.tensors import Scalar, Size, Tensor

_MAX_LAYERS = 100
_REMEDY = "Give all the layers of a `RandomChoice` one output size."


@register
class RandomChoice(RandomLayer):
    """Applies one of its layers to each sample.

    Every layer sees the batch as it came, so of `MixUp` and `CutMix` a sample gets one, and is made
    of two images at most. Geometric layers share one resample where a `Pipeline` would merge them.
    Any other layer runs on the whole batch, and costs what it does alone.

    At inference no layer is applied, unless one has a fixed output size. Then the first such is.
    So a `Rescaling` or a `Normalization` among the layers is refused.

    Args:
        layers: Any Keras layers, as in a `Pipeline`. They must give images of one size.
        weights: How likely each layer is, in proportion to the others. By default all are equal.
        p: The chance that a sample gets a layer at all.
        seed: Fixes the choices. Each layer has its own seed too.
        data_format: By default that of the layers, or Keras's setting.

    Examples:
        >>> layers = [kgs.layers.RandomBrightness((0.2, 0.2)), kgs.layers.RandomInvert((1, 1))]
        >>> either = kgs.layers.RandomChoice(layers, seed=1)  # 10 becomes 61 or 245
        >>> [round(float(value)) for value in either(np.full((5, 1, 1, 1), 10.0))[:, 0, 0, 0]]
        [61, 245, 245, 245, 61]
    """

    def __init__(
        self,
        layers: Sequence[keras.Layer],
        weights: Sequence[float] | None = None,
        p: float = 1.0,
        *,
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        layers = members.checked(layers)
        if not 0 < len(layers) <= _MAX_LAYERS:
            arguments.refuse("layers", f"from 1 to {_MAX_LAYERS} layers", layers)
        if data_format is None:
            data_format = layer_kinds.setting(layers, "data_format")
        super().__init__(seed=seed, p=p, data_format=data_format, **kwargs)
        self.bounding_box_format = members.common_format([self, *layers])
        self._members = layers
        self.spatial_axes = traits.geometry_axes(layers) or 2
        # `weights` is Keras's name for a layer's variables.
        self._odds = None if weights is None else _checked_weights(weights, len(layers))
        sized = [any(map(traits.fixes_size, layer_kinds.sublayers(x))) for x in layers]
        self._at_inference = sized.index(True) if any(sized) else None
        self._conflict = conflicts.rescaling_in_a_choice(layers)
        members.set_seeds_apart(self)
        self.built = all(layer.built for layer in layers)

    @property
    def layers(self) -> list[keras.Layer]:
        return list(self._members)

    def changes_inputs(self, training: bool | None) -> bool:
        return training or self._at_inference is not None

    def call_resolved(self, inputs: Any, context: Context) -> Any:
        if self._conflict and context.training:
            raise ValueError(self._conflict)
        context = context.inside(self, inputs)
        groups = self._groups(context)
        if len(groups) == 1 and groups[0][1]:
            return super().call_resolved(inputs, context)
        if not context.training:
            # Keras builds a model by a call at inference, and must meet every layer's weights then.
            for i in [i for i, layer in enumerate(self._members) if not layer.built]:
                self._call_one(i, inputs, context)
            return self._call_one(self._at_inference, inputs, context)

        picks, changed = self._draw(selection.count_of(inputs))
        result = None
        for group, _ in groups:
            if len(group) == 1:
                outcome = self._call_one(group[0], inputs, context)
            else:
                bundle = self.unpack(inputs, context)
                drawn = [moves.draw(self._run_of(i), bundle, bundle.size) for i in group]
                own_picks = [clips.repeat(picks[i], bundle.frames) for i in group]
                moving.apply(bundle, moves.one_of(drawn, own_picks))
                outcome = bundle.pack()
            if result is not None:
                chosen = moves.any_of([picks[i] for i in group])
                outcome = selection.select(chosen, outcome, result, _REMEDY)
            result = outcome
        if changed is not None:
            skipped = self._call_one(self._at_inference, inputs, context.at_inference())
            result = selection.select(changed, result, skipped, _REMEDY)
        elif self._at_inference is None:
            self._check_keeps_size(inputs, result)
        return result

    def plan_resample(self, context: Context) -> Sampling | None:
        """How it resamples, if one resample serves every choice."""
        (_, sampling), *others = self._groups(context)
        return None if others else sampling

    def update_bundle(self, bundle: Bundle) -> None:
        moving.apply(bundle, self.draw_move(bundle, bundle.size))

    def draw_move(self, bundle: Bundle, size: Size) -> Move:
        if not bundle.context.training:  # choices that share a resample all crop, or none does
            return moves.draw(self._run_of(0), bundle, size)
        picks, changed = self._draw(bundle.samples, bundle.frames)
        drawn = [moves.draw(self._run_of(i), bundle, size) for i in range(len(picks))]
        return moves.one_of(drawn, picks, changed)

    def _draw(self, count: Scalar, frames: Scalar = None) -> tuple[list[Tensor], Tensor | None]:
        """For each layer the samples that pick it, and the samples that `p` lets through."""
        draws, changed = self.start_draws(count, frames)
        totals = list(itertools.accumulate(self._odds or [1.0] * len(self._members)))
        unit = draws.uniform()
        edges = [0.0, *(total / totals[-1] for total in totals)]
        return [(unit >= low) & (unit < high) for low, high in itertools.pairwise(edges)], changed

    def _run_of(self, index: int) -> list[Any]:
        layer = self._members[index]
        return layer.layers if isinstance(layer, Pipeline) else [layer]

    def _groups(self, context: Context) -> list[tuple[list[int], Sampling | None]]:
        """The numbers of the layers, with those that share a resample in one list."""
        groups: list[tuple[list[int], Sampling | None]] = []
        for i, layer in enumerate(self._members):
            if isinstance(layer, Pipeline) and members.runs_directly(layer):
                own = layer.plan_as_one_run(context)
            else:
                own = members.sampling_of(layer, context)
            own = own if own and own.form == (self.data_format, self.compute_dtype) else None
            for at, (numbers, sampling) in enumerate(groups):
                if shared := own and sampling and sampling.either(own):
                    groups[at] = [*numbers, i], shared
                    break
            else:
                groups.append(([i], own))
        return groups

    def _call_one(self, index: int | None, inputs: Any, context: Context) -> Any:
        outputs = inputs if index is None else members.call(self._members[index], inputs, context)
        images = cast_images(data_dict.images_of(outputs), self.compute_dtype)
        return data_dict.with_images(outputs, images)

    def _check_keeps_size(self, inputs: Any, result: Any) -> None:
        before, after = (tuple(data_dict.images_of(x).shape) for x in (inputs, result))
        if not tensors.agree(before, after):
            raise ValueError(
                f"The layers of `{self.name}` change the images' shape, which at inference they "
                "would not. Resize with a layer from `kgs.layers`, or outside the choice. "
                f"Received: images of shape {before}, which became {after}"
            )

    def compute_output_spec(self, inputs: Any, training: bool | None = None) -> Any:
        specs = [members.output_spec(layer, inputs, self) for layer in self._members]
        at_inference = inputs if self._at_inference is None else specs[self._at_inference]
        spec = selection.common_spec([at_inference, *specs], _REMEDY)
        images = keras.KerasTensor(data_dict.images_of(spec).shape, self.compute_dtype)
        return data_dict.with_images(spec, images)

    def extra_config(self) -> dict[str, Any]:
        layers = [keras.saving.serialize_keras_object(layer) for layer in self._members]
        return {"layers": layers, "weights": self._odds and list(self._odds)}


def _checked_weights(weights: Any, count: int) -> tuple[float, ...]:
    odds = weights.tolist() if hasattr(weights, "tolist") else weights
    fits = isinstance(odds, list | tuple) and len(odds) == count
    if not (fits and all(arguments.is_number(x) and x >= 0 for x in odds) and any(odds)):
        expected = f"one number for each of the {count} layers, none negative and not all 0"
        arguments.refuse("weights", expected, weights)
    return tuple(map(float, odds))
