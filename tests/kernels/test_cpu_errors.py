"""A fault in a Numba kernel or its launch is an error that names the kernel and the cause."""

import numba
import numpy as np
import pytest
from numba import cuda, float32
from numba.cuda.random import xoroshiro128p_uniform_float32
from numba.extending import register_jitable

from keras_gpu_sources.kernels.launch import launch
from keras_gpu_sources.kernels.random.fills import RNG_STATE_DTYPE

pytestmark = [pytest.mark.once, pytest.mark.colab]


@cuda.jit
def unguarded(x):
    x[cuda.grid(1)] = 1


@numba.njit
def jitted_store(x, i):
    x[i] = 1


@register_jitable
def registered_store(x, i):
    x[i] = 1


def through_njit(x, i):
    jitted_store(x, i)


def through_register_jitable(x, i):
    registered_store(x, i)


def below_zero(x, i):
    x[-1 - i] = 1


def through_flat(x, i):
    x.flat[i] = x.flat[0] + 1


def through_atomic(x, i):
    cuda.atomic.add(x, i, 1)


def in_local_array(x, i):
    x[0] = cuda.local.array(4, float32)[i]


def in_shared_array(x, i):
    tile = cuda.shared.array(4, float32)
    cuda.syncthreads()
    tile[i] = 1


def test_an_index_error_names_the_kernel_the_thread_and_the_shapes():
    memory = np.zeros(256, np.float32)
    with pytest.raises(IndexError, match=r"`unguarded`, thread \(127, 0, 0\) of block \(1.*255,"):
        launch(unguarded, (memory[:255],), rows=255)
    assert memory[255] == 0

    launch(unguarded, (memory,), rows=256)
    assert memory.all()


@pytest.mark.parametrize(
    "function",
    [
        through_njit,
        through_register_jitable,
        below_zero,
        through_flat,
        through_atomic,
        in_local_array,
        in_shared_array,
    ],
)
def test_every_kind_of_access_is_checked(function):
    kernel, x = cuda.jit(function), np.zeros(12, np.float32)[4:8]
    launch(kernel, (x, 3), rows=1, block=1)
    with pytest.raises(IndexError, match=f"`{function.__name__}`"):
        launch(kernel, (x, 4), rows=1, block=1)


def test_too_few_random_states_are_an_index_error():
    @cuda.jit
    def draw(states):
        xoroshiro128p_uniform_float32(states, cuda.grid(1))

    with pytest.raises(IndexError, match="`draw`"):
        launch(draw, (np.ones(4, RNG_STATE_DTYPE),), rows=4)


def test_a_raised_error_keeps_its_type_and_names_the_kernel():
    @cuda.jit
    def checked():
        if cuda.grid(1) == 3:
            raise ValueError("not three")

    with pytest.raises(ValueError, match=r"(?s)not three.*`checked`, thread \(3, 0, 0\)"):
        launch(checked, (), rows=8)


@cuda.jit(device=True)
def meet():
    cuda.cg.this_grid().sync()


linked = cuda.declare_device("linked", "float32(float32)")


@pytest.mark.parametrize(
    ("function", "feature"),
    [
        (lambda x: meet(), r"a cooperative grid, .*cuda.cg.this_grid \(.*test_cpu_errors.py:\d+"),
        (lambda x: linked(x[0]), r"linked PTX, through cuda.declare_device\('linked'\)"),
        (lambda x: cuda.synchronize(), "cuda.synchronize"),
    ],
)
def test_an_unsupported_feature_is_named(function, feature):
    with pytest.raises(NotImplementedError, match=f"`<lambda>` uses .*{feature}"):
        launch(cuda.jit(function), (np.zeros(1, np.float32),), rows=1)


def test_lanes_that_never_meet_are_an_error_and_not_a_hang():
    @cuda.jit
    def stuck():
        if cuda.laneid == 0:
            cuda.syncwarp()
        cuda.syncthreads()

    with pytest.raises(RuntimeError, match=r"(?s)never arrives.*`stuck`"):
        launch(stuck, (), rows=32)


def test_too_much_shared_memory():
    @cuda.jit
    def greedy():
        cuda.shared.array(8192, float32)[0] = 1

    launch(greedy, (), rows=1, shared_memory=16384)
    with pytest.raises(ValueError, match="`greedy` needs 32768 bytes of fixed and 16385"):
        launch(greedy, (), rows=1, shared_memory=16385)


def allocates(x):
    x[0] = np.zeros(3)[0]


def sized_at_run_time(x):
    x[0] = cuda.local.array(len(x), float32)[0]


def overflows_the_stack(x):
    x[0] = cuda.local.array(10_000_000, float32)[int(x[0])]


def returns_a_value(x):
    return x[0]


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (allocates, "cannot allocate"),
        (sized_at_run_time, "must be constant"),
        (overflows_the_stack, "too large"),
        (returns_a_value, "cannot return"),
    ],
)
def test_what_a_gpu_refuses_is_refused(function, advice):
    with pytest.raises(TypeError, match=f"(?s)`{function.__name__}`.*{advice}"):
        launch(cuda.jit(function), (np.zeros(1),), rows=1)


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((), TypeError, "takes 1 arguments. Received: 0"),
        (([1.0],), TypeError, "batch.resident.*list"),
        ((2**64,), OverflowError, "64-bit"),
        ((np.broadcast_to(0.0, 128),), TypeError, "read-only"),
    ],
)
def test_bad_arguments(args, error, message):
    with pytest.raises(error, match=f"`unguarded`.*{message}"):
        launch(unguarded, args, rows=128)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"block": 1025}, ValueError, "`block`"),
        ({"block": (32, 33)}, ValueError, "at most 1024 threads"),
        ({"block": (1, 1, 65)}, ValueError, "`block`"),
        ({"grid": 0}, ValueError, "`grid`"),
        ({"grid": (1, 65536)}, ValueError, "`grid`"),
        ({"grid": 2.0}, TypeError, "`grid` must be an integer"),
        ({"grid": ()}, TypeError, "`grid` must be an integer"),
        ({"grid": (1, 1, 1, 1)}, TypeError, "one to three"),
        ({"shared_memory": -1}, ValueError, "`shared_memory`"),
        ({"shared_memory": 49153}, ValueError, "`shared_memory`"),
    ],
)
def test_cudas_limits_hold_on_the_cpu(options, error, message):
    with pytest.raises(error, match=message):
        launch(unguarded, (np.zeros(128),), rows=128, **options)


@pytest.mark.parametrize("kernel", [below_zero, jitted_store, "unguarded"])
def test_only_kernels_can_be_launched(kernel):
    with pytest.raises(TypeError, match=r"must be a @cuda\.jit function"):
        launch(kernel, (np.zeros(1), 0), rows=1)
