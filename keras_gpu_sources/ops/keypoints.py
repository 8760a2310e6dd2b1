"""Keypoints, `(batch, ..., n, 2 or 3)`: x, y and perhaps a visibility."""

from collections.abc import Callable, Sequence

import numpy as np
from keras import ops

from keras_gpu_sources.ops import tensors
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Size, Tensor

Pairs = Sequence[Sequence[int]]

_MARGIN = 1e-3  # a point on the frame may be rounded across it, in pixels


def move(points: Tensor, forward: Callable, size: Size) -> Tensor:
    """`forward` takes `(batch, m)` points to homogeneous `(x, y, w)` in an output of `size`."""
    batch, *axes, _ = ops.shape(points)
    count = axes[0]
    for length in axes[1:]:
        count = count * length
    x, y, w = forward(*(native.reshape(points[..., i], (batch, count)) for i in (0, 1)))
    moved = native.reshape(ops.stack([x / w, y / w], axis=-1), (batch, *axes, 2))
    if points.shape[-1] == 2:
        return moved
    # A perspective shows nothing that lies behind the viewer.
    behind = native.reshape(w + ops.zeros_like(x) <= 0, (batch, *axes, 1))
    visibility = tensors.fill_where(behind, 0.0, points[..., 2:])
    return hide_outside(native.concatenate([moved, visibility], -1), size)


def hide_outside(points: Tensor, size: Size) -> Tensor:
    """Make the visibility 0 for the points that are not in an image of `size`, or are NaN."""
    if points.shape[-1] == 2:
        return points
    x, y = points[..., :1], points[..., 1:2]
    inside = (x >= -_MARGIN) & (x <= size[1] + _MARGIN) & (y >= -_MARGIN) & (y <= size[0] + _MARGIN)
    return native.concatenate([x, y, tensors.fill_where(~inside, 0.0, points[..., 2:])], -1)


def swap(points: Tensor, pairs: Pairs, chosen: Tensor) -> Tensor:
    """In the `chosen` samples, the two points of each pair change places."""
    count, last = points.shape[-2], max(map(max, pairs))
    if count is not None and last >= count:
        raise ValueError(
            f"`keypoint_pairs` names point {last}, but the keypoints are numbered 0 to "
            f"{count - 1}. Received: keypoints.shape={tuple(points.shape)}"
        )
    order = np.arange(last + 1)
    for first, second in pairs:
        order[first], order[second] = second, first
    axis = len(points.shape) - 2
    swapped = native.take(points, native.to_index(native.constant(order, points)), axis)
    swapped = native.concatenate([swapped, points[..., last + 1 :, :]], axis)
    return tensors.select(chosen, swapped, points)
