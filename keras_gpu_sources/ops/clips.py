"""Clips as one long batch of frames, which is how the 2-D functions see them."""

from collections.abc import Callable

from keras import ops

from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Scalar, Tensor, maximum


def fold(x: Tensor) -> Tensor:
    """`(clips, frames, ...)` as `(clips * frames, ...)`."""
    clips, frames, *rest = ops.shape(x)
    return native.reshape(x, (clips * frames, *rest))


def unfold(x: Tensor, clips: Scalar, frames: Scalar) -> Tensor:
    return native.reshape(x, (clips, frames, *ops.shape(x)[1:]))


def repeat(x: Tensor, frames: Scalar | None) -> Tensor:
    """An entry for each clip as one for each of its frames. With no `frames`, these are images."""
    if frames is None:
        return x
    clips, *rest = ops.shape(x)
    return fold(ops.broadcast_to(x[:, None], (clips, frames, *rest)))


def as_one_image(function: Callable, images: Tensor, frames: Scalar | None) -> Tensor:
    """`function` of each clip with its frames one below another, so that it has one histogram."""
    if frames is None:
        return function(images)
    count, height, *rest = shape = ops.shape(images)
    tall = native.reshape(images, (count // maximum(frames, 1), frames * height, *rest))
    return native.reshape(function(tall), shape)


def mean(images: Tensor, frames: Scalar | None) -> Tensor:
    """Each channel's mean over the whole image or clip, as `(batch, 1, 1, channels)`."""
    # Down the columns first: those sums run along whole rows, which vectorises.
    means = ops.mean(ops.mean(images, axis=1, keepdims=True), axis=2, keepdims=True)
    if frames is None:
        return means
    by_clip = unfold(means, ops.shape(means)[0] // maximum(frames, 1), frames)
    return repeat(ops.mean(by_clip, axis=1), frames)
