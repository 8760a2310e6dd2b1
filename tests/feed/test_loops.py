"""Which pass a plain loop and `predict` read, and what `predict` refuses."""

import itertools
import os

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.sources.helpers import (
    host,
    identity,
    on_cpu,
    once,
    only_on,
    recorder,
    stamp,
    trained_steps,
)
from tests.sources.images.pictures import numbered, source_of

ROWS = np.float32([[0], [np.nan], [2], [3]])


def looped(batches):
    return [int(host(x)[0, 0]) for x, _ in batches]


def predicted(source, **options):
    return identity().predict(source, verbose=0, **options)[:: source.batch_size, 0].tolist()


def test_each_loop_reads_the_next_pass_and_moves_nothing_else():
    source, model = on_cpu(stamp, num_batches=2), recorder()
    assert [looped(source) for _ in range(3)] == [[0, 1], [2, 3], [4, 5]]
    assert (source.epoch, looped([source[0]])) == (0, [0])
    model.fit(source, verbose=0)
    assert (trained_steps(model), looped(source)) == ([0, 1], [2, 3])
    source.epoch = 0
    assert looped(source) == [0, 1]


def test_labels_and_predictions_line_up_in_either_order():
    source = on_cpu(stamp, num_batches=2)
    assert predicted(source) == looped(source) == [0, 1]
    assert looped(source) == predicted(source) == looped(source) == [2, 3]
    assert looped(source) == [4, 5]


@pytest.mark.once
def test_an_endless_source_goes_on_after_the_last_batch_given():
    source = on_cpu(stamp)
    assert [looped(itertools.islice(source, n)) for n in (2, 3)] == [[0, 1], [2, 3, 4]]
    assert predicted(source, steps=2) == looped(itertools.islice(source, 2)) == [2, 3]


@pytest.mark.once
def test_on_epoch_end_goes_to_the_next_pass_once_whoever_calls_it():
    class Polite(kgs.DeviceSource):
        def on_epoch_end(self):
            super().on_epoch_end()
            ended.append(self.epoch)

    source, ended, model = Polite(stamp, batch_size=1, num_batches=2, device="cpu"), [], recorder()
    for expected in ([0, 1], [2, 3]):
        assert looped(source) == looped([source[0], source[1]]) == expected
        source.on_epoch_end()
    model.fit(source, epochs=2, verbose=0)
    assert (trained_steps(model), ended) == ([4, 5, 6, 7], [1, 2, 2, 3])


def test_a_change_between_epochs_reaches_every_batch_of_the_next(monkeypatch):
    source = on_cpu(lambda b: (np.float32([[os.environ["LEVEL"]]]),) * 2, 1, num_batches=4)
    monkeypatch.setenv("LEVEL", "0")
    set_level = keras.callbacks.LambdaCallback(lambda n, _: monkeypatch.setenv("LEVEL", str(n + 1)))
    model = recorder()
    model.fit(source, epochs=3, callbacks=[set_level], verbose=0)
    assert trained_steps(model) == [1] * 4 + [2] * 4 + [3] * 4


@pytest.mark.once
def test_a_restored_run_goes_on_with_the_very_source_that_was_interrupted(tmp_path):
    def kill(epoch, logs):
        if epoch == 2:
            raise InterruptedError

    source, model = on_cpu(stamp, num_batches=3), recorder()
    model.fit(source, epochs=2, verbose=0)
    callbacks = [keras.callbacks.BackupAndRestore(tmp_path), keras.callbacks.LambdaCallback(kill)]
    with pytest.raises(InterruptedError):
        model.fit(source, epochs=4, callbacks=callbacks, verbose=0)
    model.fit(source, epochs=4, callbacks=[keras.callbacks.BackupAndRestore(tmp_path)], verbose=0)
    assert trained_steps(model) == list(range(18))


@pytest.mark.parametrize("wrap", [lambda s: s, once(lambda s: kgs.MixedSource([s], num_batches=1))])
def test_predict_refuses_a_shuffled_source(wrap):
    with pytest.raises(ValueError, match="shuffle=False"):
        predicted(wrap(kgs.ArraySource(ROWS, batch_size=4, shuffle=True)))


@pytest.mark.parametrize("size", [4, once(1)])
def test_predict_puts_no_row_in_the_place_of_a_users_item(size):
    source = kgs.ArraySource(ROWS, batch_size=size, shuffle=False, drop_nonfinite=True)
    with pytest.raises(ValueError, match="would give `predict` other rows"):
        predicted(source)


@pytest.mark.once
@pytest.mark.filterwarnings("ignore:SampleSource skipped", "ignore:Another image")
def test_predict_skips_no_item(tmp_path):
    samples = kgs.SampleSource(lambda n, rng: [1 / n], [1, 0], batch_size=2, on_error="skip")
    assert host(samples[0]).tolist() == [[1], [1]]
    with pytest.raises(ZeroDivisionError):
        predicted(samples)

    paths = [*numbered(tmp_path, ["0.png"]), tmp_path / "gone.png"]
    images = source_of(paths, labels=None, image_size=1, shuffle=False, on_error="skip")
    assert len(images[0]) == 2
    with pytest.raises(ValueError, match=r"gone\.png"):
        identity((1, 1, 3)).predict(images, verbose=0)


@pytest.mark.once
def test_predict_still_replaces_a_simulators_failed_runs():
    source = on_cpu(lambda batch: ROWS, num_batches=1, drop_nonfinite=True)
    assert np.isfinite(identity().predict(source, verbose=0)).all()


@only_on("jax")
def test_the_prefetch_thread_follows_jaxs_64_bit_mode():
    import jax
    import jax.experimental

    source = on_cpu(lambda batch: jax.numpy.full(batch.size, 0.1), num_batches=2)
    with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True):
        assert [float(x[0]) for x in source] == [0.1, 0.1]
