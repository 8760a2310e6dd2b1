"""Four images of a batch that meet at a point, seen through a window of the size of one."""

from dataclasses import dataclass

from keras import ops

from keras_gpu_sources.ops import distributions, keypoints, tensors, warping
from keras_gpu_sources.ops.boxes import MIN_EXTENT, Edges
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Scalar, Size, Tensor


def draw_sources(draws: Draws, own: Tensor, partner: Tensor, count: Scalar) -> list[Tensor]:
    """Each sample, its partner, and two more. The four differ if the batch has as many."""
    total = tensors.as_float(count)
    taken = [own, native.cast(partner, "float32")]
    for _ in range(2):
        # The k-th sample that is free: k, moved up past the taken ones until it rests.
        rank = index = distributions.whole(draws, tensors.maximum(total - len(taken), 1.0))
        for _ in taken:
            index = sum((native.cast(other <= index, "float32") for other in taken), rank)
        taken.append(native.where(index < total, index, taken[-2]))
    return [native.to_index(index) for index in taken]


@dataclass(frozen=True)
class Tiling:
    """The mosaic of each sample. The tiles are top left, top right, bottom left, bottom right."""

    sources: list[Tensor]  # for each tile, the sample that it shows
    center: tuple[Tensor, ...]  # where they meet, in whole pixels down and across
    size: Size  # in floats

    def pixels(self, x: Tensor, scale: tuple[Scalar, ...] | None, interpolation: str) -> Tensor:
        """The mosaics of images, or of targets with `scale` pixels to each of the images'."""
        found = []
        for side, center, zoom in zip(
            ops.shape(x)[1:3], self.center, scale or (1.0, 1.0), strict=True
        ):
            place = tensors.positions(side)[None] + 0.5 - (center * zoom)[:, None]
            found.append(
                (native.where(place < 0, place + tensors.as_float(side), place), place < 0)
            )
        (y, top), (x_at, left) = found
        a, b, c, d = (source[:, None] for source in self.sources)
        upper, lower = native.where(left, a, b), native.where(left, c, d)
        return warping.sample_at(
            x,
            (x_at[:, None, :], y[:, :, None]),
            native.where(top[:, :, None], upper[:, None], lower[:, None]),
            interpolation=interpolation,
            fill_mode="nearest",
            fill_value=0.0,
        )

    def by_area(self, x: Tensor, changed: Tensor | None) -> Tensor:
        """Labels or weights, mixed in the shares of the window that the tiles cover."""
        x = native.cast(x, tensors.working_dtype(tensors.dtype_of(x)))
        (height, width), (top, left) = self.size, self.center
        areas = [down * across for down in (top, height - top) for across in (left, width - left)]
        parts = []
        for source, area in zip(self.sources, areas, strict=True):
            share = tensors.per_sample(area / (height * width), x)
            parts.append(tensors.fill_where(share == 0, 0.0, native.take(x, source) * share))
        mixed = sum(parts[1:], parts[0])
        return mixed if changed is None else tensors.select(changed, mixed, x)

    def joined(self, x: Tensor) -> Tensor:
        """The entries of the four tiles, one tile after another along axis 1."""
        return native.concatenate([native.take(x, source) for source in self.sources], 1)

    def keypoints(self, points: Tensor) -> Tensor:
        # A point beyond its own image would land on a neighbour's.
        points = self.joined(keypoints.hide_outside(points, self.size))
        x, y = self._shifted(points[..., :1], 1), self._shifted(points[..., 1:2], 0)
        moved = native.concatenate([x, y] if points.shape[-1] == 2 else [x, y, points[..., 2:]], -1)
        return keypoints.hide_outside(moved, self.size)

    def boxes(self, edges: Edges) -> tuple[list[Tensor], Tensor]:
        """What the window shows of each of the `joined` boxes, and whether it shows any."""
        placed = [
            self._shifted(v, axis) for v, axis in zip(self._held(edges), (1, 0) * 2, strict=True)
        ]
        left, top, right, bottom = seen = self._held(placed)
        return seen, (right - left > MIN_EXTENT) & (bottom - top > MIN_EXTENT)

    def share_in_view(self, edges: Edges) -> Tensor:
        seen, whole = (
            (v[2] - v[0]) * (v[3] - v[1]) for v in (self.boxes(edges)[0], self._held(edges))
        )
        return seen / native.maximum(whole, 1e-12)

    def _held(self, edges: Edges | list[Tensor]) -> list[Tensor]:
        limits = (self.size[1], self.size[0]) * 2
        return [
            native.minimum(native.maximum(v, 0.0), n) for v, n in zip(edges, limits, strict=True)
        ]

    def _shifted(self, values: Tensor, axis: int) -> Tensor:
        """`joined` coordinates down (0) or across (1), from their own images to the window."""
        count = ops.shape(values)[1] // 4
        after = tensors.per_sample(self.center[axis], values)
        before = after - self.size[axis]
        shifts = (before, after, before, after) if axis else (before, before, after, after)
        parts = [
            tensors.span(values, 1, i * count, count) + shift for i, shift in enumerate(shifts)
        ]
        return native.concatenate(parts, 1)
