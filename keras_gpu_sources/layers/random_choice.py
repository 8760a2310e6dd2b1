"""The RandomChoice layer."""

import itertools
from collections.abc import Sequence
from typing import Any

import keras

from keras_gpu_sources import arguments
from keras_gpu_sources.keras_internals import image_layers, layer_kinds
from keras_gpu_sources.layers import configs, data_dict, lost_targets, members, outcomes
from keras_gpu_sources.layers.base import ImageLayer, Layer, register
from keras_gpu_sources.layers.bundle import Bundle, cast_images
from keras_gpu_sources.layers.geometry import runs
from keras_gpu_sources.layers.pipeline import Pipeline
from keras_gpu_sources.layers.random_layer import RandomLayer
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
        self.spatial_axes = lost_targets.geometry_axes(layers) or 2
        # `weights` is Keras's name for a layer's variables.
        self._odds = None if weights is None else _checked_weights(weights, len(layers))
        self._resting = next((i for i, x in enumerate(layers) if _fixes_size(x)), None)
        self.built = all(layer.built for layer in layers)

    @property
    def layers(self) -> list[keras.Layer]:
        return list(self._members)

    def changes_inputs(self, training: bool) -> bool:
        return training or self._resting is not None

    def warn_if_clipped(self, dtype: str) -> None:
        for layer in self._members:
            if isinstance(layer, ImageLayer):
                layer.warn_if_clipped(dtype)

    def call_resolved(self, inputs: Any, training: bool, box_format: str | None) -> Any:
        if self.movers():
            return super().call_resolved(inputs, training, box_format)
        box_format = self.bounding_box_format or box_format

        def run(index: int | None, training: bool) -> Any:
            if index is None:
                return self._cast(inputs)
            layer = self._members[index]
            return self._cast(members.call(layer, inputs, training, box_format, self._members))

        if not training:
            # Keras builds a model by a call at inference, and must meet every layer's weights then.
            for i in [i for i, layer in enumerate(self._members) if not layer.built]:
                run(i, False)
            return run(self._resting, False)
        picks, changed = self._draw(outcomes.count_of(inputs))
        result = None
        for group in self._groups():
            if len(group) == 1:
                outcome = run(group[0], True)
            else:
                bundle = self.make_bundle(inputs, box_format)
                options = [self._run_of(i) for i in group]
                own_picks = [clips.repeat(picks[i], bundle.frames) for i in group]
                runs.move_by_choice(options, own_picks, bundle)
                outcome = bundle.pack()
            chosen = runs.any_of([picks[i] for i in group])
            result = (
                outcome if result is None else outcomes.select(chosen, outcome, result, _REMEDY)
            )
        if changed is not None:
            result = outcomes.select(changed, result, run(self._resting, False), _REMEDY)
        elif self._resting is None:
            self._check_keeps_size(inputs, result)
        return result

    def movers(self) -> list[Any]:
        """The geometric layers inside, if one resample serves every choice. Else none."""
        first, *others = self._groups()
        if others or not self._run_of(first[0]):
            return []
        return runs.movers_of([layer for i in first for layer in self._run_of(i)])

    def draw_move(self, bundle: Bundle, size: Size, training: bool) -> runs.Move:
        resting = runs.Move.none(size)
        if self._resting is not None:
            resting = runs.draw_run(self._run_of(self._resting), bundle, size, False)
        if not training:
            return resting
        picks, changed = self._draw(bundle.samples, bundle.frames)
        moves = [runs.draw_run(self._run_of(i), bundle, size, True) for i in range(len(picks))]
        return runs.one_of(moves, picks, changed, resting, crops=self._resting is not None)

    def update_bundle(self, bundle: Bundle, training: bool) -> None:
        runs.move_by_layers([self], bundle, training)

    def _draw(self, count: Scalar, frames: Scalar = None) -> tuple[list[Tensor], Tensor | None]:
        """For each layer the samples that pick it, and the samples that `p` lets through."""
        draws, changed = self.start_draws(count, frames)
        totals = list(itertools.accumulate(self._odds or [1.0] * len(self._members)))
        unit = draws.uniform()
        edges = [0.0, *(total / totals[-1] for total in totals)]
        return [(unit >= low) & (unit < high) for low, high in itertools.pairwise(edges)], changed

    def _run_of(self, index: int) -> list[Any]:
        """The layers that make up a choice, if it is one resample in this layer's form."""
        layer = self._members[index]
        run = [layer] if members.is_mover(layer) else []
        if isinstance(layer, Pipeline) and members.runs_directly(layer):
            run = layer.as_one_run()
        form = self.data_format, self.compute_dtype
        return run if all((x.data_format, x.compute_dtype) == form for x in run) else []

    def _groups(self) -> list[list[int]]:
        """The numbers of the layers, with those that share a resample in one list."""

        def can_share(group: list[int]) -> bool:
            found = [self._run_of(i) for i in group]
            sizes = {
                next((x.size_after(()) for x in runs.movers_of(run) if x.fixes_size), None)
                for run in found
            }
            return all(found) and len(sizes) == 1 and runs.agree([x for run in found for x in run])

        groups: list[list[int]] = []
        for i in range(len(self._members)):
            group = next((group for group in groups if can_share([*group, i])), None)
            if group is None:
                groups.append([i])
            else:
                group.append(i)
        return groups

    def _cast(self, outputs: Any) -> Any:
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
        box_format = self.bounding_box_format
        specs = [members.output_spec(x, inputs, box_format, self._members) for x in self._members]
        resting = inputs if self._resting is None else specs[self._resting]
        spec = outcomes.common_spec([resting, *specs], _REMEDY)
        images = keras.KerasTensor(data_dict.images_of(spec).shape, self.compute_dtype)
        return data_dict.with_images(spec, images)

    def get_config(self) -> dict[str, Any]:
        layers = [keras.saving.serialize_keras_object(layer) for layer in self._members]
        config = {"layers": layers, "weights": self._odds and list(self._odds)}
        return configs.of_layer(self, Layer.get_config(self) | config, self._construction)


def _checked_weights(weights: Any, count: int) -> tuple[float, ...]:
    odds = weights.tolist() if hasattr(weights, "tolist") else weights
    fits = isinstance(odds, list | tuple) and len(odds) == count
    if not (fits and all(arguments.is_number(x) and x >= 0 for x in odds) and any(odds)):
        expected = f"one number for each of the {count} layers, none negative and not all 0"
        arguments.refuse("weights", expected, weights)
    return tuple(map(float, odds))


def _fixes_size(layer: keras.Layer) -> bool:
    return any(
        getattr(inner, "fixes_size", False) or image_layers.fixes_size(inner)
        for inner in layer_kinds.sublayers(layer)
    )
