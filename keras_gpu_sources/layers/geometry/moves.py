"""What geometric layers draw, as plain data, and how several draws become one resample.

A layer that can share a resample has `plan_resample`, which gives its `Sampling`, and `draw_move`.
Neighbours that do share one are a *run*.
"""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.layers.targets.context import Context
from keras_gpu_sources.ops import expressions, keypoints
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Scalar, Size, Tensor
from keras_gpu_sources.ops.waves import Waves

Samples = Any  # a boolean for each sample, or None for all of them

PIXEL_FILL = "pixel_target_fill_value"
_LAYERS_IN_A_PROGRAM = 16  # expressions are read by recursion, which has a limit


@dataclass(frozen=True)
class Fill:
    """What appears where the output reaches beyond the input."""

    mode: str
    value: float = 0.0
    mask_value: float = 0.0
    pixel_value: float | None = None

    @classmethod
    def of(cls, layer: Any, context: Context) -> "Fill":
        # The reflection of an object would have no box and no keypoints.
        default = "constant" if context.has_coordinates or layer.fill_value != 0 else "reflect"
        if (mode := layer.fill_mode or default) != "constant":
            return cls(mode)
        mask_value = context.mask_fill_for(layer) or 0.0
        return cls(mode, layer.fill_value, mask_value, layer.pixel_target_fill_value)

    @property
    def options(self) -> dict[str, Any]:
        """The keywords for the images."""
        return {"fill_mode": self.mode, "fill_value": self.value}


def set_fill(layer: Any, mode: Any, value: Any, mask_value: Any, pixel_value: Any) -> None:
    """Check a layer's four arguments for the fill, and keep them where `Fill.of` reads them."""
    layer.fill_mode = arguments.fill_mode(mode)
    layer.fill_value = arguments.fill_value("fill_value", value, layer.compute_dtype)
    for name, given in (("mask_fill_value", mask_value), (PIXEL_FILL, pixel_value)):
        setattr(layer, name, None if given is None else arguments.fill_value(name, given))


@dataclass(frozen=True)
class Sampling:
    """How a resample reads its input. A setting that is None agrees with any neighbour's."""

    form: tuple[str, str] | None = None  # the layout and the dtype
    fill: Fill | None = None  # None if it never looks outside the image
    interpolation: str | None = None
    antialias: bool | None = None  # None if it keeps windows upright, and shrinks none
    crop: Size | None = None  # the output's size, if that is fixed
    bends: bool = False  # whether there are waves as well as a matrix

    def merged(self, other: "Sampling") -> "Sampling | None":
        """What serves both, if anything does."""
        settings: dict[str, Any] = {"bends": self.bends or other.bends}
        for name in ("form", "fill", "interpolation", "antialias", "crop"):
            own, others = getattr(self, name), getattr(other, name)
            if own is not None and others is not None and own != others:
                return None
            settings[name] = others if own is None else own
        return Sampling(**settings)

    def then(self, later: "Sampling") -> "Sampling | None":
        """What serves this and then `later` in one resample, if anything does."""
        # After a crop, a layer that looks outside would find the pixels that the crop removed.
        if self.crop and (later.fill or later.crop):
            return None
        # Waves that other waves have bent are no longer plane.
        return None if self.bends and later.bends else self.merged(later)

    def either(self, other: "Sampling") -> "Sampling | None":
        """What serves this for some samples and `other` for the rest, if anything does."""
        return self.merged(other) if self.crop == other.crop else None


@dataclass(frozen=True)
class Move:
    """What one layer or a run does to the batch in this call."""

    matrix: Homography
    size: Size
    sampling: Sampling = Sampling()
    changes: tuple[Samples, ...] = ()  # for each layer that drew, the samples that it changes
    blends: tuple[Samples, ...] = ()  # for each that may fall between pixels, those that it moves
    has_whole: bool = False  # whether another layer moves by whole pixels
    swaps: tuple[tuple[keypoints.Pairs, Tensor], ...] = ()  # with the samples that swap them
    waves: Waves | None = None  # added to where the matrix takes a point. A run has one at most
    at_inference: "Move | None" = None  # a crop's, for the samples that no layer changes

    @classmethod
    def none(cls, size: Size) -> "Move":
        return cls(Homography.identity(len(size)), size)

    def then(self, later: "Move") -> "Move":
        sampling, waves = self.sampling.then(later.sampling), self.waves
        assert sampling, "these layers cannot share a resample"
        return Move(
            self.matrix.times(later.matrix),
            later.size,
            sampling,
            self.changes + later.changes,
            self.blends + later.blends,
            self.has_whole or later.has_whole,
            self.swaps + later.swaps,
            later.waves.through(self.matrix) if later.waves else waves and waves.at(later.matrix),
            self.at_inference or later.at_inference,
        )

    def evaluated(self, count: Scalar) -> "Move":
        """With a tensor for each expression. One launch computes them all."""
        pairs, swapped = zip(*self.swaps, strict=True) if self.swaps else ((), ())
        parts = self.matrix.entries, self.changes, self.blends, swapped
        values = iter(expressions.evaluate([value for part in parts for value in part], count))
        entries, changes, blends, swapped = [tuple([next(values) for _ in part]) for part in parts]
        matrix, swaps = type(self.matrix)(entries), tuple(zip(pairs, swapped, strict=True))
        return dataclasses.replace(self, matrix=matrix, changes=changes, blends=blends, swaps=swaps)


def draw(run: Sequence[Any], bundle: Bundle, size: Size) -> Move:
    """The product of the layers' moves, for images of `size`."""
    move = None
    for count, layer in enumerate(run, 1):
        if layer.changes_inputs(bundle.context.training):
            drawn = layer.draw_move(bundle, move.size if move else size)
            move = move.then(drawn) if move else drawn
            if count % _LAYERS_IN_A_PROGRAM == 0:
                move = move.evaluated(bundle.count)
    return move or Move.none(size)


def one_of(moves: Sequence[Move], picks: Sequence[Tensor], changed: Samples = None) -> Move:
    """Each sample that is `changed` gets the move that it picks. The others are as at inference."""
    first = moves[0]
    sampling: Any = functools.reduce(Sampling.either, [move.sampling for move in moves])  # type: ignore[arg-type]
    matrix, waves = first.matrix, None
    if changed is not None:
        picks = [picked & changed for picked in picks]
        matrix = (first.at_inference or Move.none(first.size)).matrix
    for move, picked in zip(moves, picks, strict=True):
        waves = move.waves.where(picked, waves) if move.waves else waves
        matrix = matrix if matrix is move.matrix else move.matrix.where(picked, matrix)
    # A layer may skip a sample that picked it. Its crop need not be the first one's.
    own = [any_of(move.changes) for move in moves]
    if not sampling.crop and any(x is not None for x in own):
        changed = any_of([a if b is None else a & b for a, b in zip(picks, own, strict=True)])
    # A flip is interpolated along with the other choices, which saves it a resample of its own.
    blends = (None if sampling.crop else changed,) if any(move.blends for move in moves) else ()
    swaps = tuple(
        (pairs, mirrored & picked)
        for move, picked in zip(moves, picks, strict=True)
        for pairs, mirrored in move.swaps
    )
    parts = (changed,), blends, not blends, swaps, waves, first.at_inference
    return Move(matrix, first.size, sampling, *parts)


def any_of(choices: Sequence[Samples]) -> Samples:
    """The samples that any choice holds. None stands for all samples, or for no choice made."""
    if not choices or any(chosen is None for chosen in choices):
        return None
    return functools.reduce(operator.or_, choices)
