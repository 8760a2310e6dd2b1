"""Image primitives for TensorFlow, with and without XLA."""

import ctypes
import functools
import pathlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from keras_gpu_sources.keras_internals import exporting, layer_context
from keras_gpu_sources.ops.native import counter
from keras_gpu_sources.ops.native.interface import PairReader, Plain, Result, Strips

amax = tf.reduce_max
amin = tf.reduce_min
concatenate = tf.concat
flip = tf.reverse
maximum = tf.maximum
minimum = tf.minimum
reshape = tf.reshape
transpose = tf.transpose
where = tf.where

# The fill modes in which TensorFlow's own warp agrees with SciPy. Its "wrap" does not.
_WARP_FILL_MODES = ("reflect", "nearest", "constant")
_FEWEST_PIXELS_TO_COMPILE = 512


def entry_point(function: Callable) -> Callable:
    """AutoGraph would spend seconds rewriting it."""
    return tf.autograph.experimental.do_not_convert(function)


def compiled(function: Callable) -> Callable:
    return function


def fuses() -> bool:
    return not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None


def merged(function: Plain, images: Any) -> Any:
    if not _pays_to_compile(images):
        return function(images)
    return tf.function(function, jit_compile=True, autograph=False)(images)


def _pays_to_compile(images: Any) -> bool:
    """On a CPU, a pass over the pixels for each operation takes 2 to 10 times as long as XLA."""
    if tf.executing_eagerly() or fuses() or _is_for_gpu() or not tf.test.is_built_with_xla():
        return False
    # XLA compiles anew for each shape, which tiny images, or many sizes, would never pay back.
    known = images.shape[1:].is_fully_defined()
    large = known and images.shape[1:-1].num_elements() >= _FEWEST_PIXELS_TO_COMPILE
    # Masks may have a dtype that XLA lacks, and the runtime of an export may lack XLA.
    return large and images.dtype.is_floating and not exporting.by_any_tool()


def by_device(on_cpu: Plain, elsewhere: Plain, x: Any) -> Any:
    return elsewhere(x) if _is_for_gpu() else on_cpu(x)


def _has_gpu() -> bool:
    """Precision goes by this: a function that was traced for the CPU may be run on a GPU later."""
    return bool(tf.config.get_visible_devices("GPU"))


def _is_for_gpu() -> bool:
    """Speed goes by this: where the operations that are made now will run."""
    if not _has_gpu() or is_in_dataset():
        return False
    with tf.init_scope():  # which obeys a `tf.device` in the graph, and one around it
        return "CPU" not in tf.__internal__.eager_context.get_device_name()


def is_in_dataset() -> bool:
    """Whether `tf.data` is tracing a function, which it will run on the CPU."""
    return any(graph.name.startswith("Dataset_") for graph in _functions_being_traced())


def _functions_being_traced() -> Iterator[Any]:
    graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
    while graph is not None and hasattr(graph, "outer_graph"):
        yield graph
        graph = graph.outer_graph


def may_use_routines(is_random: bool) -> bool:
    if _is_for_gpu() or tf.distribute.has_strategy():
        return False
    if tf.executing_eagerly():
        return True
    # A graph that serves may be handed to a converter long after it was traced.
    stays_here = is_random or is_in_dataset() or layer_context.is_in_a_step_or_training()
    return stays_here and xla_api() is not None and not exporting.by_any_tool()


@functools.cache
def xla_api() -> Any:
    """`XLA_FFI_GetApi`, which the library of the Linux wheel exports, or None."""
    path = next(pathlib.Path(tf.sysconfig.get_lib()).glob("libtensorflow_framework*2*"), None)
    return path and getattr(ctypes.CDLL(str(path)), "XLA_FFI_GetApi", None)


def choose(routine: Callable, portable: Callable, tensors: list, result: Result) -> Any:
    """A graph cannot tell whether it will be differentiated, so the routine goes forwards."""
    if result.dtype != "float32":
        return routine(*tensors)

    @tf.custom_gradient
    def run(*xs: Any) -> Any:
        def gradient(upstream: Any) -> Any:
            floats = [x for x in xs if x.dtype.is_floating]
            with tf.GradientTape() as tape:
                tape.watch(floats)
                y = portable(*xs)
            found = iter(tape.gradient(y, floats, upstream))
            return [next(found) if x.dtype.is_floating else None for x in xs]

        return routine(*map(tf.stop_gradient, xs)), gradient

    return run(*tensors)


def calls_directly() -> bool:
    return tf.executing_eagerly()  # XLA would compile for each new shape


on_host, from_host = np.asarray, tf.convert_to_tensor


def threads(cores: int) -> int:
    return min(cores, tf.config.threading.get_intra_op_parallelism_threads() or cores)


def eager_device(x: Any) -> str | None:
    return None


def materialize(x: Any) -> Any:
    return _barrier(x) if fuses() else x


