"""Image primitives for JAX, where XLA compiles everything."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata

amax = jnp.max
amin = jnp.min
clip = jnp.clip
concatenate = jnp.concatenate
maximum = jnp.maximum
minimum = jnp.minimum
reshape = jnp.reshape
transpose = jnp.transpose
where = jnp.where


def entry_point(function: Callable) -> Callable:
    """Mark a function that user code calls."""
    return function


def kernel(function: Callable) -> Callable:
    """Compile a pure function, so that eager calls fuse too. Keyword-only arguments are static."""
    parameters = inspect.signature(function).parameters.values()
    return jax.jit(
        function, static_argnames=[p.name for p in parameters if p.kind == p.KEYWORD_ONLY]
    )


def fuses() -> bool:
    """Whether a compiler merges element-wise operations."""
    return True


def by_device(on_cpu: Callable, elsewhere: Callable, x: Any) -> Any:
    """One of two ways to the same result, picked by the device that computes it."""
    return jax.lax.platform_dependent(x, cpu=on_cpu, default=elsewhere)


def materialize(x: Any) -> Any:
    """Keep the compiler from computing `x` again for each element that reads it."""
    return by_device(_through_a_call, jax.lax.optimization_barrier, x)


def _through_a_call(x: Any) -> Any:
    # XLA for the CPU drops barriers before it fuses, but it does not fuse across a call.
    with set_xla_metadata(inlineable="false"):
        return _identity(x)


@jax.jit
def _identity(x: Any) -> Any:
    return x


def is_concrete(x: Any) -> bool:
    return not isinstance(x, jax.core.Tracer)


def replica() -> int:
    """One program sees the whole batch, however it is sharded."""
    return 0


def cast(x: Any, dtype: Any) -> Any:
    return jnp.asarray(x).astype(dtype)


def constant(values: Any, like: Any) -> Any:
    """A number or a NumPy array, with the dtype and on the device of `like`."""
    return cast(values, like.dtype)


def to_index(x: Any) -> Any:
    return cast(x, "int32")


def indices(count: Any) -> Any:
    return jnp.arange(count, dtype="int32")


def take(x: Any, index: Any, axis: int = 0) -> Any:
    return jnp.take(x, index, axis=axis, mode="clip")


def takes_pairs(pixels: Any) -> bool:
    """Whether there is a `take_pairs`, which is faster than two `take`s."""
    return False


def by_planes(images: Any) -> Any:
    """The same images, stored in the way that suits work on single channels."""
    return images


def stack_channels(channels: list) -> Any:
    return jnp.stack(channels, axis=-1)


def count(index: Any, size: Any) -> Any:
    """How often each of `0 .. size - 1` occurs in the vector `index`, as float32."""
    return jnp.zeros(size, "int32").at[index].add(1).astype("float32")


def to_words(x: Any) -> Any:
    """`x` as 32-bit integers whose sums and products wrap around."""
    return np.uint32(x) if isinstance(x, int) else cast(x, "uint32")


def shift_right(words: Any, bits: int) -> Any:
    return words >> bits


def matmul(a: Any, b: Any) -> Any:
    """Products of small matrices in full precision. On a GPU the default is TF32."""
    return jnp.matmul(a, b, precision="highest")


def correlate(padded: Any, weights: Any) -> Any:
    """Slide a `(height, width)` kernel over each channel of a padded batch."""
    channels = padded.shape[-1]
    return jax.lax.conv_general_dilated(
        padded,
        jnp.tile(weights[:, :, None, None], (1, 1, 1, channels)),
        window_strides=(1, 1),
        padding="VALID",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=channels,
    )
