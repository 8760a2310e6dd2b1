"""What the driver's log shows of kernels inside the framework's step."""

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.gpu import regression
from tests.gpu.keras_model import BACKEND
from tests.gpu.on_stand_in.test_warm_fit import KERAS_BYTES, arrays_moved, assert_steady
from tests.launching import kernels
from tests.stand_in import driver


@pytest.mark.framework_kernels
def test_100_steps_take_one_small_upload_and_no_wait(framework):
    model, executions = regression.dense(steps_per_execution=100), []
    routine = regression.source_of().generate
    source = kgs.DeviceSource(routine, batch_size=4, num_batches=300, compiled=True)

    class Watch(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            driver.take_log()

        def on_train_batch_end(self, batch, logs=None):
            float(logs["loss"])  # JAX queues the work on a thread of its own
            executions.append(driver.take_log())

    model.fit(source, callbacks=[Watch()], verbose=0)
    regression.assert_on_first_gpu(model, source)
    log = executions[-1]
    ours = [place for place, call in enumerate(log) if "generate_entry" in call.name]
    assert len(ours) == 100
    assert {call.kind for call in log[ours[0] : ours[-1]]} <= {"launch", "copy", "graph launch"}
    moved = [call for call in log if call.kind in driver.TRANSFERS and call.nbytes > KERAS_BYTES]
    assert [(call.kind.split()[-1], call.nbytes) for call in moved] == [("upload", 100 * 16)]
    assert_steady(log)


def test_a_launch_is_ordered_with_the_frameworks_work_and_moves_no_array(model):
    """It uses only copies, so that it also runs under torch."""
    x = np.arange(600, dtype="float32").reshape(200, 3)

    def twice(tensor):
        for _ in range(2):
            (tensor,) = kgs.ops.launch(kernels.affine, tensor, kgs.ops.Out(x.shape), 2.0, 1.0)
        return tensor

    twice(keras.ops.convert_to_tensor(x))
    tensor = keras.ops.convert_to_tensor(-x)
    model.to_numpy(tensor)
    with driver.logged() as log:
        out = twice(tensor)
    assert model.gpu_of(out) == 0
    np.testing.assert_array_equal(model.to_numpy(out), 3 - 4 * x)
    # An eager call of XLA gets the two numbers anew each time.
    assert all(call.nbytes <= (0 if BACKEND == "torch" else 32) for call in arrays_moved(log))