@tf.custom_gradient  # TensorFlow registers none for the barrier
def _barrier(x: Any) -> Any:
    from tensorflow.compiler.tf2xla.python import xla  # private, so only once a layer needs it

    (held,) = xla.optimization_barrier(x)
    held.set_shape(x.shape)
    return held, lambda upstream: upstream


def after(earlier: Any, x: Any) -> Any:
    from tensorflow.compiler.tf2xla.python import xla

    if not fuses():
        return x
    _, held = xla.optimization_barrier(tf.stop_gradient(earlier), tf.stop_gradient(x))
    held.set_shape(x.shape)
    return held


def is_concrete(x: Any) -> bool:
    return not tf.is_symbolic_tensor(x)


def is_known_within(x: Any, low: float, high: float) -> bool:
    return False


def replica() -> Any:
    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return 0
    return context.replica_id_in_sync_group


def advance(state: Any) -> Any:
    if tf.executing_eagerly():
        return counter.advance(state, _step)
    if fuses() or tf.is_tensor(replica()):
        return _step(state)  # XLA locks the variables that it writes, and a replica has its own
    # `Dataset.map` runs one graph on many threads. The first read waits for this graph's earlier
    # calls of the layer: they need the mutex, so holding it while waiting would deadlock.
    with tf.control_dependencies([tf.identity(state.value)]):
        lock = tf.raw_ops.MutexLock(mutex=tf.raw_ops.MutexV2(shared_name="keras_gpu_sources"))
    with tf.control_dependencies([lock]):
        value = _step(state)
        written = tf.identity(state.value)
    with tf.control_dependencies([written]):
        released = tf.raw_ops.ConsumeMutexLock(mutex_lock=lock)
    with tf.control_dependencies([released]):
        return tf.identity(value)


def _step(state: Any) -> Any:
    value = state.value * 1
    state.assign(value + tf.cast(indices(2), value.dtype))
    return value


def at_each_call(make: Callable[[], Any]) -> Any:
    if tf.executing_eagerly():
        return make()
    # These run many times for one call, with the values that they captured.
    kinds = [type(graph).__name__ for graph in _functions_being_traced()]
    if "WhileBodyFuncGraph" in kinds or is_in_dataset():
        return None
    graph = tf.compat.v1.get_default_graph()
    return graph.capture_call_time_value(make, tf.TensorSpec((2,), "int32"))


def clip(x: Any, low: Any, high: Any) -> Any:
    return tf.minimum(tf.maximum(x, low), high)


def cast(x: Any, dtype: Any) -> Any:
    return tf.cast(tf.reshape(_range_from_host(x, 1), ()) if _is_size_on_host(x) else x, dtype)


def _is_size_on_host(x: Any) -> bool:
    """Outside XLA, TensorFlow keeps int32 on the host even when there is a GPU."""
    is_size = tf.is_symbolic_tensor(x) and x.dtype == tf.int32 and x.shape.rank == 0
    return is_size and _is_for_gpu() and not fuses()


def _range_from_host(start: Any, count: Any) -> Any:
    """A range reads its bounds on the host, and hands them to its kernel with no copy."""
    with tf.device("CPU:0"):
        start, count, step = (tf.cast(x, "int64") for x in (start, count, 1))
        limit = start + count
    return tf.range(start, limit, step)


def lerp(a: Any, b: Any, share: Any) -> Any:
    return a + (b - a) * share


def constant(values: Any, like: Any) -> Any:
    return tf.constant(np.asarray(values, like.dtype.as_numpy_dtype))


def writable(x: Any) -> Any:
    return x


def to_index(x: Any) -> Any:
    return cast(x, "int32" if fuses() else "int64")


def indices(count: Any) -> Any:
    return _range_from_host(0, count) if _is_size_on_host(count) else tf.range(to_index(count))


def take(x: Any, index: Any, axis: int = 0) -> Any:
    if x.dtype.is_integer and x.dtype != tf.int64 and not fuses():
        # Masks are mostly uint8, for which there is no GPU kernel.
        return tf.cast(tf.gather(tf.cast(x, "int64"), index, axis=axis), x.dtype)
    return tf.gather(x, index, axis=axis)


def pair_reader(pixels: Any) -> PairReader | None:
    """One gather is faster by a quarter, under XLA for the CPU."""
    pays = fuses() and pixels.shape[1] is not None and not _is_for_gpu()
    return functools.partial(_take_pairs, pixels) if pays else None


def _take_pairs(pixels: Any, index: Any) -> tuple[Any, Any]:
    from tensorflow.compiler.tf2xla.python import xla
    from tensorflow.compiler.xla import xla_data_pb2

    channels, rank = pixels.shape[1], len(index.shape)
    axes = xla_data_pb2.GatherDimensionNumbers(
        offset_dims=[rank], start_index_map=[0], index_vector_dim=rank
    )

    @tf.custom_gradient
    def gather(x: Any) -> Any:
        def gradient(first: Any, second: Any) -> Any:
            scatter, rows = tf.math.unsorted_segment_sum, tf.shape(x)[0]
            return scatter(first, index, rows) + scatter(second, index + 1, rows)

        starts = tf.cast(index, "int64")[..., None] * channels
        # XLA refuses to slice an empty batch, and drops a pad by nothing.
        flat = tf.pad(tf.reshape(x, (-1,)), [[0, tf.maximum(2 * channels - tf.size(x), 0)]])
        pairs = xla.gather(flat, starts, axes, [2 * channels])
        pairs.set_shape((*index.shape, 2 * channels))
        return (pairs[..., :channels], pairs[..., channels:]), gradient

    return gather(pixels)


