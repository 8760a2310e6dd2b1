"""The stand-in keeps CUDA's rules, and no stricter ones, which would hide a race."""

import queue

import cupy
import numpy as np
import pytest
from cupy.cuda import Stream, runtime

from tests.stand_in import driver


def written_then_read(writer, reader, join=lambda writer, reader: None):
    x = cupy.zeros(4, np.uint8)
    runtime.deviceSynchronize()
    x.data.memset_async(1, 4, writer)
    join(writer, reader)
    seen = bool(x.get(stream=reader).all())
    runtime.deviceSynchronize()
    return seen


@pytest.mark.parametrize(
    ("writer", "reader", "ordered"),
    [
        ("legacy", "legacy", True),
        ("legacy", "blocking", True),
        ("blocking", "legacy", True),
        ("blocking", "blocking", False),
        ("legacy", "non-blocking", False),
        ("non-blocking", "legacy", False),
    ],
)
def test_which_streams_take_turns(writer, reader, ordered):
    def make(kind):
        return Stream.null if kind == "legacy" else Stream(non_blocking=kind == "non-blocking")

    assert written_then_read(make(writer), make(reader)) == ordered


def test_random_orders_vary_but_keep_to_events():
    def outcomes(**options):
        for seed in range(1, 60):
            driver.set_order(seed)
            yield written_then_read(Stream(), Stream(), **options)

    assert set(outcomes()) == {False, True}
    assert set(outcomes(join=lambda writer, reader: reader.wait_event(writer.record()))) == {True}


def test_each_device_has_its_own_default_stream_and_events():
    x = cupy.zeros(4, np.uint8)
    with driver.patience(60_000):
        event = Stream.null.record()
        with cupy.cuda.Device(1):
            runtime.deviceSynchronize()
            assert not event.done
            with pytest.raises(runtime.CUDARuntimeError):
                event.record(Stream())
        assert not x.get().any()
        assert event.done


def test_a_callback_runs_after_its_streams_work_though_nobody_waits():
    x, stream, seen = cupy.zeros(4, np.uint8), Stream(non_blocking=True), queue.SimpleQueue()
    runtime.deviceSynchronize()
    x.data.memset_async(7, 4, stream)
    assert driver.peek(x.data.ptr, np.uint8) == 0
    stream.launch_host_func(lambda _: seen.put(driver.peek(x.data.ptr, np.uint8)), None)
    assert seen.get(timeout=30) == 7


def test_a_call_that_is_not_implemented_fails():
    with pytest.raises(runtime.CUDARuntimeError):
        runtime.deviceGetLimit(0)
    assert driver.take_faults() == ["cudaDeviceGetLimit is not implemented"]


def test_an_instruction_that_is_not_implemented_fails():
    kernel = cupy.RawKernel('extern "C" __global__ void k(long long* x) { *x = clock64(); }', "k")
    kernel((1,), (1,), (cupy.empty(1, np.int64),))
    with pytest.raises(runtime.CUDARuntimeError):
        runtime.deviceSynchronize()
    assert "%clock64" in driver.take_faults()[0]


def test_a_kernel_cannot_touch_the_other_devices_memory():
    kernel = cupy.RawKernel('extern "C" __global__ void k(int* x) { *x = 1; }', "k")
    address = np.uint64(cupy.empty(1, np.int32).data.ptr)
    with cupy.cuda.Device(1):
        kernel((1,), (1,), (address,))
        with pytest.raises(runtime.CUDARuntimeError):
            runtime.deviceSynchronize()
    assert "illegal address" in driver.take_faults()[0]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint32", "int64"])
def test_cupys_kernels_give_what_numpy_does(dtype):
    """They use most of the instructions, the warps' collectives and the barriers."""
    x = np.random.default_rng(0).integers(1, 11, (3, 70)).astype(dtype)
    for name, function in {
        "arithmetic": lambda xp, x: (x * x - x) // (x % 3 + 1),
        "comparison": lambda xp, x: xp.where(x > 5, x, 2 * x),
        "functions": lambda xp, x: xp.sin(x.astype("float32")) * xp.log(x.astype("float32")),
        "reduction": lambda xp, x: x.sum(axis=1) + x.argmax(),
        "scan": lambda xp, x: x.ravel().cumsum(),
    }.items():
        result = function(cupy, cupy.asarray(x)).get()
        np.testing.assert_allclose(result, function(np, x), atol=1e-6, err_msg=name)
