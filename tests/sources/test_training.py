"""`fit`, `evaluate` and `predict` give what NumPy computes from the same batches."""

import functools

import keras
import numpy as np
import pytest
from numba import cuda

import keras_gpu_sources as kgs
from tests.sources.helpers import (
    BACKEND,
    assert_trained_on,
    compiled,
    descend,
    host,
    identity,
    linear,
    on_cpu,
    once,
    only_on,
    regression,
    rows_of,
    stamp,
)

MODES = [
    pytest.param({"jit_compile": False}, id="no-xla"),
    pytest.param({"jit_compile": True}, id="xla", marks=only_on("tensorflow", "jax")),
    pytest.param({"run_eagerly": True}, id="eager"),
    pytest.param({"steps_per_execution": 3}, id="three-steps"),
    pytest.param(
        {"steps_per_execution": 32, "jit_compile": BACKEND != "torch"}, id="more-than-a-pass"
    ),
]


@cuda.jit
def generate_data(x, y, key):
    i = cuda.grid(1)
    if i < x.shape[0]:
        total = 0.0
        for j in range(x.shape[1]):
            x[i, j] = kgs.random.normal(key, i, j)
            total += x[i, j]
        y[i, 0] = total


def simulate(batch):
    x = batch.empty((batch.size, 16))
    y = batch.empty((batch.size, 1))
    batch.launch(generate_data, x, y, batch.new_key())
    return x, y


def test_a_stock_model_learns_the_sum_from_a_kernel():
    model = compiled(keras.Sequential([keras.Input((16,)), keras.layers.Dense(1)]))
    model.fit(kgs.DeviceSource(simulate, batch_size=512, num_batches=50), epochs=2, verbose=0)
    kernel, bias = model.get_weights()
    np.testing.assert_allclose(kernel, 1, atol=1e-3)
    np.testing.assert_allclose(bias, 0, atol=1e-3)


@pytest.mark.colab
@pytest.mark.parametrize("mode", MODES)
def test_every_method_matches_numpy(mode):
    model = linear(**mode)
    source = kgs.DeviceSource(regression, batch_size=8, num_batches=4)
    validation = kgs.DeviceSource(regression, batch_size=8, num_batches=2)
    history = model.fit(source, epochs=2, validation_data=validation, verbose=0).history
    batches = [rows_of(step)[:2] for step in range(12)]
    assert_trained_on(model, batches[:8])

    def predictions(trained, steps):
        kernel, bias = descend(batches[:trained])
        x, y = map(np.concatenate, zip(*batches[steps], strict=True))
        return x @ kernel + bias, y

    def loss(trained, steps):
        return np.mean(np.subtract(*predictions(trained, steps)) ** 2)

    expected = [loss(4, slice(2)), loss(8, slice(2))]
    np.testing.assert_allclose(history["val_loss"], expected, rtol=1e-4)
    assert model.evaluate(source, verbose=0) == pytest.approx(loss(8, slice(8, 12)), rel=1e-4)
    np.testing.assert_allclose(
        model.predict(source, verbose=0), predictions(8, slice(8, 12))[0], atol=1e-4
    )


@pytest.mark.parametrize("prefetch", [0, 1, once(5)])
def test_an_endless_source_with_sample_weights(prefetch):
    model = linear()
    routine = functools.partial(regression, parts=3)
    source = kgs.DeviceSource(routine, batch_size=8, prefetch=prefetch)
    model.fit(source, steps_per_epoch=3, epochs=2, verbose=0)
    assert_trained_on(model, map(rows_of, range(6)))
    assert model.predict(source, steps=2, verbose=0).shape == (16, 1)


@pytest.mark.colab
def test_nested_inputs_targets_and_weights():
    def routine(batch):
        x, y, weights = rows_of(batch.step)
        inputs = {"a": x[:, :1], "rest": [x[:, 1:2], x[:, 2:]]}
        return inputs, {"out": y}, {"out": weights}

    a, b, c = (keras.Input((1,), name=name) for name in "abc")
    out = keras.layers.Dense(1, kernel_initializer="zeros")(keras.ops.concatenate([a, b, c], 1))
    model = compiled(keras.Model({"a": a, "rest": [b, c]}, {"out": out}), {"out": "mse"})
    model.fit(kgs.DeviceSource(routine, batch_size=8, num_batches=3), verbose=0)
    assert_trained_on(model, map(rows_of, range(3)))


@pytest.mark.colab
@pytest.mark.parametrize("each", [1, 2])
def test_an_unbuilt_model_is_built_from_the_first_batch(each):
    def unbuilt():
        dense = keras.layers.Dense(1, kernel_initializer="zeros")
        return compiled(keras.Sequential([dense]), steps_per_execution=each)

    source = kgs.DeviceSource(regression, batch_size=8, num_batches=3)
    assert unbuilt().predict(source, verbose=0).shape == (24, 1)
    model = unbuilt()
    model.fit(source, verbose=0)
    assert_trained_on(model, [rows_of(step)[:2] for step in range(3)])