def count(index: Any, size: Any) -> Any:
    return tf.math.unsorted_segment_sum(tf.ones_like(index, "float32"), index, size)


def to_words(x: Any) -> Any:
    return tf.constant(x, "uint32") if isinstance(x, int) else tf.cast(x, "uint32")


def shift_right(words: Any, bits: int) -> Any:
    return tf.bitwise.right_shift(words, bits)


def matmul(a: Any, b: Any) -> Any:
    # A GPU's matrix kernels would use TF32.
    return tf.reduce_sum(a[..., None] * b[..., None, :, :], -2) if _has_gpu() else a @ b


def correlate(padded: Any, weights: Any) -> Any:
    channels = padded.shape[-1] or tf.shape(padded)[-1]  # a number if it can be, for an export
    weights = tf.tile(weights[:, :, None, None], (1, 1, channels, 1))
    if padded.shape[1:].is_fully_defined():
        # This tells tf2onnx the size. Without it, it at times adds an axis to a grey result.
        padded = tf.reshape(padded, (-1, *padded.shape[1:]))
    return _depthwise(padded, weights)


def correlate_separable(images: Any, taps: tuple[Any, Any], strips: Strips, plain: Plain) -> Any:
    """The samples become channels of one image, which one depthwise convolution serves."""
    if fuses():
        return plain(images)
    batch, channels = tf.shape(images)[0], tf.shape(images)[3]
    x = tf.transpose(images, (1, 2, 0, 3))
    x = tf.reshape(x, (1, tf.shape(x)[0], tf.shape(x)[1], batch * channels))
    for axis, rows in enumerate(taps, 1):
        size = rows.shape[1]
        before, after = strips(x, axis, size // 2)
        weights = tf.broadcast_to(tf.transpose(rows)[:, :, None], (size, batch, channels))
        weights = tf.expand_dims(tf.reshape(weights, (size, batch * channels, 1)), 2 - axis)
        x = _depthwise(tf.concat([before, x, after], axis), weights)
    x = tf.reshape(x, (tf.shape(x)[1], tf.shape(x)[2], batch, channels))
    x = tf.transpose(x, (2, 0, 1, 3))
    x.set_shape(images.shape)
    return x


def _depthwise(x: Any, weights: Any) -> Any:
    # An empty batch has no channel, which oneDNN refuses. On a GPU, one goes to cuDNN and to TF32.
    channels, fewest = x.shape[3], 2 if _has_gpu() else 1
    if channels is None:  # a pad by nothing and a slice of everything copy nothing
        channels = tf.shape(x)[3]
        spare = tf.maximum(fewest - channels, 0)
    elif (spare := fewest - channels) <= 0:
        return tf.nn.depthwise_conv2d(x, weights, (1, 1, 1, 1), "VALID")
    x = tf.pad(x, [[0, 0], [0, 0], [0, 0], [0, spare]])
    weights = tf.pad(weights, [[0, 0], [0, 0], [0, spare], [0, 0]])
    return tf.nn.depthwise_conv2d(x, weights, (1, 1, 1, 1), "VALID")[..., :channels]


def sum_taps(images: Any, index: Any, weights: Any, axis: int, plain: Plain) -> Any:
    return plain(images)


def warp_bilinear(
    images: Any, matrix: Any, size: tuple, mode: str, fill: float, plain: Plain
) -> Any:
    if (
        fuses()
        or mode not in _WARP_FILL_MODES
        or images.dtype != tf.float32
        or not matrix.is_affine
        or matrix.axes != 2
    ):
        return merged(plain, images)
    rows = matrix.between_centers().stacked(tf.shape(images)[0])
    with tf.device("CPU:0"):  # the kernel reads it on the host, and would download it at each call
        fill_value = tf.constant(fill, "float32")

    @tf.custom_gradient
    def warp(x: Any) -> Any:
        # The kernel's registered gradient is a warp back, which only resembles the true one.
        def gradient(upstream: Any) -> Any:
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = plain(x)
            return tape.gradient(y, x, output_gradients=upstream)

        y = tf.raw_ops.ImageProjectiveTransformV3(
            images=x,
            transforms=rows[:, :8],
            output_shape=size,
            fill_value=fill_value,
            interpolation="BILINEAR",
            fill_mode=mode.upper(),
        )
        return y, gradient

    return warp(images)


def sample_bilinear(images: Any, points: Any, mode: str, fill: float, plain: Plain) -> Any:
    return merged(plain, images)


def sample_nearest(images: Any, points: Any, mode: str, fill: float, plain: Plain) -> Any:
    return plain(images)
