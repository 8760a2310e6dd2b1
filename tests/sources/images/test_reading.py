"""Order, replay, replicas and threads, and training from a folder."""

import contextlib
import os
import pickle
import signal
import threading
import tracemalloc

import keras
import numpy as np
import pytest
from PIL import Image

import keras_gpu_sources as kgs
from keras_gpu_sources.devices.base import DeviceName
from keras_gpu_sources.devices.cpu import CpuDevice
from keras_gpu_sources.feed.steps import ReadOptions
from keras_gpu_sources.handover.base import Placement, Replica
from keras_gpu_sources.sources.source import reader_of
from tests.sources.helpers import StopAfter, eventually, host
from tests.sources.images.pictures import (
    each_decoder,
    greys,
    noise,
    numbered,
    one_pass,
    picture,
    saved,
    source_of,
)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    return [saved(picture(30 + n, seed=n), folder / f"{n}.png") for n in range(10)]


def cropped(paths, layer_seed=None, **options):
    crop = kgs.layers.RandomResizedCrop(5, 6, seed=layer_seed)
    defaults = {"labels": range(len(paths)), "shuffle": True, "seed": 3}
    return source_of(paths, image_size=(5, 6), crop=crop, **{**defaults, **options})


@pytest.mark.once
@each_decoder
def test_a_batch_depends_only_on_the_seed_and_the_step(paths, decoder):
    source = cropped(paths, decoder=decoder, workers=1)
    first = one_pass(source)
    source.epoch = 1
    x, y = one_pass(source)
    assert y.tolist() != first[1].tolist() and sorted(y) == list(range(10))
    assert len(np.unique(np.concatenate([x, first[0]]), axis=0)) == 20
    other = pickle.loads(pickle.dumps(cropped(paths, decoder=decoder, workers=5, prefetch=0)))
    np.testing.assert_array_equal(host(other.at(4))[0], x[4:8])
    assert np.abs(one_pass(cropped(paths))[0] - first[0].astype(int)).max() <= 1
    assert not np.array_equal(one_pass(cropped(paths, seed=4))[0], first[0])


@pytest.mark.once
def test_the_layers_seed_fixes_the_windows_and_validation_has_none(paths):
    def images(layer_seed, seed, **options):
        return one_pass(cropped(paths, layer_seed, seed=seed, shuffle=False, **options))[0].tolist()

    assert images(0, 1) == images(0, 2) != images(-1, 2)
    split = {"validation_split": 0.5, "subset": "validation"}
    centred = source_of(paths, image_size=(5, 6), crop="center", labels=None, **split)
    assert images(None, 1, **split) == one_pass(centred).tolist()


@pytest.mark.once
@each_decoder
@pytest.mark.filterwarnings("ignore:Another image")
def test_replicas_make_the_rows_that_one_device_would(paths, decoder):
    source = cropped([*paths[:4], *["gone.jpg"] * 4], on_error="skip", decoder=decoder)
    placements = [Placement((Replica(DeviceName("cpu"), share),), shares=2) for share in (0, 1)]
    halves = [reader_of(source).read(range(2), ReadOptions(each, 0)) for each in placements]
    joined = one_pass(part for step in zip(*halves, strict=True) for part in step)
    np.testing.assert_equal(joined, one_pass(source))


@pytest.mark.once
def test_images_are_written_once_into_the_buffer_that_is_handed_over(paths, monkeypatch):
    copied, copy = set(), CpuDevice.copy
    monkeypatch.setattr(CpuDevice, "copy", lambda *a: copied.add(a[1].dtype.name) or copy(*a))
    one_pass(cropped(paths * 20, workers=4))
    assert copied == {"int32"}


@pytest.mark.once
def test_a_file_takes_a_few_bytes_beyond_its_path(paths):
    count, options = 20_000, {"label_mode": "categorical", "batch_size": 2}
    cropped(paths, **options).at(0)  # for the imports
    many, labels = [str(paths[0])] * count, np.arange(count) % 100
    tracemalloc.start()
    try:
        (source := cropped(many, labels=labels, **options)).at(0)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held / len(source.file_paths) < 40  # two lists, the label and the order take 28


@pytest.mark.once
def test_the_threads_end_with_their_source(paths):
    before = set(threading.enumerate())
    source = cropped(paths, workers=3)
    one_pass(source)
    workers = [each for each in set(threading.enumerate()) - before if each.name == "kgs-sample"]
    assert len(workers) == 3
    del source
    assert eventually(lambda: not any(each.is_alive() for each in workers))


@pytest.mark.once
@pytest.mark.parametrize("prefetch", [0, 2])
def test_ctrl_c_frees_a_source_that_is_stalled_on_a_file(tmp_path, prefetch):
    paths = numbered(tmp_path, [f"{number}.png" for number in range(8)])
    aside, pipe, is_done = paths[1].rename(tmp_path / "aside"), paths[1], threading.Event()
    os.mkfifo(pipe)

    def interrupt():
        with pipe.open("wb") as stalled:  # which opens once a worker has begun to read
            aside.rename(pipe)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            is_done.wait(30)
            noise(2, 2).save(stalled, "PNG")

    source = source_of(paths, labels=None, workers=1, prefetch=prefetch)
    (thread := threading.Thread(target=interrupt)).start()
    with pytest.raises(KeyboardInterrupt):
        list(source)
    batches = list(source)
    assert thread.is_alive()
    is_done.set()
    thread.join()
    assert greys(one_pass(batches)) == list(range(8))


def test_a_classifier_learns_from_a_folder_and_resumes_exactly(tmp_path):
    for number in range(24):
        colour = ("red", "blue")[number % 2]
        image = Image.blend(Image.new("RGB", (30, 20), colour), noise(30, 20, number), 0.5)
        saved(image, tmp_path / "data" / colour / f"{number}.jpg")

    def train(*callbacks):
        crop, split = kgs.layers.RandomResizedCrop(4, 4), {"validation_split": 0.25, "seed": 0}
        options = {"image_size": 4, "batch_size": 6, "crop": crop, "shuffle": True, **split}
        training, validation = source_of(tmp_path / "data", subset="both", **options)
        dense = keras.layers.Dense(2, "softmax", kernel_initializer="zeros")
        scaled = keras.layers.Rescaling(1 / 255, -0.5)
        model = keras.Sequential([keras.Input((4, 4, 3)), scaled, keras.layers.Flatten(), dense])
        model.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy")
        with contextlib.suppress(InterruptedError):
            model.fit(training, epochs=3, callbacks=callbacks, verbose=0)
        return model, validation

    model, validation = train()
    guesses = model.predict(validation, verbose=0).argmax(axis=1)
    folders = [path.split(os.sep)[-2] for path in validation.file_paths]
    assert [validation.class_names[guess] for guess in guesses] == folders
    assert set(folders) == {"red", "blue"}

    train(keras.callbacks.BackupAndRestore(tmp_path / "backup"), StopAfter(5, InterruptedError))
    resumed, _ = train(keras.callbacks.BackupAndRestore(tmp_path / "backup"))
    np.testing.assert_equal(resumed.get_weights(), model.get_weights())
