"""Bad input gets an error that names the cause and the remedy."""

import keras
import numpy as np
import pytest
from numba import cuda

import keras_gpu_sources as kgs
from tests.sources.helpers import host, on_cpu, recorder, stamp, trained_steps


@pytest.fixture(scope="module")
def model():
    return recorder()


@cuda.jit
def overrun(x):
    x[cuda.grid(1) + 1, 0] = 1


@pytest.mark.once
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"batch_size": 0}, ValueError, "`batch_size` must be from 1.*batch_size=0"),
        ({"batch_size": 2.0}, TypeError, "`batch_size` must be an integer"),
        ({"batch_size": True}, TypeError, "`batch_size` must be an integer"),
        ({"num_batches": 0}, ValueError, "`num_batches` must be at least 1"),
        ({"prefetch": -1}, ValueError, "`prefetch` must be at least 0"),
        ({"seed": -1}, ValueError, "`seed` must be from 0"),
        ({"seed": "7"}, TypeError, "`seed` must be an integer"),
        ({"device": "tpu"}, ValueError, 'Unknown device. Use "auto"'),
        ({"device": None}, ValueError, "Unknown device"),
        ({"device": "cpu:99"}, ValueError, "has no device cpu:99; it has cpu"),
        ({"device": "cuda:99"}, ValueError, "has no device cuda:99.*CUDA support"),
        ({"isolated_stream": "no"}, TypeError, "must be True or False"),
        ({"routine": None}, TypeError, "Pass a `routine`, or define `generate"),
        ({"routine": 3}, TypeError, "`routine` must be a Python function"),
        ({"routine": overrun}, TypeError, "`batch.launch`"),
    ],
)
def test_bad_arguments_are_refused_at_construction(options, error, message):
    with pytest.raises(error, match=message):
        kgs.DeviceSource(**{"routine": stamp, "batch_size": 4, **options})


@pytest.mark.once
@pytest.mark.parametrize("name", ["__getitem__", "__len__"])
def test_a_subclass_in_the_manner_of_a_plain_py_dataset_is_refused(name):
    with pytest.raises(TypeError, match=f"Mine overrides `{name}`.*`generate`"):
        type("Mine", (kgs.DeviceSource,), {name: lambda self, index=0: 1})


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


def launch_overrun(batch):
    x = batch.empty((batch.size, 1))
    batch.launch(overrun, x)
    return x, x


@pytest.mark.parametrize(
    ("routine", "error", "message"),
    [
        (lambda b: None, TypeError, "returned None.*`return` missing"),
        (lambda b: [1.0, 2.0], TypeError, "Python float as `x`.*list of numbers"),
        (lambda b: (ones(2, 1), [0, 1]), TypeError, r"Python int as `y\[0\]`"),
        (lambda b: (ones(2, 1), np.array(["a", "b"])), TypeError, "`y` has the dtype <U1"),
        (lambda b: ones(4, 1), ValueError, "compiled with a loss, but the source gives no `y`"),
        (lambda b: (ones(4, 1), None), ValueError, "gives no `y`"),
        (lambda b: (None, ones(4, 1)), ValueError, "Keras takes `x`"),
        (lambda b: (ones(4, 1),) * 4, ValueError, "Group several inputs"),
        (lambda b: (ones(4, 1), ones(1, 1)), ValueError, r"`y` has .*\(1, 1\).*`x` has \(4, 1\)"),
        (lambda b: (ones(4, 1), ones(4, 1), ones(3)), ValueError, "`sample_weight` has the shape"),
        (lambda b: b.empty((2**24, 2**24)), MemoryError, "does not fit.*Lower `batch_size`"),
        (launch_overrun, IndexError, "overrun"),
    ],
)
def test_a_bad_first_batch_is_refused_before_training(model, routine, error, message):
    trained_steps(model)
    with pytest.raises(error, match=message):
        model.fit(on_cpu(routine, num_batches=2), verbose=0)
    assert trained_steps(model) == []


