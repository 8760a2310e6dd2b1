"""The stand-in keeps CUDA's rules, and no stricter ones, which would hide a race."""

import cupy
import numpy as np
import pytest
from cupy.cuda import Stream, runtime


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


def test_random_orders_vary_but_keep_to_events(driver):
    def outcomes(**options):
        for seed in range(30):
            driver.scheduler.set_order(seed)
            yield written_then_read(Stream(), Stream(), **options)

    assert set(outcomes()) == {False, True}
    assert set(outcomes(join=lambda writer, reader: reader.wait_event(writer.record()))) == {True}


def test_each_device_has_its_own_default_stream_and_events():
    x = cupy.zeros(4, np.uint8)
    event = Stream.null.record()
    with cupy.cuda.Device(1):
        runtime.deviceSynchronize()
        assert not event.done
        with pytest.raises(runtime.CUDARuntimeError):
            event.record(Stream())
    assert not x.get().any()
    assert event.done


def test_a_call_that_is_not_implemented_fails(driver):
    with pytest.raises(runtime.CUDARuntimeError):
        runtime.deviceGetLimit(0)
    assert driver.faults.pop() == "cudaDeviceGetLimit is not implemented"


def test_an_instruction_that_is_not_implemented_fails(driver):
    kernel = cupy.RawKernel('extern "C" __global__ void k(long long* x) { *x = clock64(); }', "k")
    kernel((1,), (1,), (cupy.empty(1, np.int64),))
    with pytest.raises(runtime.CUDARuntimeError):
        runtime.deviceSynchronize()
    assert "%clock64" in driver.faults.pop()


def test_a_kernel_cannot_touch_the_other_devices_memory(driver):
    kernel = cupy.RawKernel('extern "C" __global__ void k(int* x) { *x = 1; }', "k")
    address = np.uint64(cupy.empty(1, np.int32).data.ptr)
    with cupy.cuda.Device(1):
        kernel((1,), (1,), (address,))
        with pytest.raises(runtime.CUDARuntimeError):
            runtime.deviceSynchronize()
    assert "illegal address" in driver.faults.pop()