def test_predictions_line_up_with_the_labels_of_a_loop():
    source = kgs.DeviceSource(simulate, batch_size=8, num_batches=5)
    model = identity((16,))
    predicted = model.predict(source, verbose=0).sum(axis=1)
    labels = np.concatenate([host(y) for _, y in source])[:, 0]
    np.testing.assert_allclose(predicted, labels, atol=1e-5)
    assert len(set(labels)) == 40


@pytest.mark.colab
def test_a_routine_with_no_prefetch_reads_the_current_weights():
    model, seen = linear(), {}

    def routine(batch):
        seen[batch.step] = host(model.layers[0].kernel)
        return regression(batch)

    source = kgs.DeviceSource(routine, batch_size=8, num_batches=3, prefetch=0)
    model.fit(source, epochs=2, verbose=0)
    batches = [rows_of(step)[:2] for step in range(6)]
    assert_trained_on(model, batches)
    for step in range(6):
        np.testing.assert_allclose(seen[step], descend(batches[:step])[0], atol=1e-5)


@pytest.mark.colab
def test_a_model_with_its_own_loss_needs_no_targets():
    class Autoencoder(keras.Sequential):
        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
            return super().compute_loss(x, 2 * x, y_pred, sample_weight, training)

    model = compiled(Autoencoder([keras.Input((1,)), keras.layers.Identity()]))
    source = on_cpu(lambda batch: stamp(batch)[0], num_batches=3)
    assert model.evaluate(source, verbose=0) == pytest.approx((0 + 1 + 4) / 3)


class TestClassWeight:
    TABLE = np.array([0.5, 1.0, 3.0], "float32")  # class 1 is left out, and so weighs 1

    @staticmethod
    def labels(step, shape):
        return np.random.default_rng(step).integers(0, 3, shape)

    @pytest.mark.parametrize(
        "form", ["int32", "one-hot", "sequence", *map(once, ["uint8", "float16", "column"])]
    )
    def test_it_weighs_the_loss(self, form):
        shape = (8, 5) if form == "sequence" else (8,)

        def routine(batch):
            labels = self.labels(batch.step, shape)
            y = {
                "column": labels[..., None].astype("float32"),
                "one-hot": np.eye(3, dtype="float32")[labels],
                "sequence": labels.astype("int32"),
            }.get(form)
            logits = np.broadcast_to(np.float32([0, 1, 2]), (*shape, 3))
            return logits, labels.astype(form) if y is None else y

        losses = keras.losses
        loss = losses.CategoricalCrossentropy if form == "one-hot" else None
        loss = (loss or losses.SparseCategoricalCrossentropy)(from_logits=True)
        frozen = keras.layers.LayerNormalization(center=True, scale=False)
        inputs = keras.Input((*shape[1:], 3))
        model = compiled(keras.Model(inputs, inputs + 0 * frozen(inputs)), loss)
        source = kgs.DeviceSource(routine, batch_size=8, num_batches=3)
        history = model.fit(source, class_weight={0: 0.5, 2: 3.0, 7: 9.0}, verbose=0).history
        labels = np.stack([self.labels(step, shape) for step in range(3)])
        entropy = np.log(np.exp([0, 1, 2]).sum()) - labels
        assert history["loss"][0] == pytest.approx(np.mean(entropy * self.TABLE[labels]), rel=1e-5)

    @pytest.mark.colab
    def test_it_trains_like_sample_weights_and_spares_validation(self):
        def batch_of(step):
            return rows_of(step)[0], self.labels(step, (8, 1)).astype("float32")

        model = linear()
        source, validation = (
            kgs.DeviceSource(lambda batch: batch_of(batch.step), batch_size=8, num_batches=n)
            for n in (4, 1)
        )
        history = model.fit(
            source, class_weight={0: 0.5, 2: 3.0}, validation_data=validation, verbose=0
        ).history
        batches = [(x, y, self.TABLE[y.astype(int)]) for x, y in map(batch_of, range(4))]
        assert_trained_on(model, batches)
        (kernel, bias), (x, y) = descend(batches), batch_of(0)
        assert history["val_loss"][0] == pytest.approx(np.mean((x @ kernel + bias - y) ** 2), 1e-4)

    @pytest.mark.once
    @pytest.mark.parametrize(
        ("routine", "class_weight", "message"),
        [
            (functools.partial(regression, parts=3), {0: 2.0}, "gives sample weights"),
            (lambda b: (rows_of(0)[0], {"y": rows_of(0)[1]}), {0: 2.0}, "`y` is one array"),
            (regression, [1.0, 2.0], "must be a dict"),
            (regression, {"cat": 2.0}, "integer classes"),
        ],
    )
    def test_it_is_refused_where_it_has_no_meaning(self, routine, class_weight, message):
        source = kgs.DeviceSource(routine, batch_size=8, num_batches=2)
        with pytest.raises(ValueError, match=message):
            linear().fit(source, class_weight=class_weight, verbose=0)
