"""Routines that write `step + 1` into every cell, each in a way that needs its own ordering."""

import numpy as np
from numba import cuda

import keras_gpu_sources as kgs
from keras_gpu_sources.checking.races import stamp_slowly
from keras_gpu_sources.kernels.random.keys import make_key

ROWS, COLUMNS, STEPS = 32, 8, 40
SHAPE = (ROWS, COLUMNS)


def _stamp(batch, x, rounds, value=None):
    batch.launch(stamp_slowly, x, value or batch.step + 1, rounds, batch.new_key())
    return x


def _stamp_on(stream, batch, x, rounds, value=None):
    """Launches as existing Numba code does. Stream 0 is the default one."""
    view = x if hasattr(x, "copy_to_host") else _numba_view(x)
    stamp_slowly[128, 32, stream](view, value or batch.step + 1, rounds, batch.new_key())
    return x


def _numba_view(x):
    # With no sync, so that only the order of the streams can make the result right.
    return cuda.from_cuda_array_interface({**x.__cuda_array_interface__, "stream": None}, x)


def pooled(rounds):
    return lambda batch: _stamp(batch, batch.empty((batch.size, COLUMNS)), rounds)


def default_stream_then_cupy(rounds):
    def routine(batch):
        x = _stamp_on(0, batch, batch.zeros(SHAPE), rounds, 4 * (batch.step + 1))
        x *= np.float32(0.25)
        return x

    return routine


def refills_a_numba_array_on_the_default_stream(rounds):
    x = cuda.device_array(SHAPE, np.float32)
    return lambda batch: _stamp_on(0, batch, x, rounds)


def refills_a_numba_array_on_its_own_stream(rounds):
    stream = cuda.stream()
    x = cuda.device_array(SHAPE, np.float32, stream=stream)
    return lambda batch: _stamp_on(stream, batch, x, rounds)


def refills_a_cupy_array(rounds):
    import cupy

    x = cupy.empty(SHAPE, np.float32)
    return lambda batch: _stamp(batch, x, rounds)


def keeps_a_zeros_array(rounds):
    kept = []

    def routine(batch):
        if not kept:
            kept.append(batch.zeros(SHAPE))
        return _stamp(batch, kept[0], rounds)

    return routine


def returns_a_strided_view(rounds):
    return lambda batch: _stamp(batch, batch.empty((ROWS, 2 * COLUMNS)), rounds)[:, ::2]


def returns_a_dlpack_object(rounds):
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    return lambda batch: Foreign(_stamp(batch, batch.xp.empty(SHAPE, np.float32), rounds))


def refills_a_host_array(rounds):
    x = np.empty(SHAPE, np.float32)

    def routine(batch):
        x[:] = batch.step + 1
        return x

    return routine


ALL = [
    pooled,
    default_stream_then_cupy,
    refills_a_numba_array_on_the_default_stream,
    refills_a_numba_array_on_its_own_stream,
    refills_a_cupy_array,
    keeps_a_zeros_array,
    returns_a_strided_view,
    returns_a_dlpack_object,
    refills_a_host_array,
]


def source_of(routine, **options):
    options = {"batch_size": ROWS, "num_batches": STEPS, "device": "cuda", **options}
    return kgs.DeviceSource(routine, **options)


def wrong_steps(model, source, **options):
    """The steps at which either of the model's reads was anything but `step + 1`."""
    reads = np.stack(model.read_twice(source, **options)).reshape(2, len(source), -1)
    assert reads.size == 2 * len(source) * source.batch_size * COLUMNS
    return [step for step in range(len(source)) if (reads[:, step] != step + 1).any()]


def mixed(rounds, **options):
    """Half of each batch is made on a GPU, and half on the host."""
    on_host = source_of(
        lambda batch: np.full((batch.size, COLUMNS), batch.step + 1, np.float32), device="cpu"
    )
    sources = [source_of(pooled(rounds), isolated_stream=True, **options), on_host]
    return kgs.MixedSource(sources, num_batches=STEPS, device="cuda")


def replayed(rounds, **options):
    """With these sizes a step draws from the rows of the same step of the source."""
    source = source_of(pooled(rounds), **{"isolated_stream": True, "num_batches": 7, **options})
    return kgs.ReplaySource(source, capacity=ROWS, reuse=1, num_batches=STEPS, verbose=False)


def cached(rounds, **options):
    return source_of(pooled(rounds), isolated_stream=True, **options).cache(verbose=False)


def with_failures(rounds, **options):
    def routine(batch):
        x = pooled(rounds)(batch)
        x[batch.step % batch.size, 1:3] = np.nan
        return x

    return source_of(routine, isolated_stream=True, drop_nonfinite=True, **options)


def array_source_being_written(rounds):
    """An `ArraySource` over a CuPy array, whose kernel is still queued on the default stream."""
    import cupy

    data = cupy.zeros((STEPS * ROWS, COLUMNS), np.float32)
    cupy.cuda.Stream.null.synchronize()
    for step in range(STEPS):
        rows = _numba_view(data[step * ROWS : (step + 1) * ROWS])
        stamp_slowly[128, 32](rows, step + 1, rounds, make_key(0, 0, 0, 0))
    return kgs.ArraySource(data, batch_size=ROWS, shuffle=False, device="cuda")
