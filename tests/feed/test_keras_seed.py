"""`batch.keras_seed()` seeds a simulator that is written in `keras.ops`."""

import keras
import numpy as np
import pytest
from scipy import stats

import keras_gpu_sources as kgs
from tests.compiled import routines
from tests.sources.helpers import BACKEND, host, only_on

pytestmark = pytest.mark.colab


def draws(batch):
    seed, shape = batch.keras_seed(), (batch.size, 250)
    twice = [keras.random.normal(shape, seed=seed) for _ in range(2)]
    return [*twice, keras.random.normal(shape, seed=batch.keras_seed())]


def assert_independent_normals(arrays):
    table = np.reshape(arrays, (-1, 2000))
    assert stats.kstest(table.ravel(), "norm").pvalue > 1e-3
    assert np.abs(np.corrcoef(table) - np.eye(len(table))).max() < 4.5 / 2000**0.5


def test_each_use_step_and_source_has_its_own_numbers_and_a_step_replays():
    source, other = (routines.source(draws, False, seed=seed) for seed in (2**64 - 1, 1))
    batches = host(list(source))
    assert_independent_normals([*batches[:3], host(other.at(0))])
    np.testing.assert_array_equal(host(source.at(2)), batches[2])


def test_the_compiled_step_draws_the_same():
    def words(batch):
        pair = [batch.keras_seed().next() % 2**16 for _ in range(2)]
        return [keras.ops.tile(keras.ops.cast(x, "float32")[None], (batch.size, 1)) for x in pair]

    # From one seed, TensorFlow's own generator gives other numbers under XLA.
    routine = words if BACKEND == "tensorflow" else draws
    ordinary = host(routines.source(routine, compiled=False).at(2))
    np.testing.assert_allclose(routines.in_step(routine), ordinary, atol=1e-4)
    assert_independent_normals(routines.in_step(draws))


def test_the_other_draws_take_it_and_the_keys_stay():
    def routine(batch):
        seed, ones = batch.keras_seed(), keras.ops.ones(batch.size)
        return {
            "dropout": keras.random.dropout(ones, 0.5, seed=seed),
            "beta": keras.random.beta((batch.size,), 2.0, 3.0, seed=seed),
            "ours": batch.uniform(batch.size),
        }

    source = kgs.DeviceSource(routine, batch_size=64, seed=0)
    plain = kgs.DeviceSource(lambda batch: batch.uniform(batch.size), batch_size=64, seed=0)
    np.testing.assert_equal(host(source.at(1)), host(source.at(1)))
    np.testing.assert_array_equal(host(source.at(1))["ours"], host(plain.at(1)))


@only_on("jax", "tensorflow")
def test_its_words_seed_the_frameworks_own_generator():
    def routine(batch):
        words = batch.keras_seed().next()
        if BACKEND == "jax":
            import jax

            return [jax.random.normal(key, (8, 250)) for key in jax.random.split(words)]
        import tensorflow as tf

        return [
            tf.random.stateless_normal((8, 250), seed)
            for seed in tf.unstack(tf.random.split(words))
        ]

    assert_independent_normals([host(routines.source(routine).at(0)), routines.in_step(routine)])


@only_on("jax", "tensorflow")
def test_a_traced_loop_which_would_repeat_its_noise_is_refused():
    def routine(batch):
        def turn(i, x):
            return x + keras.random.normal((batch.size, 1), seed=batch.keras_seed())

        return [keras.ops.fori_loop(0, 10, turn, keras.ops.zeros((batch.size, 1)))]

    with pytest.raises(RuntimeError, match="each turn or call would get the same numbers"):
        routines.in_step(routine)
