"""With compiled=True a model ends with the same weights, bit for bit."""

import gc
import weakref

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.compiled import routines
from tests.compiled.routines import HAS_LOOP, assert_alike, compile_model, dense, mlp, source
from tests.sources.helpers import BACKEND, StopAfter, only_on

in_the_loop = pytest.mark.skipif(not HAS_LOOP, reason="torch has no loop to enter")
NO_XLA = pytest.param({"jit_compile": False}, marks=pytest.mark.slow)
XLA = [{}, NO_XLA] if BACKEND == "tensorflow" else [{}]


@pytest.mark.colab
@pytest.mark.parametrize("options", XLA, ids=str)
def test_adam_dropout_validation_a_ragged_end_and_a_second_fit(options):
    def train(compiled):
        model, data = mlp(metrics=["mae"], **options), source(compiled=compiled)
        validation = source(compiled=compiled, seed=2, num_batches=4)
        logs = [model.fit(data, epochs=2, validation_data=validation, verbose=0).history]
        model.fit(np.ones((8, 3)), np.ones((8, 1)), verbose=0)
        logs += [model.fit(data, verbose=0).history, model.evaluate(data, verbose=0)]
        return model, [*logs, model.predict(data, verbose=0).tolist()]

    assert_alike(train)


def test_class_weight():
    def train(compiled):
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model, data = (
            dense(outputs=2, loss=loss),
            source(routines.classify, compiled, num_batches=3),
        )
        return model, model.fit(data, epochs=4, class_weight={1: 5.0}, verbose=0).history

    assert_alike(train)


class OwnStep(keras.Sequential):
    def train_step(self, *args):
        *state, (x, y) = args
        result = super().train_step(*state, (x, 2 * y))
        if BACKEND == "jax":
            return {**result[0], "mean": keras.ops.mean(y)}, tuple(map(tuple, result[1]))
        return {**result, "mean": keras.ops.mean(y)}


def test_a_models_own_train_step():
    def train(compiled):
        model = dense(OwnStep)
        return model, model.fit(source(compiled=compiled, num_batches=6), verbose=0).history

    assert_alike(train)


def test_augmented_resumes_exactly(tmp_path):
    def images(batch):
        return batch.normal((batch.size, 4, 4, 1)), batch.normal((batch.size, 4, 4, 1))

    def fit(compiled, callbacks):
        keras.utils.set_random_seed(0)
        inner = keras.Sequential([keras.Input((4, 4, 1)), keras.layers.Dense(1)])
        model = kgs.Augmented(inner, kgs.layers.RandomFlip(seed=1), targets="segmentation_masks")
        data, optimizer = source(images, compiled, num_batches=3), keras.optimizers.SGD(0.01, 0.9)
        compile_model(model, optimizer=optimizer).fit(
            data, epochs=3, callbacks=callbacks, verbose=0
        )
        return model

    class Kill(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 2:
                raise KeyboardInterrupt

    def train(compiled):
        backup = [keras.callbacks.BackupAndRestore(tmp_path)] if compiled else []
        if compiled:
            with pytest.raises(KeyboardInterrupt):
                fit(True, [*backup, Kill()])
        return fit(compiled, backup), None

    assert_alike(train)


@in_the_loop
@pytest.mark.colab
def test_python_and_the_compiler_stay_out_of_the_steps():
    calls, traces = [], []

    class Counted(keras.Sequential):
        def train_step(self, *args):
            traces.append(1)
            return super().train_step(*args)

    def routine(batch):
        calls.append(1)
        return routines.simulate(batch, 0.5**batch.epoch)

    model, data = dense(Counted, each=100), source(routine, num_batches=1000)
    model.fit(data, verbose=0)
    calls.clear(), traces.clear()
    model.fit(data, verbose=0)
    model.evaluate(data, verbose=0)
    assert len(calls) < 20
    assert not traces
    assert int(model.optimizer.iterations) == 2000


@pytest.mark.colab
@pytest.mark.parametrize("error", [None, ZeroDivisionError()], ids=["stopped", "failed"])
def test_nothing_stays_on_the_model(error):
    class Meddler(StopAfter):
        def on_train_batch_end(self, batch, logs=None):
            if BACKEND != "jax":  # where stock Keras loses its state
                self.model.train_on_batch(np.ones((8, 3)), np.ones((8, 1)))
            super().on_train_batch_end(batch, logs)

    model, data = dense(), source(num_batches=9)
    model.fit(np.ones((24, 3)), np.ones((24, 1)), batch_size=8, verbose=0)
    stock, names = model.train_function, set(vars(model))
    try:
        model.fit(data, callbacks=[Meddler(2, error)], verbose=0)
    except ZeroDivisionError:
        assert error
        assert model.train_function is stock  # while the traceback still holds `fit`'s frame
    assert model.train_function is stock
    assert set(vars(model)) == names
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


@in_the_loop
def test_neither_the_model_nor_the_source_keeps_the_other():
    model, data = dense(each=1), source(num_batches=1)
    model.fit(data, verbose=0)
    dropped = weakref.ref(model)
    del model
    model = dense(each=1)
    model.fit(data, verbose=0)
    gc.collect()
    assert dropped() is None
    dropped = weakref.ref(data)
    del data
    gc.collect()
    assert dropped() is None


@only_on("tensorflow", "jax")
def test_an_eager_model_gets_the_same_batches_and_a_warning():
    def train(compiled):
        model = dense(run_eagerly=True, jit_compile=False, each=1)
        return model, model.fit(source(compiled=compiled, num_batches=2), verbose=0).history

    with pytest.warns(UserWarning, match="gains nothing"):
        assert_alike(train)


@in_the_loop
def test_a_models_own_train_function_is_not_passed_over():
    class Own(keras.Sequential):
        def make_train_function(self, force=False):
            return super().make_train_function(force)

    with pytest.raises(ValueError, match="own `make_train_function`"):
        dense(Own).fit(source(), verbose=0)
