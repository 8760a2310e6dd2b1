"""What the driver's log shows once a source is warm, and what a batch does not wait for."""

import collections
import ctypes
import itertools
import threading

import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.gpu import routines
from tests.gpu.routines import ROWS, source_of
from tests.kernels import c_kernels

WARM_UP, STEPS = 64, 96
TABLE = np.arange(4 * ROWS * 3, dtype=np.float32).reshape(-1, 3)


def everything(batch):
    x = batch.normal((batch.size, 14))
    batch.launch(c_kernels.maths, x, 0.3, block=1, grid=1)
    batch.rng_states()
    weights = batch.uniform(batch.size) * batch.resident(TABLE)[:ROWS, 0]
    return x, batch.zeros(batch.size, "int32"), weights


def device_source(make_routine):
    return lambda **options: source_of(make_routine(1), num_batches=None, **options)


SOURCES = {
    **{routine.__name__: device_source(routine) for routine in routines.ALL},
    "every member of batch": device_source(lambda rounds: everything),
    "samples": lambda **options: kgs.SampleSource(
        lambda item, rng: TABLE[0], batch_size=4, workers=1, device="cuda", **options
    ),
}


def calls_when_warm(model, driver, batches):
    def read(count):
        for batch in itertools.islice(batches, count):
            for tensor in batch if isinstance(batch, tuple) else [batch]:
                model.queue_read(tensor)

    read(WARM_UP)
    driver.log.clear()
    read(STEPS)
    calls = collections.Counter(driver.log)
    assert calls["cudaEventRecord"] >= STEPS - 3  # so that an empty log cannot pass
    for call in ("copy to host", "pageable upload", "device-wide sync", "stream sync"):
        assert calls[call] == 0, call
    return calls


@pytest.mark.parametrize("name", SOURCES)
def test_no_allocation_no_host_copy_and_no_wide_sync(framework, driver, name):
    calls = calls_when_warm(framework, driver, iter(SOURCES[name](prefetch=0)))
    assert calls["allocation"] == 0
    assert calls["upload"] == (STEPS if name in ("samples", "refills_a_host_array") else 0)
    # Only TensorFlow makes the host wait for a batch.
    assert calls["event sync"] == (STEPS if framework.name == "tensorflow" else 0)


def test_a_pooled_batch_costs_one_launch_and_no_copy(framework, driver):
    calls = calls_when_warm(framework, driver, iter(SOURCES["pooled"](prefetch=0)))
    assert (calls["cuLaunchKernelEx"] + calls["cuLaunchKernel"], calls["copy"]) == (STEPS, 0)


def test_the_same_with_a_prefetch_thread(framework, driver):
    calls = calls_when_warm(framework, driver, iter(SOURCES["pooled"](prefetch=2)))
    # The thread may get further ahead than it ever did while warming up, but only by its depth.
    assert calls["allocation"] <= 3


def test_an_array_source_uploads_only_each_passs_order(framework, driver):
    source = kgs.ArraySource(TABLE, batch_size=ROWS, shuffle=True, device="cuda", prefetch=0)

    def passes():
        for source.epoch in itertools.count():
            yield from source

    calls = calls_when_warm(framework, driver, passes())
    assert (calls["allocation"], calls["upload"]) == (0, STEPS // len(source))


@pytest.mark.parametrize(
    ("name", "isolated_stream"), [("tensorflow", False), ("jax", False), ("torch", True)]
)
def test_making_and_training_do_not_wait_for_each_other(use, name, isolated_stream):
    """Work runs here only when something waits for it, so what has not run was not waited for."""
    model, addresses, all_queued = use(name), [], threading.Event()

    def routine(batch):
        x = routines.pooled(1)(batch)
        addresses.append(x.data.ptr)
        if batch.step == 3:
            all_queued.set()
        return x

    def is_made(step):
        return ctypes.c_float.from_address(addresses[step]).value == step + 1

    source = source_of(routine, prefetch=3, isolated_stream=isolated_stream)
    batches = iter(source)
    first = next(batches)
    assert all_queued.wait(30)
    second = next(batches)
    assert (model.to_numpy(second) == 2).all()
    assert [is_made(step) for step in range(4)] == [True, True, False, False]

    step = model.queue_read(first)
    step[:] = -1
    source._maker.device(source._chosen_device).stream.synchronize()
    assert is_made(3)
    assert (step == -1).all()
