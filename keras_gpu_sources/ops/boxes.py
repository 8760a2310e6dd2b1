"""Bounding boxes: Keras's formats, and following a box through a warp."""

from collections.abc import Callable
from typing import Any

from keras import ops

from keras_gpu_sources.ops import tensors
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Scalar, Size, Tensor

FORMATS = (
    "xyxy",
    "yxyx",
    "xywh",
    "center_xywh",
    "center_yxhw",
    "rel_xyxy",
    "rel_yxyx",
    "rel_xywh",
    "rel_center_xywh",
)

Edges = tuple[Tensor, Tensor, Tensor, Tensor]  # left, top, right, bottom in pixels: (batch, n)

_FAR = 1e9
# A box that only touches the frame keeps a rounding error of width, in pixels.
MIN_EXTENT = 1e-3


def to_edges(boxes: Tensor, box_format: str, size: Size) -> Edges:
    a, b, c, d = (boxes[..., i] for i in range(4))
    if "yxyx" in box_format or "yxhw" in box_format:
        a, b, c, d = b, a, d, c
    if "center" in box_format:
        a, b = a - c / 2, b - d / 2
    if "w" in box_format:
        c, d = a + c, b + d
    if box_format.startswith("rel"):
        return a * size[1], b * size[0], c * size[1], d * size[0]
    return a, b, c, d


def from_edges(edges: Edges, box_format: str, size: Size) -> Tensor:
    return ops.stack(numbers_of(edges, box_format, size), axis=-1)


def numbers_of(edges: Any, box_format: str, size: Any) -> list[Tensor]:
    """The four numbers of each box. Like `to_edges`, it takes NumPy's arrays too."""
    a, b, c, d = edges
    if box_format.startswith("rel"):
        a, b, c, d = a / size[1], b / size[0], c / size[1], d / size[0]
    if "w" in box_format:
        c, d = c - a, d - b
    if "center" in box_format:
        a, b = a + c / 2, b + d / 2
    if "yxyx" in box_format or "yxhw" in box_format:
        a, b, c, d = b, a, d, c
    return [a, b, c, d]


def move(
    edges: Edges, forward: Callable, backward: Callable, sizes: tuple[Size, Size], per_side: int = 1
) -> tuple[Edges, Tensor]:
    """The smallest boxes around what the output shows of each box, and whether it shows any.

    The outline is cut at the frame before it is measured. Clipping the box afterwards would leave
    it too large, and would keep a turned box that only passes by a corner.

    Args:
        edges: The boxes in the input.
        forward: Takes `(batch, m)` points of the input to homogeneous `(x, y, w)` in the output.
        backward: Takes `(1, m)` points of the output to `(x, y)` in the input.
        sizes: Of the input and of the output.
        per_side: How many straight pieces stand in for each side of a box.
    """
    height, width = sizes[1]
    left, top, right, bottom = inside = _inside(edges, sizes[0])
    x, y, w = _outline(inside, forward, per_side)
    x, y, seen = _cut_at_frame(x, y, w, height, width)

    # Where a box covers a corner of the frame, that corner bounds it too.
    across, down = _unit_outline(1)
    corner_x, corner_y = across[None] * width, down[None] * height
    from_x, from_y = (v[:, None] for v in backward(corner_x, corner_y))
    covered = (left <= from_x) & (from_x <= right) & (top <= from_y) & (from_y <= bottom)
    unseen = ~ops.concatenate([seen, covered], axis=-1)

    def extent(values: Tensor, corners: Tensor, limit: Scalar) -> tuple[Tensor, Tensor]:
        values = ops.concatenate([values, ops.zeros_like(left) + corners], axis=-1)
        low = native.amin(tensors.fill_where(unseen, _FAR, values), axis=-1)
        high = native.amax(tensors.fill_where(unseen, -_FAR, values), axis=-1)
        return native.maximum(low, 0.0), native.minimum(high, limit)

    (x0, x1), (y0, y1) = extent(x, corner_x, width), extent(y, corner_y, height)
    had_area = ((right > left) & (bottom > top))[..., 0]
    return (x0, y0, x1, y1), had_area & (x1 - x0 > MIN_EXTENT) & (y1 - y0 > MIN_EXTENT)


