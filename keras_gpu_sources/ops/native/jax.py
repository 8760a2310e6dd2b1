"""Image primitives for JAX, where XLA compiles everything."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad, batching, mlir

from keras_gpu_sources.keras_internals import exporting
from keras_gpu_sources.ops.native import counter
from keras_gpu_sources.ops.native.interface import PairReader, Plain, Result, Strips

amax = jnp.max
amin = jnp.min
clip = jnp.clip
concatenate = jnp.concatenate
flip = jnp.flip
maximum = jnp.maximum
minimum = jnp.minimum
reshape = jnp.reshape
transpose = jnp.transpose
where = jnp.where


def entry_point(function: Callable) -> Callable:
    return function


def compiled(function: Callable) -> Callable:
    """Under `jit`, so that eager calls fuse too."""
    parameters = inspect.signature(function).parameters.values()
    jitted = jax.jit(
        function, static_argnames=[p.name for p in parameters if p.kind == p.KEYWORD_ONLY]
    )

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        # `jit` may have kept a trace that chooses by device, for which ONNX has no operation.
        return (function if exporting.by_jax2onnx() else jitted)(*args, **kwargs)

    return call


def fuses() -> bool:
    return True


def merged(function: Plain, images: Any) -> Any:
    return function(images)


def by_device(on_cpu: Plain, elsewhere: Plain, x: Any) -> Any:
    if exporting.by_jax2onnx():
        return on_cpu(x)
    return jax.lax.platform_dependent(x, cpu=on_cpu, default=elsewhere)


def may_use_routines(is_random: bool) -> bool:
    return not exporting.by_jax2onnx()


def choose(routine: Callable, portable: Callable, tensors: list, result: Result) -> Any:
    if not isinstance(result.shape[0], int):  # an export for any batch size
        return portable(*tensors)
    return _choice().bind(*tensors, routine=routine, portable=portable, result=result)


@functools.cache
def _choice() -> Any:
    """JAX differentiates, exports and picks a device after tracing, so the choice waits in this."""
    from jax.extend.core import Primitive  # only once a layer runs

    primitive = Primitive("kgs_routine_or_portable")
    primitive.def_impl(_choose_now)
    primitive.def_abstract_eval(_kind)
    mlir.register_lowering(primitive, _lower)
    ad.primitive_jvps[primitive] = _differentiate
    batching.primitive_batchers[primitive] = _map
    return primitive


def _choose_now(*tensors: Any, routine: Callable, portable: Callable, result: Result) -> Any:
    devices = {device for x in tensors for device in jnp.asarray(x).devices()}
    return (routine if [x.platform for x in devices] == ["cpu"] else portable)(*tensors)


def _kind(images: Any, *others: Any, routine: Callable, portable: Callable, result: Result) -> Any:
    return images.update(shape=result.shape, dtype=np.dtype(result.dtype), weak_type=False)


def _lower(context: Any, *xs: Any, routine: Callable, portable: Callable, result: Result) -> Any:
    module = context.module_context
    suits = (
        tuple(module.platforms) == ("cpu",)
        and getattr(module.axis_context, "num_devices", None) == 1
        and not module.lowering_parameters.for_export
    )
    return mlir.lower_fun(routine if suits else portable, multiple_results=False)(context, *xs)


def _differentiate(xs: Any, tangents: Any, *, portable: Callable, **_: Any) -> Any:
    return jax.jvp(portable, tuple(xs), tuple(map(ad.instantiate_zeros, tangents)))


def _map(xs: Any, axes: Any, *, portable: Callable, **_: Any) -> Any:
    return jax.vmap(portable, tuple(axes))(*xs), 0


def calls_directly() -> bool:
    return False


on_host, from_host = np.asarray, jnp.asarray


def threads(cores: int) -> int:
    return cores  # a launch runs on XLA's own pool


def eager_device(x: Any) -> str | None:
    return None


def materialize(x: Any) -> Any:
    return (
        x
        if exporting.by_jax2onnx()
        else by_device(_through_a_call, jax.lax.optimization_barrier, x)
    )


def _through_a_call(x: Any) -> Any:
    from jax.experimental.xla_metadata import set_xla_metadata  # only once a layer runs

    # XLA for the CPU drops barriers before it fuses, but it does not fuse across a call.
    with set_xla_metadata(inlineable="false"):
        return _identity(x)


@jax.jit
def _identity(x: Any) -> Any:
    return x


def after(earlier: Any, x: Any) -> Any:
    return jax.lax.optimization_barrier(jax.lax.stop_gradient((earlier, x)))[1]


def is_concrete(x: Any) -> bool:
    return not isinstance(x, jax.core.Tracer)


def is_known_within(x: Any, low: float, high: float) -> bool:
    return False


def replica() -> int:
    """One program sees the whole batch, however it is sharded."""
    return 0


def advance(state: Any) -> Any:
    return counter.advance(state, _step)


def _step(state: Any) -> Any:
    value = state.value * 1  # a copy, since a training step may donate the variable's buffer
    state.assign(value + jnp.arange(2, dtype=value.dtype))
    return value


def at_each_call(make: Callable[[], Any]) -> Any:
    if not is_concrete(indices(2) * 1):
        raise RuntimeError(
            "A layer under `jax.jit` in a `SampleSource`'s function would repeat its draws for "
            "every sample. Call it outside the compiled function, or put it in the model."
        )
    return make()


def cast(x: Any, dtype: Any) -> Any:
    return jnp.asarray(x).astype(dtype)


def lerp(a: Any, b: Any, share: Any) -> Any:
    return a + (b - a) * share


def constant(values: Any, like: Any) -> Any:
    return cast(values, like.dtype)


def writable(x: Any) -> Any:
    return x


def to_index(x: Any) -> Any:
    return cast(x, "int32")


def indices(count: Any) -> Any:
    return jnp.arange(count, dtype="int32")


def take(x: Any, index: Any, axis: int = 0) -> Any:
    if not index.size:  # `jnp.take` would drop the axes of `index`
        return jnp.zeros((*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]), x.dtype)
    return jnp.take(x, index, axis=axis, mode="clip")


def pair_reader(pixels: Any) -> PairReader | None:
    return None


def count(index: Any, size: Any) -> Any:
    return jnp.zeros(size, "int32").at[index].add(1).astype("float32")


def to_words(x: Any) -> Any:
    return np.uint32(x) if isinstance(x, int) else cast(x, "uint32")


def shift_right(words: Any, bits: int) -> Any:
    return words >> bits


def matmul(a: Any, b: Any) -> Any:
    return jnp.matmul(a, b, precision="highest")


def correlate(padded: Any, weights: Any) -> Any:
    channels = padded.shape[-1]
    return jax.lax.conv_general_dilated(
        padded,
        jnp.tile(weights[:, :, None, None], (1, 1, 1, channels)),
        window_strides=(1, 1),
        padding="VALID",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=channels,
    )


def correlate_separable(images: Any, taps: tuple[Any, Any], strips: Strips, plain: Plain) -> Any:
    return plain(images)


def sum_taps(images: Any, index: Any, weights: Any, axis: int, plain: Plain) -> Any:
    return plain(images)


def warp_bilinear(
    images: Any, matrix: Any, size: tuple, mode: str, fill: float, plain: Plain
) -> Any:
    return plain(images)


def sample_bilinear(images: Any, points: Any, mode: str, fill: float, plain: Plain) -> Any:
    return plain(images)


def sample_nearest(images: Any, points: Any, mode: str, fill: float, plain: Plain) -> Any:
    return plain(images)
