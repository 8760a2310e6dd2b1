"""Distributions and models in a traced routine. The control is the same with compiled=False."""

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from keras_gpu_sources.devices.base import DeviceName
from keras_gpu_sources.handover.base import Placement, Replica
from keras_gpu_sources.sources.source import reader_of
from tests.compiled.routines import compile_model, in_step, set_all, source
from tests.feed.test_tensors import teacher
from tests.sources.helpers import host, only_on

SHAPES = np.array([0.05, 1.5, 1e4])


def hierarchy(batch):
    rates = batch.gamma((batch.size, 3), batch.resident(SHAPES))
    counts = batch.poisson((batch.size, 3), rates[:, ::-1])
    labels = batch.categorical(batch.size, [1, 2, 3])
    seen = batch.binomial((batch.size, 3), counts, 1 / (2 + batch.step))
    return [rates, counts, labels, seen, batch.normal64(batch.size)]


@pytest.mark.slow
@pytest.mark.colab
@pytest.mark.filterwarnings("ignore:This source's float64")
def test_the_step_draws_the_ordinary_batch():
    ordinary = host(source(hierarchy, compiled=False).at(2))
    assert ordinary[1][:, 0].min() > 9000
    for got, expected in zip(in_step(hierarchy), ordinary, strict=True):
        np.testing.assert_array_equal(got, expected.astype(got.dtype))


@pytest.mark.colab
def test_a_fixed_model_runs_in_the_step_and_a_kernel_writes_a_copy_of_its_result():
    model = teacher()

    def routine(batch):
        assert batch.device == "cpu"
        x = batch.normal((batch.size, 3))
        y = keras.ops.tile(model(batch.astensor(x)), (1, 2))
        array = batch.asarray(y)
        batch.launch(set_all, array[:, 1:], 7.0)
        return [x, y, array, batch.asarray(model.weights[0])]

    x, y, array, weights = in_step(routine)
    np.testing.assert_allclose(y, np.tile(2 * x.sum(1, keepdims=True), 2), atol=1e-5)
    np.testing.assert_array_equal(array, np.stack([y[:, 0], np.full(8, 7)], 1))
    np.testing.assert_array_equal(weights, [[2], [2], [2]])
    np.testing.assert_array_equal(x, host(source(routine, compiled=False).at(2))[0])
    assert "No fault" in str(kgs.check(source(lambda batch: [routine(batch)[:3]])))


@pytest.mark.parametrize(
    "use", [lambda b: b.asarray(SHAPES), lambda b: b.gamma((b.size, 3), SHAPES)]
)
def test_a_host_array_is_refused(use):
    with pytest.raises(TypeError, match=r"compiled=True `batch.asarray`.*batch.resident"):
        source(use).at(0)


@only_on("tensorflow", "jax")
def test_replicas_share_a_trace_and_so_have_no_device():
    from keras_gpu_sources.compiled.step.tracing import Tracer

    one_of_two = Placement((Replica(DeviceName("cpu")),), shares=2)
    with pytest.raises(TypeError, match=r"no `batch.device`. Use compiled=False"):
        Tracer(reader_of(source(lambda batch: batch.device)), one_of_two).begin(0)


def trained_on_its_own_results(model):
    def routine(batch):
        x = keras.ops.ones((batch.size, 3))
        return x, batch.asarray(model(x) + 1)

    compile_model(model, each=4, optimizer=keras.optimizers.SGD(0.1))
    model.fit(source(routine, num_batches=4, prefetch=0), verbose=0)
    return model.get_weights()[1]


@only_on("tensorflow")
def test_a_routine_sees_the_weights_that_are_being_trained():
    assert trained_on_its_own_results(teacher()) == pytest.approx(4 * 0.1 * 2)


@only_on("jax")
@pytest.mark.colab
def test_on_jax_that_is_refused():
    with pytest.raises(ValueError, match="as they were when the epoch began"):
        trained_on_its_own_results(teacher())
