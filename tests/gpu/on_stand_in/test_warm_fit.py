"""What the driver's log shows of a whole `fit`, with a stock `PyDataset` as the control."""

import contextlib

import keras
import pytest

import keras_gpu_sources as kgs
from tests.gpu import regression
from tests.gpu.keras_model import BACKEND
from tests.gpu.regression import BATCH_BYTES, ROWS, STEPS, Stock, dense, source_of
from tests.gpu.test_fill_variables import DTYPES, filled_model
from tests.stand_in import driver

pytestmark = pytest.mark.usefixtures("framework")

# Keras moves its loss and its counters, and on torch the loss's shape. Any batch here is larger.
KERAS_BYTES = 12


def last_epoch(model, data, callbacks=(), **options):
    logs, warming_up = [], contextlib.ExitStack()

    def begin(epoch, _):
        if epoch == 3:
            warming_up.close()
        driver.take_log()

    watch = keras.callbacks.LambdaCallback(begin, lambda *_: logs.append(driver.take_log()))
    if BACKEND == "jax" and not isinstance(data, Stock):
        # When JAX lets go of a batch depends on its threads, so the pool first meets its worst
        # case. With no reuse, three epochs would use these buffers up.
        assert len([data.at(step) for step in range(40)]) == 40
    with warming_up:
        # JAX 0.12 holds more batches the further the device is behind, so let it be furthest.
        warming_up.enter_context(driver.patience(50 if BACKEND == "jax" else 1))
        model.fit(data, epochs=4, verbose=0, callbacks=[*callbacks, watch], **options)
    assert sum(call.kind == "launch" for call in logs[-1]) >= STEPS
    return logs[-1]


def arrays_moved(log):
    return [call for call in log if call.kind in driver.TRANSFERS and call.nbytes > KERAS_BYTES]


def assert_steady(log):
    assert [call for call in log if call.kind in ("allocation", "device sync", "load")] == []


def test_the_control_uploads_each_batch():
    moved = arrays_moved(last_epoch(dense(), Stock()))
    assert sum(call.nbytes == BATCH_BYTES for call in moved) >= STEPS - 2  # it may read ahead


@pytest.mark.parametrize(
    "options",
    [{}, {"jit_compile": False}, {"steps_per_execution": 4}],
    ids=["default", "no XLA", "4 steps an execution"],
)
@pytest.mark.parametrize("labels", [False, True], ids=["regression", "int32 labels"])
def test_no_batch_crosses_the_bus(labels, options):
    model, source = dense(labels, **options), source_of(labels=labels, prefetch=0)
    log = last_epoch(model, source)
    regression.assert_on_first_gpu(model, source)
    assert arrays_moved(log) == []
    assert_steady(log)


def test_class_weights_upload_only_their_table():
    source = source_of(labels=True, prefetch=0)
    log = last_epoch(dense(labels=True), source, class_weight={0: 0.5, 1: 1.0, 2: 3.0, 3: 1.0})
    assert [(call.kind, call.nbytes) for call in arrays_moved(log)] == [
        ("upload", 4 * 8),
        ("upload", 4 * 4),
    ]
    assert_steady(log)


@pytest.mark.parametrize(
    ("kind", "uploads"),
    [("array", [8 * ROWS * STEPS]), ("sample", [BATCH_BYTES, 4 * ROWS] * STEPS)],
    ids=["the order of a pass", "each sample once"],
)
def test_the_other_sources_upload_only(kind, uploads):
    log = last_epoch(dense(), source_of(kind, prefetch=0))
    assert [(call.kind, call.nbytes) for call in arrays_moved(log)] == [
        ("upload", nbytes) for nbytes in uploads
    ]
    assert_steady(log)


@pytest.mark.parametrize("dtype", DTYPES)
def test_variables_are_filled_on_the_device(dtype):
    model, fill = filled_model(dtype)
    assert arrays_moved(last_epoch(model, source_of(), [fill])) == []


def test_images_and_masks_are_augmented_on_the_device():
    def routine(batch):
        return batch.uniform((batch.size, 8, 8, 3)), batch.zeros((batch.size, 8, 8), "uint8")

    layers = kgs.layers
    augment = [layers.RandomFlip(), layers.RandomRotation(0.1), layers.RandomGaussianBlur()]
    inner = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Dense(2)])
    model = kgs.Augmented(inner, augment, targets="segmentation_masks")
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    source = kgs.DeviceSource(routine, batch_size=2, num_batches=STEPS, prefetch=0)
    log = last_epoch(model, source)
    regression.assert_on_first_gpu(model, source)
    assert arrays_moved(log) == []
    assert_steady(log)


def test_a_step_compiles_no_more_often_than_with_the_control():
    def modules_loaded(make_data):
        model, data, validation = dense(), make_data(), make_data()
        with driver.logged() as log:
            model.fit(data, validation_data=validation, epochs=3, verbose=0)
        return sum(call.kind == "load" for call in log)

    seeds = iter(range(4))
    makers = (Stock, lambda: source_of(seed=next(seeds)))
    for make_data in makers:
        modules_loaded(make_data)  # for what is loaded once in a process
    stock, ours = map(modules_loaded, makers)
    assert ours <= stock
    assert stock >= 2 or BACKEND == "torch"  # a step for training, and one for validation


def test_with_two_gpus_the_pools_are_full_before_the_first_step(scope):
    starts, generate = [], source_of().generate

    def routine(batch):
        x, y = generate(batch)
        starts.append(x.data.ptr)
        return x, y

    with scope(), driver.logged() as log:
        dense().fit(kgs.DeviceSource(routine, batch_size=ROWS, num_batches=40), epochs=2, verbose=0)
    # The frameworks take their memory in far larger pieces.
    ours = [n for n, call in enumerate(log) if call.kind == "allocation" and call.nbytes == 512]
    steps = [n for n, call in enumerate(log) if call.kind == "collective" or "product" in call.name]
    assert len(ours) >= len(set(starts)) > 4
    assert max(ours) < min(steps)
