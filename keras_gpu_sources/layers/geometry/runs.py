"""How neighbouring layers that move pixels by a matrix share one resample.

Such a layer has `draw_move`, and `movers`: itself, or the layers that it chooses from. Each of
those says how it would resample, or None where it agrees with any neighbour.
"""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from keras_gpu_sources.layers import passing_over
from keras_gpu_sources.layers.bundle import Bundle
from keras_gpu_sources.layers.geometry import moving
from keras_gpu_sources.layers.geometry.moving import Fill
from keras_gpu_sources.ops import keypoints, tensors
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Size, Tensor
from keras_gpu_sources.ops.waves import Waves

Samples = Any  # a boolean for each sample, or None for all of them

_SETTINGS = ("outside_fill", "interpolation", "antialiasing", "data_format", "compute_dtype")


@dataclass(frozen=True)
class Move:
    """What one layer or several do to the batch in this call."""

    matrix: Homography
    size: Size
    changes: tuple[Samples, ...] = ()  # for each layer that drew, the samples that it changes
    blends: tuple[Samples, ...] = ()  # for each that may fall between pixels, those that it moves
    has_whole: bool = False  # whether another layer moves by whole pixels
    swaps: tuple[tuple[keypoints.Pairs, Tensor], ...] = ()  # with the samples that swap them
    waves: Waves | None = None  # added to where the matrix takes a point. A run has one at most

    @classmethod
    def none(cls, size: Size) -> "Move":
        return cls(Homography.identity(len(size)), size)

    def then(self, later: "Move") -> "Move":
        waves = self.waves and self.waves.at(later.matrix)
        return Move(
            self.matrix.times(later.matrix),
            later.size,
            self.changes + later.changes,
            self.blends + later.blends,
            self.has_whole or later.has_whole,
            self.swaps + later.swaps,
            later.waves.through(self.matrix) if later.waves else waves,
        )


def movers_of(layers: Sequence[Any]) -> list[Any]:
    return [mover for layer in layers for mover in layer.movers()]


def crops(layers: Sequence[Any]) -> bool:
    return any(mover.fixes_size for mover in movers_of(layers))


def agree(layers: Sequence[Any]) -> bool:
    """Whether one resample can serve all these layers."""
    movers = movers_of(layers)
    return all(len({getattr(x, name) for x in movers} - {None}) <= 1 for name in _SETTINGS)


def can_join(run: Sequence[Any], layer: Any) -> bool:
    """Whether `layer` can share the resample of the layers before it."""
    # After a crop, a layer that looks outside would find the pixels that the crop removed.
    # A flip never looks outside.
    if crops(run) and any(x.outside_fill is not None or x.fixes_size for x in layer.movers()):
        return False
    # Waves that other waves have bent are no longer plane.
    if all(any(x.bends for x in movers_of(part)) for part in (run, [layer])):
        return False
    return agree([*run, layer])


def draw_run(layers: Sequence[Any], bundle: Bundle, size: Size, training: bool) -> Move:
    move = Move.none(size)
    for layer in layers:
        if layer.changes_inputs(training):
            move = move.then(layer.draw_move(bundle, move.size, training))
    return move


def one_of(
    moves: Sequence[Move], picks: Sequence[Tensor], changed: Samples, resting: Move, crops: bool
) -> Move:
    """Each sample that is `changed` gets the move that it picks, and the others `resting`."""
    if changed is not None:
        picks = [picked & changed for picked in picks]
    matrix = moves[0].matrix if changed is None else resting.matrix
    waves = None
    for move, picked in zip(moves, picks, strict=True):
        waves = move.waves.where(picked, waves) if move.waves else waves
        matrix = matrix if matrix is move.matrix else move.matrix.where(picked, matrix)
    # A layer may pass over a sample that picked it. Its crop need not be the resting one.
    own = [any_of(move.changes) for move in moves]
    if not crops and any(x is not None for x in own):
        changed = any_of([a if b is None else a & b for a, b in zip(picks, own, strict=True)])
    # A flip is interpolated along with the other choices, which saves it a resample of its own.
    blends = (None if crops else changed,) if any(move.blends for move in moves) else ()
    swaps = [
        (pairs, mirrored & picked)
        for move, picked in zip(moves, picks, strict=True)
        for pairs, mirrored in move.swaps
    ]
    return Move(matrix, moves[0].size, (changed,), blends, not blends, tuple(swaps), waves)


def move_by_choice(options: Sequence[Sequence], picks: Sequence[Tensor], bundle: Bundle) -> None:
    """Resample once, each sample by the run of layers that it picks."""
    layers = [layer for run in options for layer in run]
    moves = [draw_run(run, bundle, bundle.size, True) for run in options]
    move = one_of(moves, picks, None, moves[0], crops(layers))
    _apply_and_pass_over(move, layers, bundle)


def move_by_layers(layers: Sequence[Any], bundle: Bundle, training: bool) -> None:
    """Multiply the layers' matrices, and resample once."""
    layers = [layer for layer in layers if layer.changes_inputs(training)]
    _apply_and_pass_over(draw_run(layers, bundle, bundle.size, training), layers, bundle)


def _apply_and_pass_over(move: Move, layers: Sequence[Any], bundle: Bundle) -> None:
    changed, before = any_of(move.changes), bundle.copy()
    # Samples that are not blended are put back in the warp's own pass, before it is stored.
    one_pass = any_of(move.blends) is not None and not move.waves and _is_plain_blend(layers)
    _apply(move, layers, bundle, stored=not one_pass)
    if changed is not None:
        if crops(layers):
            move_by_layers(layers, before, training=False)
        passing_over.restore_targets(
            bundle, changed, before, maps=crops(layers) and bool(move.blends)
        )
        if move.blends:
            bundle.images = tensors.select(changed, bundle.images, before.images)
    if one_pass:
        bundle.images = native.materialize(bundle.images)


def _setting(layers: Sequence[Any], name: str, default: Any = None) -> Any:
    return next(filter(None, (getattr(x, name) for x in movers_of(layers))), default)


def _is_plain_blend(layers: Sequence[Any]) -> bool:
    return _setting(layers, "interpolation") != "nearest" and not _setting(layers, "antialiasing")


def _apply(move: Move, layers: Sequence[Any], bundle: Bundle, stored: bool) -> None:
    """Resample as `layers` ask."""
    setting = functools.partial(_setting, layers)
    interpolation, exact = setting("interpolation", "bilinear"), bundle.copy()
    off_grid = interpolation if crops(layers) else None
    for pairs, chosen in move.swaps:
        bundle.update_keypoints(functools.partial(keypoints.swap, pairs=pairs, chosen=chosen))
    moving.move_by_matrix(
        bundle,
        move.matrix,
        move.size,
        setting("outside_fill", Fill("nearest")),
        interpolation if move.blends else "nearest",
        off_grid=off_grid,
        antialias=setting("antialiasing", False),
        waves=move.waves,
        stored=stored,
    )
    blended = any_of(move.blends)
    if blended is not None and move.has_whole and interpolation != "nearest":
        # A sample that is only flipped or cropped is as exact as without the other layers.
        resample = moving.resampler(exact, move.matrix, move.size)
        moving.move_pictures(exact, resample, Fill("nearest"), "nearest", off_grid)
        passing_over.restore_pixel_targets(bundle, blended, exact)
        bundle.images = tensors.select(blended, bundle.images, exact.images)


def any_of(choices: Sequence[Samples]) -> Samples:
    """The samples that any choice holds. None stands for all samples, or for no choice made."""
    if not choices or any(chosen is None for chosen in choices):
        return None
    return functools.reduce(operator.or_, choices)
