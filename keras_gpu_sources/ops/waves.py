"""A smooth random displacement of a volume, which a matrix before or after it leaves one."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from keras import ops

from keras_gpu_sources.ops import tensors, warping
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Size, Tensor

_WAVES = 24
_TERMS = 2 * _WAVES + 3
_SLABS = 4
_VOXELS_FOR_SLABS = 2**18  # in a sample. Below it, compile time counts for more than memory


@dataclass(frozen=True)
class Waves:
    """A sum of plane waves with the spectrum of white noise under a gaussian blur.

    The waves of an `ElasticField` run along the axes, so a rotation would make it cost hundreds of
    products a voxel. A turned plane wave is another one, and on a grid costs two.

    Each entry is `(batch, waves)`, and each tuple has one for x, y and z.
    """

    frequency: tuple[Tensor, ...]
    phase: Tensor
    cosines: tuple[Tensor, ...]  # how far the cosine of each wave moves a point
    sines: tuple[Tensor, ...]

    @classmethod
    def draw(cls, draws: Draws, sigmas: Sequence[Tensor], deviations: Sequence[Tensor]) -> "Waves":
        """As smooth as a blur of `sigmas`, with these standard `deviations`, all in voxels."""
        axes = range(len(sigmas))
        normal = draws.normal(shape=(len(axes), _WAVES))
        angle = 2 * math.pi * draws.uniform(shape=(len(axes), _WAVES))
        heights = [math.sqrt(2 / _WAVES) * deviation[:, None] for deviation in deviations]
        return cls(
            tuple(normal[:, i] / (math.sqrt(2) * sigmas[i][:, None]) for i in axes),
            ops.zeros_like(angle[:, 0]),
            tuple(heights[i] * ops.cos(angle[:, i]) for i in axes),
            tuple(heights[i] * ops.sin(angle[:, i]) for i in axes),
        )

    def at(self, matrix: Homography) -> "Waves":
        """The displacement of the point that an affine `matrix` gives."""
        columns = list(zip(*matrix.linear_part, strict=True))
        phase = self.phase + _combined([matrix.shift], self.frequency)[0]
        return Waves(_combined(columns, self.frequency), phase, self.cosines, self.sines)

    def through(self, matrix: Homography) -> "Waves":
        """What an affine `matrix` makes of the displacement."""
        cosines, sines = (_combined(matrix.linear_part, x) for x in (self.cosines, self.sines))
        return Waves(self.frequency, self.phase, cosines, sines)

    def where(self, chosen: Tensor, other: "Waves | None") -> "Waves":
        """These waves for the `chosen` samples, and `other`, or no displacement, for the rest."""
        if other is None:
            zeros = (ops.zeros_like(self.phase),) * len(self.frequency)
            other = Waves(self.frequency, self.phase, zeros, zeros)

        def select(own: tuple, others: tuple) -> tuple:
            return tuple(tensors.select(chosen, *pair) for pair in zip(own, others, strict=True))

        return Waves(
            select(self.frequency, other.frequency),
            tensors.select(chosen, self.phase, other.phase),
            select(self.cosines, other.cosines),
            select(self.sines, other.sines),
        )

    def warper(self, matrix: Homography, size: Size) -> Callable:
        """What resamples a batch to `size` through `matrix` and this displacement.

        It takes the arguments of `warping.warp_to`, less the points.
        """
        batch = ops.shape(self.phase)[0]
        stacked, known = matrix.split(batch)
        waves = ops.stack([*self.frequency, self.phase, *self.cosines, *self.sines], axis=1)
        large = all(map(tensors.is_known, size)) and math.prod(size) >= _VOXELS_FOR_SLABS
        if not (large and native.fuses()):
            points = _grid(waves, stacked, 0.0, known=known, size=size)  # for the masks too
            return functools.partial(warping.warp_to, points=points)

        def by_slabs(volumes: Tensor, **options: Any) -> Tensor:
            # XLA stores seven numbers for each voxel on the way, so it gets a part at a time.
            slabs: list[Tensor] = []
            depth = math.ceil(size[0] / _SLABS)
            for first in range(0, size[0], depth):
                own = native.after(slabs[-1], waves) if slabs else waves
                part = (min(depth, size[0] - first), *size[1:])
                points = _grid(own, stacked, float(first), known=known, size=part)
                slabs.append(warping.warp_to(volumes, points, **options))
            return native.concatenate(slabs, 1)

        return by_slabs


def _combined(rows: Sequence[Sequence], vectors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """The product of a matrix, whose entries may be one for each sample, with `vectors`."""
    found = []
    for row in rows:
        terms = [tensors.per_sample(entry, x) * x for entry, x in zip(row, vectors, strict=True)]
        found.append(sum(terms[1:], terms[0]))
    return tuple(found)


@native.compiled
def _grid(waves: Tensor, stacked: Tensor, first: float, *, known: tuple, size: Size) -> tuple:
    """Where the centres of the voxels come from, from the slice `first` on, as `(batch, *size)`.

    That is a matrix product, since each term is a factor for the row of voxels times one for the
    place in the row. A wave makes two terms, by the sum of angles, and the matrix three.
    """
    across, down, deep, phase, *heights = ops.unstack(native.materialize(waves), axis=1)
    batch, (depth, height, width) = ops.shape(waves)[0], size
    x, y, z = (tensors.positions(side) + 0.5 for side in size[::-1])
    y, z = y[:, None], z[:, None, None] + first

    def cos_and_sin(angle: Tensor) -> list[Tensor]:
        return [native.materialize(function(angle)) for function in (ops.cos, ops.sin)]

    cos_x, sin_x = cos_and_sin(x * across[:, :, None])
    cos_y, sin_y = cos_and_sin(y * down[:, None, None])
    cos_z, sin_z = cos_and_sin(z * deep[:, None, None] + phase[:, None, None])
    for_rows = ops.ones((batch, depth, height, 1), "float32")
    rows = [cos_z * cos_y - sin_z * sin_y, sin_z * cos_y + cos_z * sin_y]
    rows = native.concatenate([*rows, for_rows * y, for_rows * z, for_rows], 3)
    rows = native.materialize(native.reshape(rows, (batch, depth * height, _TERMS)))

    found, for_places = [], ops.ones((batch, 1, width), "float32")
    for axis, row in enumerate(Homography.join(stacked, known).rows[:3]):
        a, b = heights[axis][:, :, None], heights[axis + 3][:, :, None]
        by_x, by_y, by_z, shift = (tensors.per_sample(v, for_places) * for_places for v in row)
        places = [a * cos_x + b * sin_x, b * cos_x - a * sin_x, by_y, by_z, by_x * x + shift]
        product = _product(rows, native.materialize(native.concatenate(places, 1)))
        found.append(native.reshape(product, (batch, *size)))
    return tuple(found)


def _product(rows: Tensor, places: Tensor) -> Tensor:
    """On a GPU with no compiler, `matmul` would hold all the terms: fifty times the volume."""

    def by_terms(x: Tensor) -> Tensor:
        terms = (rows[:, :, i, None, None] * x[:, None, i] for i in range(_TERMS))
        return sum(terms, next(terms))

    def by_rows(x: Tensor) -> Tensor:
        index = ops.broadcast_to(native.indices(_TERMS), (1, *ops.shape(rows)[1:]))
        return native.sum_taps(x[..., None], index, rows, 1, by_terms)[..., 0]

    if native.fuses():
        return native.matmul(rows, places)
    return native.by_device(lambda x: native.matmul(rows, x), by_rows, places)
