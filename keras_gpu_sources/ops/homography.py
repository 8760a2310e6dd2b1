"""Projective maps of the plane or of space, one for each sample."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from keras import ops

from keras_gpu_sources.ops import tensors
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import NUMBERS, Scalar, Size, Tensor, is_known


@dataclass(frozen=True)
class Homography:
    """A 3 x 3 matrix that takes `(x, y, 1)` in the output image to the input image.

    For a volume it is 4 x 4, and takes `(x, y, z, 1)`. So points list their axes in the reverse
    order of sizes. Coordinates are pixel-edge: an image covers `[0, width] x [0, height]`.

    Each entry, row by row, is a Python number or a float32 tensor of shape `(batch,)`. Products are
    written out entry by entry, which skips the known zeros, and keeps clear of matrix kernels,
    whose TF32 would move a pixel by a fifth of its width.
    """

    entries: tuple[Scalar, ...] = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)

    @classmethod
    def identity(cls, axes: int) -> "Homography":
        return cls.upright((1.0,) * axes)

    @classmethod
    def linear(
        cls, rows: Sequence[Sequence[Scalar]], shift: Sequence = (), pivot: Sequence = ()
    ) -> "Homography":
        """`p -> rows @ (p - pivot) + pivot + shift`."""
        zeros = (0.0,) * len(rows)
        entries: list[Scalar] = []
        for i, (row, offset) in enumerate(zip(rows, shift or zeros, strict=True)):
            rest = [1 - entry if i == j else -entry for j, entry in enumerate(row)]
            entries += [*row, _dot((*rest, 1.0), (*(pivot or zeros), offset))]
        return cls((*entries, *zeros, 1.0))

    @classmethod
    def upright(
        cls, zooms: Sequence[Scalar], shift: Sequence = (), pivot: Sequence = ()
    ) -> "Homography":
        """Scale each axis about `pivot`, and shift."""
        axes = range(len(zooms))
        return cls.linear([[zooms[i] if i == j else 0.0 for j in axes] for i in axes], shift, pivot)

    @classmethod
    def affine(
        cls,
        xx: Scalar = 1.0,
        xy: Scalar = 0.0,
        yx: Scalar = 0.0,
        yy: Scalar = 1.0,
        *,
        shift: tuple[Scalar, Scalar] = (0.0, 0.0),
        pivot: tuple[Scalar, Scalar] = (0.0, 0.0),
    ) -> "Homography":
        """`p -> [[xx, xy], [yx, yy]] @ (p - pivot) + pivot + shift`."""
        return cls.linear([[xx, xy], [yx, yy]], shift, pivot)

    @classmethod
    def rotation(cls, turns: Tensor, height: Scalar, width: Scalar) -> "Homography":
        """Turn the picture anticlockwise about its centre."""
        return cls.turn(turns, (0, 1), center((height, width)))

    @classmethod
    def turn(
        cls, turns: Tensor, plane: tuple[int, int], pivot: Sequence[Scalar], aspect: float = 1.0
    ) -> "Homography":
        """Turn the picture from the second axis of `plane` towards the first.

        A pixel is `aspect` times as long along the second as along the first.
        """
        cos, sin = tensors.cos(2 * math.pi * turns), tensors.sin(2 * math.pi * turns)
        rows, (i, j) = cls.identity(len(pivot)).linear_part, plane
        rows[i][i] = rows[j][j] = cos
        rows[i][j], rows[j][i] = _dot((-sin,), (aspect,)), _dot((sin,), (1 / aspect,))
        return cls.linear(rows, pivot=pivot)

    @classmethod
    def onto_quadrilateral(cls, xs: list[Tensor], ys: list[Tensor]) -> "Homography":
        """Take the unit square to four corners, clockwise from the top left."""
        bend_x, bend_y = xs[0] - xs[1] + xs[2] - xs[3], ys[0] - ys[1] + ys[2] - ys[3]
        side_x, side_y = xs[1] - xs[2], ys[1] - ys[2]
        base_x, base_y = xs[3] - xs[2], ys[3] - ys[2]
        area = side_x * base_y - base_x * side_y
        g = (bend_x * base_y - base_x * bend_y) / area
        h = (side_x * bend_y - bend_x * side_y) / area
        rows = [(c[1] * (1 + g) - c[0], c[3] * (1 + h) - c[0], c[0]) for c in (xs, ys)]
        return cls((*rows[0], *rows[1], g, h, 1.0))

    @property
    def axes(self) -> int:
        return 2 if len(self.entries) == 9 else 3

    @property
    def linear_part(self) -> list[list[Scalar]]:
        return [list(row[:-1]) for row in self.rows[:-1]]

    @property
    def zooms(self) -> list[Scalar]:
        return [row[i] for i, row in enumerate(self.rows[:-1])]

    @property
    def shift(self) -> list[Scalar]:
        return [row[-1] for row in self.rows[:-1]]

    @property
    def rows(self) -> list[tuple]:
        side = self.axes + 1
        return [self.entries[i * side : (i + 1) * side] for i in range(side)]

    @property
    def is_identity(self) -> bool:
        step = self.axes + 2  # from one entry of the diagonal to the next
        return all(_equals(entry, i % step == 0) for i, entry in enumerate(self.entries))

    @property
    def is_affine(self) -> bool:
        return all(map(_equals, self.rows[-1], (0,) * self.axes + (1,)))

    @property
    def is_upright(self) -> bool:
        """Whether it is known only to scale and shift."""
        rows = self.linear_part
        others = [entry for i, row in enumerate(rows) for j, entry in enumerate(row) if i != j]
        return self.is_affine and all(_equals(entry, 0) for entry in others)

    @property
    def may_be_invertible(self) -> bool:
        """False if the entries that are known while tracing rule it out."""
        # Numbers with no simple ratio stand in for the tensors.
        m = [e if is_known(e) else math.sin(i * i + 1) for i, e in enumerate(self.entries)]
        return _dot(m[:3], _adjugate(m)[::3]) != 0

    @property
    def is_one_window(self) -> bool:
        """Whether it only scales and shifts, and all samples alike, as a crop does at inference."""
        is_shared = all(is_known(entry) or len(entry.shape) == 0 for entry in self.entries)
        return is_shared and self.is_upright

    @property
    def whole_shift(self) -> tuple[int, ...] | None:
        """`(x, y, ...)` if this is known to shift every sample by those whole pixels."""
        shifts = self.is_upright and all(_equals(zoom, 1) for zoom in self.zooms)
        if shifts and all(is_known(entry) and entry == int(entry) for entry in self.shift):
            return tuple(map(int, self.shift))
        return None

    def __iter__(self) -> Iterator[tuple]:
        return iter(self.rows)

    def times(self, other: "Homography") -> "Homography":
        """The matrix product. As `@` it would break the graph under `torch.compile`."""
        if self.is_identity:
            return other
        side = self.axes + 1
        columns = [other.entries[j::side] for j in range(side)]
        return Homography(tuple([_dot(row, column) for row in self.rows for column in columns]))

    def where(self, chosen: Tensor, other: "Homography") -> "Homography":
        """This map for the `chosen` samples, and `other` for the rest."""
        return Homography(
            tuple(
                a if is_known(b) and _equals(a, b) else tensors.where(chosen, a, b)
                for a, b in zip(self.entries, other.entries, strict=True)
            )
        )

    def inverse(self) -> "Homography":
        """Of a map of the plane, where boxes and keypoints need it."""
        adjugate = _adjugate(self.entries)
        determinant = _dot(self.entries[:3], adjugate[::3])
        entries = [_dot((entry,), (1 / determinant,)) for entry in adjugate]
        return Homography((*entries[:6], 0.0, 0.0, 1.0) if self.is_affine else tuple(entries))

    def homogeneous(self, x: Tensor, *others: Tensor) -> tuple:
        """`(x, y, ..., w)` for points of shape `(batch or 1, ...)`, before the division by `w`."""
        rows = [[tensors.per_sample(entry, x) for entry in row] for row in self.rows]
        # The constant joins the terms in y and z, which on a grid are one number a row.
        return tuple(_dot((*row[1:], row[0]), (*others, 1.0, x)) for row in rows)

    def __call__(self, *points: Tensor) -> tuple[Tensor, ...]:
        *mapped, w = self.homogeneous(*points)
        if self.is_affine:
            return tuple(mapped)
        # What lies on or beyond the horizon goes far away, rather than coming back mirrored.
        scale = 1 / native.maximum(w, 1e-4)
        return tuple(values * scale for values in mapped)

    def grid(self, *size: Scalar) -> tuple[Tensor, ...]:
        """Where each output pixel's centre comes from. Broadcasts to `(batch, *size)`."""
        return self(*pixel_centers(size))

    def between_centers(self) -> "Homography":
        """The same map, in coordinates that put the first pixel's centre at 0."""
        return (
            Homography.affine(shift=(-0.5, -0.5))
            .times(self)
            .times(Homography.affine(shift=(0.5, 0.5)))
        )

    def normalized(self, spans: Sequence[int], size: Sequence[int]) -> "Homography":
        """The same map, into coordinates in which centred `spans` of the input are -1 to 1."""
        shift = [-side / span for side, span in zip(size, spans, strict=True)]
        return Homography.upright([2 / span for span in spans][::-1], shift[::-1]).times(self)

    def stacked(self, batch: Scalar) -> Tensor:
        """`(batch, entries)`."""
        zeros = ops.zeros((batch,), "float32")
        return ops.stack([zeros + entry for entry in self.entries], axis=1)

    def split(self, batch: Scalar) -> tuple[Tensor, tuple[float | None, ...]]:
        """The entries as one tensor, and those known while tracing, for a compiled function."""
        return self.stacked(batch), tuple(e if is_known(e) else None for e in self.entries)

    @classmethod
    def join(cls, stacked: Tensor, known: tuple[float | None, ...]) -> "Homography":
        """Undo `split`."""
        stacked = native.materialize(stacked)
        return cls(tuple(stacked[:, i] if e is None else e for i, e in enumerate(known)))


