"""Tests on the logical devices cpu:1 and cpu:2, with cpu:0 standing for the host.

`test_replicas.py` runs this file in a process of its own, since devices are fixed at the start.
"""

import contextlib

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.distribution.cases import every_kind_of_draw, local_parts, logged_regression, table_rows
from tests.sources.helpers import (
    BACKEND,
    assert_trained_on,
    compiled,
    descend,
    host,
    identity,
    linear,
    only_on,
    regression,
    rows_of,
)

if BACKEND == "tensorflow":
    import tensorflow as tf

    tf.config.set_visible_devices([], "GPU")
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 3
    )
    scope = tf.distribute.MirroredStrategy(["CPU:1", "CPU:2"]).scope
    # The model remembers its strategy, so the tests call it outside the scope.
    calling = contextlib.nullcontext
else:
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4)
    scope = calling = keras.distribution.DataParallel(devices=["cpu:1", "cpu:2"]).scope


def test_a_batch_reaches_the_step_on_its_own_device():
    """Through `tf.data` it would arrive on cpu:0."""
    seen = []

    class Watched(keras.Sequential):
        def train_step(self, *args):
            x = args[-1][0]
            seen.append(x.device.id if BACKEND == "jax" else int(x.backing_device[-1]))
            return super().train_step(*args)

    dense = keras.layers.Dense(1, kernel_initializer="zeros")
    model = compiled(Watched([keras.Input((3,)), dense]), run_eagerly=True, jit_compile=False)
    source = kgs.DeviceSource(regression, batch_size=8, num_batches=2, device="cpu:1")
    model.fit(source, verbose=0)
    assert (source.device, seen) == ("cpu:1", [1, 1])
    assert_trained_on(model, [rows_of(step)[:2] for step in range(2)])


@pytest.mark.parametrize("mode", [{}, {"steps_per_execution": 3}, {"run_eagerly": True}], ids=str)
def test_replicas_train_like_one_device(mode):
    shares = set()
    source = kgs.DeviceSource(logged_regression(shares), batch_size=8, num_batches=4)
    validation = kgs.DeviceSource(regression, batch_size=8, num_batches=1)
    with scope():
        model = linear(**mode)
    with calling():
        history = model.fit(source, epochs=2, validation_data=validation, verbose=0).history
    batches = [rows_of(step)[:2] for step in range(8)]
    assert_trained_on(model, batches)
    (kernel, bias), (x, y) = descend(batches), batches[0]
    assert history["val_loss"][1] == pytest.approx(np.mean((x @ kernel + bias - y) ** 2), rel=1e-4)
    assert shares == {(0, 4), (4, 4)}
    assert source.device == "cpu:1,cpu:2"


@pytest.mark.parametrize("each", [1, 3])
def test_a_compiled_routine_makes_only_its_replicas_rows(each):
    sizes, is_compiled = set(), [True, False]

    def train(compiled):
        def routine(batch):
            sizes.add(batch.size)
            return table_rows(batch)

        source = kgs.DeviceSource(routine, batch_size=8, num_batches=4, seed=1, compiled=compiled)
        with scope():
            model = linear(steps_per_execution=each)
        with calling():
            model.fit(source, epochs=2, verbose=0)
            return [*model.get_weights(), model.evaluate(source, verbose=0)], source

    (ours, source), (control, _) = map(train, is_compiled)
    assert sizes == {4}
    for got, expected in zip(ours, control, strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-6)
    whole = host([source.at(step) for step in range(8)])
    for got, expected in zip(ours, descend(whole), strict=False):
        np.testing.assert_allclose(got, expected, atol=1e-5)


def test_a_compiled_array_source_samples_the_same_rows_as_one_device():
    x, y, weights = rows_of(0, size=20)
    options = {"batch_size": 8, "shuffle": True, "sampling": weights, "seed": 0}
    source = kgs.ArraySource((x, y), compiled=True, **options)
    whole = host([kgs.ArraySource((x, y), **options).at(step) for step in range(6)])
    with scope():
        model = linear(steps_per_execution=3)
    with calling():
        model.fit(source, epochs=2, verbose=0)
    assert_trained_on(model, whole)


def test_each_replica_has_its_own_keras_seed():
    def routine(batch):
        return keras.random.normal((batch.size, 4), seed=batch.keras_seed())

    with scope():
        (_, top), (_, bottom) = local_parts(kgs.DeviceSource(routine, batch_size=4).at(0))
    assert not np.isin(top, bottom).any()


def test_the_global_batch_does_not_depend_on_the_replicas():
    source = kgs.DeviceSource(every_kind_of_draw, batch_size=6, num_batches=3, seed=1)
    whole = host(list(source))
    with scope():
        (first, top), (second, bottom) = local_parts(source[1])
        model = identity((10,))
    assert (first, second) == (1, 2)
    np.testing.assert_array_equal(np.vstack([top, bottom]), whole[1])
    with calling():
        np.testing.assert_array_equal(model.predict(source, verbose=0), np.vstack(whole))


def test_two_shards_give_16_different_batches_and_the_same_again():
    def routine(batch):
        return np.random.default_rng(batch.seed).random((batch.size, 2), "float32")

    def shards():
        with scope():
            source = kgs.DeviceSource(routine, batch_size=4, num_batches=8, seed=7)
            return [rows.tobytes() for value in source for _, rows in local_parts(value)]

    assert len(set(shards())) == 16
    assert shards() == shards()


