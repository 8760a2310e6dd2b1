"""Clips as one long batch of frames, which is how the 2-D functions see them."""

from keras import ops

from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Scalar, Tensor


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