class Mirrors(Homography):
    """Known to do no more than reverse some axes of some samples: each zoom is 1 or -1."""

    def where(self, chosen: Tensor, other: Homography) -> Homography:
        mixed = super().where(chosen, other)
        return Mirrors(mixed.entries) if other.is_identity else mixed


def center(size: Size) -> tuple[Scalar, ...]:
    """The middle point of an image or a volume whose sides are floats."""
    return tuple(side / 2 for side in size[::-1])


def pixel_centers(size: Size) -> list[Tensor]:
    """x, y and perhaps z, each along its own axis of `(1, *size)`."""
    found = []
    for axis, side in list(enumerate(size, 1))[::-1]:
        along = tuple(slice(None) if i == axis else None for i in range(len(size) + 1))
        found.append(tensors.positions(side)[along] + 0.5)
    return found


def _adjugate(m: Any) -> list[Scalar]:
    def cofactor(i: int, j: int) -> Scalar:
        a, b, c, d = (m[(i + di) % 3 * 3 + (j + dj) % 3] for di in (1, 2) for dj in (1, 2))
        return _dot((a, b), (d, -c))

    return [cofactor(j, i) for i in range(3) for j in range(3)]


def _equals(value: Scalar, number: float) -> bool:
    return isinstance(value, NUMBERS) and value == number


def _dot(left: Any, right: Any) -> Scalar:
    """With no operation for a known 0 or 1. On torch this loop runs 60 times for a short chain."""
    total = None
    for a, b in zip(left, right):  # noqa: B905 (`strict` takes a tenth of the time)
        x, y = a if isinstance(a, NUMBERS) else None, b if isinstance(b, NUMBERS) else None
        if x != 0 and y != 0:
            term = b if x == 1 else a if y == 1 else a * b
            total = term if total is None else total + term
    return 0.0 if total is None else total