@pytest.mark.parametrize("kind", ["array", "sample"])
def test_the_other_sources_with_class_weights_and_a_short_last_batch(kind):
    x, y = rows_of(0, size=20)[0], np.arange(20, dtype="uint8")[:, None] % 2
    options = {"batch_size": 8, "shuffle": True, "seed": 0}
    if kind == "array":
        source = kgs.ArraySource((x, y), **options)
    else:
        source = kgs.SampleSource(lambda i, rng: (x[i], y[i]), range(20), **options)
    batches = [(x, y, 1.0 + 2 * y) for x, y in host(list(source))]
    with scope():
        model = linear()
    with calling():
        model.fit(source, class_weight={1: 3.0}, verbose=0)
    assert_trained_on(model, batches)


@pytest.mark.parametrize("dtype", ["bool", "int32", "uint8", "float16"])
def test_keras_can_build_from_any_dtype(dtype):
    data = (np.ones((8, 3), dtype), np.ones((8, 1), "float32"))
    with scope():
        model = linear()
    with calling():
        model.fit(kgs.ArraySource(data, batch_size=4, shuffle=False), verbose=0)
    assert_trained_on(model, [(np.ones((4, 3)), np.ones((4, 1)))] * 2)


@only_on("jax")
def test_devices_along_a_model_axis_make_the_same_rows():
    shares, parallel = set(), keras.distribution
    mesh = parallel.DeviceMesh((2, 2), ["batch", "model"], parallel.list_devices())
    source = kgs.DeviceSource(logged_regression(shares), batch_size=8, num_batches=3)
    with parallel.ModelParallel(
        layout_map=parallel.LayoutMap(mesh), batch_dim_name="batch"
    ).scope():
        model = linear()
        model.fit(source, verbose=0)
    assert_trained_on(model, [rows_of(step)[:2] for step in range(3)])
    assert shares == {(0, 4), (4, 4)}


@only_on("tensorflow")
def test_predict_takes_a_last_batch_that_does_not_divide():
    data = np.arange(11, dtype="float32")[:, None]
    with scope():
        model = identity()
    source = kgs.ArraySource(data, batch_size=4, shuffle=False)
    np.testing.assert_array_equal(model.predict(source, verbose=0), data)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (kgs.DeviceSource(regression, batch_size=7, num_batches=1), "multiple of the 2 replicas"),
        (kgs.ArraySource(rows_of(0, 11), batch_size=4, shuffle=False), "drop_remainder=True"),
        (
            kgs.DeviceSource(lambda batch: rows_of(0), batch_size=8, num_batches=1),
            "share is 4 rows.*`batch.size`",
        ),
        (
            kgs.DeviceSource(regression, batch_size=8, num_batches=1, device="cpu:1"),
            'pass device="auto"',
        ),
    ],
)
def test_what_cannot_be_shared_is_an_error(source, message):
    with scope():
        model = linear()
    with calling(), pytest.raises(ValueError, match=message):
        model.fit(source, verbose=0)
    with scope(), pytest.raises(kgs.CheckError, match=f"`fit` would refuse.*{message}"):
        kgs.check(source)


def test_check_passes_what_can_be_shared_and_stats_count_all_replicas(monkeypatch):
    now = [0.0]

    def routine(batch):
        now[0] += 0.5
        return regression(batch)

    source = kgs.DeviceSource(routine, batch_size=8, num_batches=2, prefetch=0)
    with scope():
        assert kgs.check(source).outputs[0].shape == (8, 3)
        model = linear()
    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    with calling():
        history = model.fit(source, callbacks=[kgs.callbacks.SourceStats(source)], verbose=0)
    assert history.history["samples_per_second"] == [8]


def test_replicas_share_the_making_of_a_replay_buffer_and_draw_what_one_device_does():
    log = []

    def routine(batch):
        log.append((batch.step, batch.offset, batch.size))
        return regression(batch)

    def replay(routine):
        inner = kgs.DeviceSource(routine, batch_size=8, seed=1, prefetch=0)
        return kgs.ReplaySource(inner, capacity=20, reuse=3, batch_size=6, num_batches=5)

    with scope():
        model = linear()
    with calling():
        model.fit(replay(routine), verbose=0)
    assert log == [(step, offset, 4) for step in range(4) for offset in (0, 4)]
    assert_trained_on(model, host(list(replay(regression))))


def test_each_replica_joins_its_share_of_each_source():
    data = rows_of(50, size=12)[:2]
    cached = kgs.DeviceSource(regression, batch_size=8, num_batches=2).cache()
    real = kgs.ArraySource(data, batch_size=4, shuffle=False, device="cpu")
    source = kgs.MixedSource([real, cached], num_batches=4)
    with scope():
        (_, first), (_, second) = local_parts(source.at(0)[0])
        model = linear()
    np.testing.assert_array_equal(first, np.concatenate([data[0][:2], rows_of(0)[0][:4]]))
    np.testing.assert_array_equal(second, np.concatenate([data[0][2:4], rows_of(0)[0][4:]]))
    with calling():
        model.fit(source, verbose=0)
    assert_trained_on(model, host([source.at(step) for step in range(4)]))
    odd = [kgs.DeviceSource(regression, batch_size=3, seed=seed) for seed in (1, 2)]
    with scope(), pytest.raises(ValueError, match=r"cannot share `sources\[0\]`.*batch_size=3"):
        kgs.MixedSource(odd).at(0)


def test_each_replica_replaces_its_failed_rows_with_its_own():
    def routine(batch):
        rows = np.arange(batch.offset, batch.offset + batch.size, dtype="float32")
        return np.where(rows % 3 == 1, rows, np.float32("nan"))

    with scope():
        parts = local_parts(kgs.DeviceSource(routine, batch_size=6, drop_nonfinite=True).at(0))
    assert [rows.tolist() for _, rows in parts] == [[1] * 3, [4] * 3]