def share_in_view(
    edges: Edges, forward: Callable, sizes: tuple[Size, Size], per_side: int = 1
) -> Tensor:
    """How much of the area of each box the output shows, from 0 to 1. The arguments are `move`'s.

    By Green's theorem an area is the integral of x dy round its outline. With x and y held inside
    the frame, the same integral gives the part in view.
    """
    height, width = sizes[1]
    x, y, w = _outline(_inside(edges, sizes[0]), forward, per_side)
    x, y = (v / native.maximum(w, 1e-4) for v in (x, y))
    origin = x[..., :1]  # so that a small box far to the right keeps its digits
    x, left, right = x - origin, -origin, width - origin
    dx, dy = _following(x) - x, _following(y) - y
    whole = ops.sum((x + dx / 2) * dy, axis=-1)

    def held(v: Tensor, low: Scalar, high: Scalar) -> Tensor:
        return native.minimum(native.maximum(v, low), high)

    start, end = held(y, 0.0, height), held(_following(y), 0.0, height)
    ends = [
        x + dx * held((v - y) / tensors.fill_where(dy == 0, 1.0, dy), 0.0, 1.0)
        for v in (start, end)
    ]
    low, high = native.minimum(*ends), native.maximum(*ends)
    # The mean of the held x along a side: the parts left of the frame, in it, and right of it.
    enter, leave = held(left, low, high), held(right, low, high)
    total = (enter - low) * left + (leave - enter) * (enter + leave) / 2 + (high - leave) * right
    upright = high == low
    mean = native.where(
        upright, held(low, left, right), total / tensors.fill_where(upright, 1.0, high - low)
    )
    seen = ops.sum(mean * (end - start), axis=-1)
    return native.clip(abs(seen) / native.maximum(abs(whole), 1e-12), 0.0, 1.0)


def _inside(edges: Edges, size: Size) -> list[Tensor]:
    """The part of each box that lies in the image, as four `(batch, n, 1)`."""
    return [
        native.minimum(native.maximum(edge, 0.0), limit)[..., None]
        for edge, limit in zip(edges, (size[1], size[0]) * 2, strict=True)
    ]


def _outline(edges: list[Tensor], forward: Callable, per_side: int) -> list[Tensor]:
    """Homogeneous points round each moved box, `(batch, n, points)`."""
    left, top, right, bottom = edges
    across, down = _unit_outline(per_side)
    x, y = left + (right - left) * across, top + (bottom - top) * down
    batch, count, points = ops.shape(x)
    x, y, w = forward(*(native.reshape(v, (batch, count * points)) for v in (x, y)))
    return [native.reshape(v, (batch, count, points)) for v in (x, y, w + ops.zeros_like(x))]


def _following(v: Tensor) -> Tensor:
    return ops.concatenate([v[:, :, 1:], v[:, :, :1]], axis=2)


def _unit_outline(per_side: int) -> tuple[Tensor, Tensor]:
    """Points round the unit square, clockwise from the top left."""
    walked = tensors.positions(4 * per_side) / per_side
    across, down = (native.clip(1.5 - abs(walked - middle), 0.0, 1.0) for middle in (1.5, 2.5))
    return across, down


def _cut_at_frame(
    x: Tensor, y: Tensor, w: Tensor, height: Scalar, width: Scalar
) -> tuple[Tensor, Tensor, Tensor]:
    """Both ends of the part of each side of a polygon that is in the frame, and whether any is.

    This is Liang and Barsky's clipping. Done before the division by `w`, it also removes what a
    perspective puts behind the viewer.
    """
    start = ops.stack([x, y, width * w - x, height * w - y], axis=-1)  # positive inside
    end = _following(start)
    crossing = start / tensors.fill_where(start == end, 1.0, start - end)
    enter = native.amax(tensors.fill_where(start >= 0, 0.0, crossing), axis=-1)
    leave = native.amin(tensors.fill_where(end >= 0, 1.0, crossing), axis=-1)
    seen = (enter <= leave) & ops.all((start >= 0) | (end >= 0), axis=-1)
    x, y, w = (
        ops.concatenate([v + (_following(v) - v) * t for t in (enter, leave)], axis=-1)
        for v in (x, y, w)
    )
    w = native.maximum(w, 1e-9)
    return x / w, y / w, ops.concatenate([seen, seen], axis=-1)
