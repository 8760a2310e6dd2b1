"""Projective maps of the plane, one for each sample."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from keras import ops

from keras_gpu_sources.ops import tensors
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Scalar, Tensor, is_known


@dataclass(frozen=True)
class Homography:
    """A 3 x 3 matrix that takes `(x, y, 1)` in the output image to the input image.

    Coordinates are pixel-edge: an image covers `[0, width] x [0, height]`. Each of the nine
    entries, row by row, is a Python number or a float32 tensor of shape `(batch,)`. Products are
    written out entry by entry, which skips the known zeros, and keeps clear of matrix kernels,
    whose TF32 would move a pixel by a fifth of its width.
    """

    entries: tuple[Scalar, ...] = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)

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
        x = _dot((1 - xx, -xy, 1.0), (*pivot, shift[0]))
        y = _dot((-yx, 1 - yy, 1.0), (*pivot, shift[1]))
        return cls((xx, xy, x, yx, yy, y, 0.0, 0.0, 1.0))

    @classmethod
    def rotation(cls, turns: Tensor, height: Scalar, width: Scalar) -> "Homography":
        """Turn the picture anticlockwise about its centre."""
        cos, sin = ops.cos(2 * math.pi * turns), ops.sin(2 * math.pi * turns)
        return cls.affine(cos, -sin, sin, cos, pivot=(width / 2, height / 2))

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
    def is_affine(self) -> bool:
        return all(map(_equals, self.entries[6:], (0, 0, 1)))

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
        return (
            is_shared
            and self.is_affine
            and _equals(self.entries[1], 0)
            and _equals(self.entries[3], 0)
        )

    @property
    def whole_shift(self) -> tuple[int, int] | None:
        """`(x, y)` if this is known to shift every sample by those whole pixels."""
        xx, xy, x, yx, yy, y = self.entries[:6]
        shifts = self.is_affine and all(map(_equals, (xx, xy, yx, yy), (1, 0, 0, 1)))
        if shifts and is_known(x) and is_known(y) and x == int(x) and y == int(y):
            return int(x), int(y)
        return None

    def __iter__(self) -> Iterator[tuple]:
        """The rows."""
        return (self.entries[i : i + 3] for i in (0, 3, 6))

    def times(self, other: "Homography") -> "Homography":
        """The matrix product. As `@` it would break the graph under `torch.compile`."""
        return Homography(tuple(_dot(row, other.entries[j::3]) for row in self for j in range(3)))

    def where(self, chosen: Tensor, other: "Homography") -> "Homography":
        """This map for the `chosen` samples, and `other` for the rest."""
        return Homography(
            tuple(
                a if is_known(b) and _equals(a, b) else native.where(chosen, a, b)
                for a, b in zip(self.entries, other.entries, strict=True)
            )
        )

    def inverse(self) -> "Homography":
        adjugate = _adjugate(self.entries)
        determinant = _dot(self.entries[:3], adjugate[::3])
        entries = [_dot((entry,), (1 / determinant,)) for entry in adjugate]
        return Homography((*entries[:6], 0.0, 0.0, 1.0) if self.is_affine else tuple(entries))

    def homogeneous(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Scalar]:
        """`(x, y, w)` for points of shape `(batch or 1, ...)`, before the division by `w`."""
        m = [tensors.per_sample(entry, x) for entry in self.entries]
        # The constant joins the term in y, which on a grid is one number a row.
        mapped = [_dot((m[i + 1], m[i + 2], m[i]), (y, 1.0, x)) for i in (0, 3, 6)]
        return mapped[0], mapped[1], mapped[2]

    def __call__(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        x, y, w = self.homogeneous(x, y)
        if self.is_affine:
            return x, y
        # What lies on or beyond the horizon goes far away, rather than coming back mirrored.
        scale = 1 / native.maximum(w, 1e-4)
        return x * scale, y * scale

    def grid(self, height: Scalar, width: Scalar) -> tuple[Tensor, Tensor]:
        """Where each output pixel's centre comes from. Broadcasts to `(batch, height, width)`."""
        return self(
            tensors.positions(width)[None, None, :] + 0.5,
            tensors.positions(height)[None, :, None] + 0.5,
        )

    def between_centers(self) -> "Homography":
        """The same map, in coordinates that put the first pixel's centre at 0."""
        return (
            Homography.affine(shift=(-0.5, -0.5))
            .times(self)
            .times(Homography.affine(shift=(0.5, 0.5)))
        )

    def normalized(self, span_y: int, span_x: int, height: int, width: int) -> "Homography":
        """The same map, into coordinates in which a centred span of the input is -1 to 1."""
        shift = (-width / span_x, -height / span_y)
        return Homography.affine(xx=2 / span_x, yy=2 / span_y, shift=shift).times(self)

    def stacked(self, batch: Scalar) -> Tensor:
        """`(batch, 9)`."""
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


def _adjugate(m: Any) -> list[Scalar]:
    def cofactor(i: int, j: int) -> Scalar:
        a, b, c, d = (m[(i + di) % 3 * 3 + (j + dj) % 3] for di in (1, 2) for dj in (1, 2))
        return _dot((a, b), (d, -c))

    return [cofactor(j, i) for i in range(3) for j in range(3)]


def _equals(value: Scalar, number: float) -> bool:
    return is_known(value) and value == number


def _dot(left: Any, right: Any) -> Scalar:
    terms = [
        b if _equals(a, 1) else a if _equals(b, 1) else a * b
        for a, b in zip(left, right, strict=True)
        if not (_equals(a, 0) or _equals(b, 0))
    ]
    return sum(terms[1:], terms[0]) if terms else 0.0
