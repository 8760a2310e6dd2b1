"""Bounding boxes: Keras's formats, and following a box through a warp."""

from collections.abc import Callable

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
_MIN_EXTENT = 1e-3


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
    a, b, c, d = edges
    if box_format.startswith("rel"):
        a, b, c, d = a / size[1], b / size[0], c / size[1], d / size[0]
    if "w" in box_format:
        c, d = c - a, d - b
    if "center" in box_format:
        a, b = a + c / 2, b + d / 2
    if "yxyx" in box_format or "yxhw" in box_format:
        a, b, c, d = b, a, d, c
    return ops.stack([a, b, c, d], axis=-1)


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
    (input_height, input_width), (height, width) = sizes
    limits = (input_width, input_height) * 2
    left, top, right, bottom = (
        native.minimum(native.maximum(edge, 0.0), limit)[..., None]
        for edge, limit in zip(edges, limits, strict=True)
    )
    across, down = _unit_outline(per_side)
    x, y = left + (right - left) * across, top + (bottom - top) * down
    batch, count, points = ops.shape(x)
    x, y, w = forward(*(native.reshape(v, (batch, count * points)) for v in (x, y)))
    x, y, w = (native.reshape(v, (batch, count, points)) for v in (x, y, w + ops.zeros_like(x)))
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
    return (x0, y0, x1, y1), had_area & (x1 - x0 > _MIN_EXTENT) & (y1 - y0 > _MIN_EXTENT)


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

    def following(v: Tensor) -> Tensor:
        return ops.concatenate([v[:, :, 1:], v[:, :, :1]], axis=2)

    start = ops.stack([x, y, width * w - x, height * w - y], axis=-1)  # positive inside
    end = following(start)
    crossing = start / tensors.fill_where(start == end, 1.0, start - end)
    enter = native.amax(tensors.fill_where(start >= 0, 0.0, crossing), axis=-1)
    leave = native.amin(tensors.fill_where(end >= 0, 1.0, crossing), axis=-1)
    seen = (enter <= leave) & ops.all((start >= 0) | (end >= 0), axis=-1)
    x, y, w = (
        ops.concatenate([v + (following(v) - v) * t for t in (enter, leave)], axis=-1)
        for v in (x, y, w)
    )
    w = native.maximum(w, 1e-9)
    return x / w, y / w, ops.concatenate([seen, seen], axis=-1)
