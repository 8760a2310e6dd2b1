import csv

import keras
import pytest

import keras_gpu_sources as kgs
from tests.sources.helpers import on_cpu, only_on, recorder, stamp


@pytest.mark.colab
def test_the_figures_on_a_clock_that_the_test_moves(monkeypatch):
    now = [0.0]

    def slow(batch):
        now[0] += 3
        return stamp(batch)

    class SlowStep(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            now[0] += 1

    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    source, validation = (on_cpu(slow, 8, num_batches=n, prefetch=0) for n in (5, 2))
    callbacks = [kgs.callbacks.SourceStats(source), SlowStep()]
    history = recorder().fit(
        source, epochs=2, validation_data=validation, callbacks=callbacks, verbose=0
    )
    assert history.history["data_wait"] == [0.75, 0.75]
    assert history.history["samples_per_second"] == [2, 2]


def fit_with(logger):
    source = on_cpu(stamp, num_batches=3)
    callbacks = [logger, kgs.callbacks.SourceStats(source)]  # the logger comes first
    return recorder().fit(source, epochs=2, callbacks=callbacks, verbose=0).history


@pytest.mark.colab
def test_it_reaches_csv_logger(tmp_path):
    history = fit_with(keras.callbacks.CSVLogger(str(tmp_path / "log.csv")))
    rows = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))
    for name in ("data_wait", "samples_per_second"):
        assert [float(row[name]) for row in rows] == pytest.approx(history[name])


@only_on("tensorflow")  # which Keras's TensorBoard callback needs
def test_it_reaches_tensorboard(tmp_path):
    import tensorflow as tf

    history = fit_with(keras.callbacks.TensorBoard(str(tmp_path), write_graph=False))
    logged = {}
    for path in (tmp_path / "train").iterdir():
        for event in tf.compat.v1.train.summary_iterator(str(path)):
            for value in event.summary.value:
                logged.setdefault(value.tag, []).append(tf.make_ndarray(value.tensor).item())
    for name in ("data_wait", "samples_per_second"):
        assert logged[f"epoch_{name}"] == pytest.approx(history[name])


@pytest.mark.once
def test_the_wrong_source_is_an_error():
    stats = kgs.callbacks.SourceStats(on_cpu(stamp))
    with pytest.raises(ValueError, match="saw no batch"):
        recorder().fit(on_cpu(stamp, num_batches=1), callbacks=[stats], verbose=0)


@pytest.mark.once
def test_so_is_one_that_only_an_earlier_fit_used():
    model, earlier = recorder(), on_cpu(stamp, num_batches=1)
    stats = kgs.callbacks.SourceStats(earlier)
    model.fit(earlier, callbacks=[stats], verbose=0)
    for callback in (stats, kgs.callbacks.SourceStats(earlier)):
        with pytest.raises(ValueError, match="saw no batch"):
            model.fit(on_cpu(stamp, num_batches=1), callbacks=[callback], verbose=0)


@pytest.mark.once
@pytest.mark.parametrize("rows", [10, 250])
def test_the_rows_that_the_routine_returned_are_counted(monkeypatch, rows):
    now = [0.0]

    def routine(batch):
        now[0] += 1
        return batch.zeros((rows, 1)), batch.zeros((rows, 1))

    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    source = on_cpu(routine, 100, num_batches=2, prefetch=0)
    history = recorder().fit(source, callbacks=[kgs.callbacks.SourceStats(source)], verbose=0)
    assert history.history["samples_per_second"] == [rows]
