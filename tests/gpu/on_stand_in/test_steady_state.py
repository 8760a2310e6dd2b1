"""What the driver's log shows once a source is warm, and what a batch does not wait for."""

import collections
import itertools
import threading

import numpy as np
import pytest

import keras_gpu_sources as kgs
from keras_gpu_sources.sources.source import reader_of
from tests.gpu import routines
from tests.gpu.keras_model import BACKEND
from tests.gpu.on_stand_in.leftovers import free_old_sources
from tests.gpu.routines import ROWS, source_of
from tests.kernels import c_kernels
from tests.stand_in import driver

HELD, WARM_UP, STEPS = 48, 64, 96
FENCES = STEPS // (3 if BACKEND == "jax" else 8)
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


def calls_when_warm(model, batches, downloads=0):
    def read(count):
        for batch in itertools.islice(batches, count):
            model.queue_read(batch[0] if isinstance(batch, tuple) else batch)

    # When JAX lets go of a batch depends on its threads, so the pool first meets its worst case.
    assert len(list(itertools.islice(batches, HELD))) == HELD
    # So do the pinned buffers, of which uploads hold the most when the device is furthest behind.
    with driver.patience(1 if BACKEND == "tensorflow" else 50):
        read(WARM_UP)
    with driver.logged() as log:
        read(STEPS)
    calls = collections.Counter(call.kind for call in log)
    assert calls["launch"] + calls["copy"] >= STEPS  # so that an empty log cannot pass
    assert calls["download"] == downloads
    for kind in ("pageable upload", "peer copy", "device sync", "load"):
        assert calls[kind] == 0, kind
    # TensorFlow's fence waits for its own stream, once in eight batches.
    assert calls["stream sync"] == (FENCES if BACKEND == "tensorflow" else 0)
    return calls, log


@pytest.mark.parametrize("name", SOURCES)
def test_no_allocation_no_host_copy_and_no_wide_sync(framework, name):
    calls, _ = calls_when_warm(framework, iter(SOURCES[name](prefetch=0)))
    assert calls["allocation"] == 0
    assert calls["upload"] == (STEPS if name in ("samples", "refills_a_host_array") else 0)
    # Only TensorFlow makes the host wait for a batch. torch's fence is an event.
    assert calls["event sync"] == {"tensorflow": STEPS, "jax": 0, "torch": FENCES}[BACKEND]


@pytest.mark.parametrize("name", ["replay", "mix", "cache", "drop_nonfinite"])
def test_a_source_of_sources_adds_no_wait_and_stays_on_the_device(framework, name):
    inner = SOURCES["pooled"](prefetch=0, drop_nonfinite=name == "drop_nonfinite")
    if name == "cache":
        cached = source_of(routines.pooled(1), prefetch=0).cache(verbose=False)
        batches = itertools.chain.from_iterable(itertools.repeat(cached))
    elif name == "replay":
        batches = iter(kgs.ReplaySource(inner, capacity=100, reuse=3, verbose=False))
    else:
        batches = iter(
            kgs.MixedSource([inner, SOURCES["pooled"](prefetch=0, seed=7)])
            if name == "mix"
            else inner
        )
    calls, log = calls_when_warm(framework, batches, downloads=STEPS * (name == "drop_nonfinite"))
    assert {call.nbytes for call in log if call.kind == "download"} <= {8}  # a count
    assert (calls["allocation"], calls["upload"]) == (0, 0)
    assert calls["event sync"] == {"tensorflow": STEPS, "jax": 0, "torch": FENCES}[BACKEND]


def test_filling_a_replay_buffer_takes_no_wait_and_a_cache_one(framework):
    def waits_and_allocations(source, fill):
        source.at(0)  # which loads the kernel
        free_old_sources()
        with driver.logged() as log:
            _kept = fill(source)  # since freeing memory waits
        calls = collections.Counter(call.kind for call in log)
        assert calls["copy"] >= routines.STEPS and not calls["download"]
        return sum(calls[f"{kind} sync"] for kind in ("event", "stream", "device")), calls[
            "allocation"
        ]

    def replay(source):
        reader = reader_of(kgs.ReplaySource(source, capacity=routines.STEPS * ROWS, reuse=2))
        return reader, reader.make(0)

    replay(source_of(routines.pooled(1), prefetch=0))
    for fill, expected in ((replay, 0), (kgs.DeviceSource.cache, 1)):
        waits, allocations = waits_and_allocations(source_of(routines.pooled(1), prefetch=0), fill)
        assert waits == expected
        assert allocations <= 5  # however far the host runs ahead


def test_a_pooled_batch_costs_one_launch_and_no_copy(framework):
    batches = iter(SOURCES["pooled"](prefetch=0))
    assert sum(1 for _ in itertools.islice(batches, WARM_UP)) == WARM_UP
    with driver.logged() as log:
        assert sum(1 for _ in itertools.islice(batches, STEPS)) == STEPS
    assert sum("stamp_slowly" in call.name for call in log) == STEPS
    others = [call.kind for call in log if call.kind in ("launch", "copy")]
    assert others == ["launch"] * (STEPS + (FENCES if BACKEND == "jax" else 0))  # its fence


def test_the_same_with_a_prefetch_thread(framework):
    calls, _ = calls_when_warm(framework, iter(SOURCES["pooled"](prefetch=2)))
    # The thread may get further ahead than it ever did while warming up, but only by its depth.
    assert calls["allocation"] <= 3


def test_sizes_that_vary_take_no_allocation_and_no_free(framework):
    def routine(batch):
        mebibytes = 10 * (1 + np.random.default_rng(batch.step).integers(4))
        return (batch.empty if batch.step else batch.zeros)(mebibytes << 18)

    source, log = source_of(routine, num_batches=100, prefetch=0), []
    for source.epoch in range(5):
        with driver.logged() as calls:
            assert sum(1 for _ in source) == 100
        log += calls if source.epoch > 1 else []
    assert [call for call in log if call.kind in ("allocation", "device sync")] == []


def test_an_array_source_uploads_only_each_passs_order(framework):
    source = kgs.ArraySource(TABLE, batch_size=ROWS, shuffle=True, device="cuda", prefetch=0)

    def passes():
        for source.epoch in itertools.count():
            yield from source

    calls, _ = calls_when_warm(framework, passes())
    assert (calls["allocation"], calls["upload"]) == (0, STEPS // len(source))


def test_making_and_training_do_not_wait_for_each_other(framework):
    """Work runs here only when something waits for it, so what has not run was not waited for."""
    addresses, streams, all_queued = [], [], threading.Event()

    def routine(batch):
        x = routines.pooled(1)(batch)
        addresses.append(x.data.ptr)
        streams.append(batch.stream)
        if batch.step == 3:
            all_queued.set()
        return x

    def is_made(step):
        return driver.peek(addresses[step], np.float32) == step + 1

    # torch computes on the default stream, which waits for any stream that is not isolated.
    batches = iter(source_of(routine, prefetch=3, isolated_stream=BACKEND == "torch"))
    first = next(batches)
    assert all_queued.wait(30)
    assert (framework.to_numpy(framework.queue_read(next(batches))) == 2).all()
    assert [is_made(step) for step in range(4)] == [True, True, False, False]

    with driver.patience(60_000):
        read = framework.queue_read(first)
        streams[0].synchronize()
        assert is_made(3)
        assert driver.has_work_besides(streams[0])
    assert (framework.to_numpy(read) == 1).all()