@pytest.mark.parametrize(
    ("later", "error", "message"),
    [
        ((ones(4, 1),) * 3, ValueError, r"0 gives \(array, array\), and step 2 gives \(array, a"),
        ((ones(4, 1), ones(4, 1, dtype="int8")), ValueError, "`y`.* 0 gives float32.*int8"),
        ((ones(4, 1), ones(4)), ValueError, r"shape of `y`.*\(None, None\).*\(None,\)"),
        ((ones(4, 1), ones(3, 1)), ValueError, "same number of rows"),
    ],
)
def test_a_change_between_steps_is_refused(model, later, error, message):
    source = on_cpu(lambda batch: later if batch.step == 2 else stamp(batch), num_batches=4)
    with pytest.raises(error, match=message) as caught:
        model.fit(source, verbose=0)
    assert "step 2" in caught.value.__notes__[0]


@pytest.mark.colab
@pytest.mark.parametrize("name", ["y", "sample_weight"])
def test_nothing_may_be_passed_beside_a_source(model, name):
    source, beside = on_cpu(stamp, num_batches=1), {name: ones(4, 1)}
    validation = (source, *(beside.get(part) for part in ("y", "sample_weight")))
    trained_steps(model)
    for call in (
        lambda: model.fit(source, **beside, verbose=0),
        lambda: model.evaluate(source, **beside, verbose=0),
        lambda: model.fit(on_cpu(stamp, num_batches=1), validation_data=validation, verbose=0),
    ):
        with pytest.raises(ValueError, match=f"`{name}` cannot be passed beside a source"):
            call()
    assert trained_steps(model) == []


@pytest.mark.colab
def test_an_endless_source_needs_a_step_count(model):
    endless, finite = on_cpu(stamp), on_cpu(stamp, num_batches=1)
    for call, name in (
        (lambda: model.fit(endless, verbose=0), "steps_per_epoch"),
        (lambda: model.evaluate(endless, verbose=0), "steps"),
        (lambda: model.predict(endless, verbose=0), "steps"),
        (lambda: model.fit(finite, validation_data=endless, verbose=0), "validation_steps"),
    ):
        with pytest.raises(ValueError, match=f"endless.*`{name}`"):
            call()
    assert finite.epoch == 0
    with pytest.raises(TypeError, match="no length"):
        len(endless)
    with pytest.raises(ValueError, match="no passes"):
        endless.epoch = 1


@pytest.mark.colab
def test_another_batch_size_for_fit_gets_a_warning(model):
    with pytest.warns(UserWarning, match="batch_size=32.*batches of 4 rows"):
        model.fit(on_cpu(stamp, num_batches=1), batch_size=32, verbose=0)


@pytest.mark.once
def test_an_array_on_a_gpu_does_not_travel_to_a_cpu_source():
    class OnGpu:
        __cuda_array_interface__ = None

    with pytest.raises(TypeError, match=r'array on a GPU.*device="cuda"'):
        on_cpu(lambda batch: OnGpu()).at(0)


def test_the_device_that_was_taken_is_told():
    assert on_cpu(stamp).device == "cpu"
    source = kgs.DeviceSource(stamp, batch_size=2)
    is_on_gpu = any(word in str(keras.ops.ones(1).device).lower() for word in ("gpu", "cuda"))
    assert source.device == ("cuda:0" if is_on_gpu else "cpu")
    assert host(source.at(3)[0]).tolist() == [[3], [3]]


def test_a_negative_step_count_does_not_end_an_endless_source(model):
    with pytest.raises(ValueError, match=r"endless.*`steps_per_epoch`"):
        model.fit(on_cpu(stamp), steps_per_epoch=-1, verbose=0)


def test_a_batch_with_no_rows_has_no_loss(model):
    source = on_cpu(lambda b: tuple(a[: 4 * (b.step != 2)] for a in stamp(b)), num_batches=4)
    assert len(model.predict(source, verbose=0)) == 12
    trained_steps(model)
    for method in (model.evaluate, model.fit):
        with pytest.raises(ValueError, match=r"step 2 has no rows: `x` has the shape \(0, 1\)"):
            method(source, verbose=0)
    assert trained_steps(model) == [0, 1]
