"""XLA runs the step as a CUDA graph. What the driver's log shows of that, and what spoils it."""

import time

import cupy
import keras
import numpy as np
import pytest
from numba import cuda

import keras_gpu_sources as kgs
from tests.gpu import regression
from tests.gpu.keras_model import BACKEND, KerasModel
from tests.launching import kernels
from tests.stand_in import driver

pytestmark = [
    pytest.mark.usefixtures("framework"),
    pytest.mark.skipif(BACKEND == "torch", reason="has no XLA"),
]
STEPS = 60
GRAPHS_KEPT = 16  # by XLA, for each call of a library


def count(log, kind):
    return sum(call.kind == kind for call in log)


def mlp():
    dense = keras.layers.Dense
    model = keras.Sequential([keras.Input((64,)), dense(64, "relu"), dense(64)])
    model.compile("sgd", "mse")
    return model


@pytest.mark.parametrize("patience", [1, 20], ids=["a quick device", "a device far behind"])
def test_a_warm_fit_captures_nothing_again(patience):
    addresses, logs = [], []

    def routine(batch):
        x = batch.zeros((batch.size, 64))
        addresses.append(x.data.ptr)
        return x, batch.zeros((batch.size, 64))  # of one size, so they could swap their buffers

    watch = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: logs.append(driver.take_log()))
    source = kgs.DeviceSource(routine, batch_size=32, num_batches=STEPS)
    with driver.patience(patience):
        mlp().fit(source, epochs=3, callbacks=[watch], verbose=0)
    assert count(logs[0], "capture") > 0
    assert count(logs[-1], "graph launch") >= STEPS
    assert len(set(addresses)) <= GRAPHS_KEPT
    # A buffer that is first needed late is captured once, for each of two products that read it.
    is_new = len(set(addresses[2 * STEPS :]) - set(addresses[: 2 * STEPS - 4]))
    assert count(logs[-1], "capture") <= 2 * is_new


def test_a_compiled_sources_launch_gives_new_numbers_at_each_replay():
    model, source, logs = regression.dense(), regression.source_of(compiled=True), []
    watch = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: logs.append(driver.take_log()))
    with regression.full_precision():
        model.fit(source, epochs=regression.EPOCHS, callbacks=[watch], verbose=0)
    launches = [call for call in logs[-1] if "generate_entry" in call.name]
    assert [call.name.startswith("in a graph") for call in launches] == [True] * regression.STEPS
    assert count(logs[-1], "capture") < regression.STEPS  # so most were replays
    regression.assert_trained_as_by_numpy(model, regression.batches_of())


def test_a_launch_of_no_rows_leaves_no_graph_empty():
    results = kgs.ops.Out(0), kgs.ops.InOut(keras.ops.ones(2))
    with driver.logged() as log:
        first, second = kgs.ops.launch(kernels.add_reversed, *results, keras.ops.ones(0))
        assert KerasModel.to_numpy(second).tolist() == [1, 1] and first.shape == (0,)
    assert not any("add_reversed" in call.name for call in log)
    assert any("kgs_nothing" in call.name for call in log)


@pytest.mark.parametrize("is_error_dropped", [False, True], ids=["Numba's", "unchecked, as in C"])
def test_a_wait_for_the_device_in_fit_is_named(is_error_dropped):
    def routine(batch):
        for _ in range(3000 * (batch.step == 2)):  # until the first step is being recorded
            try:
                cuda.synchronize()
            except Exception:
                driver.set_capture_length(0)
                if is_error_dropped:
                    break
                raise
            time.sleep(0.01)
        return batch.zeros((batch.size, 64)), batch.zeros((batch.size, 64))

    driver.set_capture_length(10_000)
    with pytest.raises(Exception, match=r"cuda\.synchronize\(\).*batch\.stream\.synchronize"):
        mlp().fit(kgs.DeviceSource(routine, batch_size=32, num_batches=8), verbose=0)


def test_a_wait_for_the_routines_own_stream_spoils_no_capture():
    stream = cupy.cuda.Stream(non_blocking=True)

    def routine(batch):
        x = batch.zeros(batch.size)
        batch.stream.synchronize()
        return x

    stream.begin_capture()
    np.testing.assert_array_equal(kgs.DeviceSource(routine, batch_size=2)[0], 0)
    cupy.cuda.runtime.graphDestroy(cupy.cuda.runtime.streamEndCapture(stream.ptr))
