"""Sources that meet, in one `fit` or one `MixedSource`."""

import functools

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.sources.helpers import host, identity, on_cpu, once
from tests.sources.images.pictures import numbered, source_of

SAME = "give the same rows"


def noise(batch, scale):
    x = scale * batch.normal((batch.size, 1))
    return x, x


def noisy(seed=1, scale=1.0, size=4):
    return on_cpu(functools.partial(noise, scale=scale), size, num_batches=2, seed=seed)


def replayed(source):
    return kgs.ReplaySource(source, capacity=8, reuse=2, num_batches=2, seed=5, verbose=False)


def fit(training, validation):
    return identity().fit(training, validation_data=validation, verbose=0).history["val_loss"]


@pytest.mark.colab
@pytest.mark.parametrize(
    "make",
    [
        lambda: (noisy(), noisy(size=8)),
        once(lambda: (replayed(noisy()), noisy())),
        once(lambda: (noisy(), noisy().cache(shuffle=True, verbose=False))),
        once(lambda: (noisy().cache(verbose=False), noisy())),
        once(lambda: (kgs.MixedSource([noisy(2), noisy()], num_batches=2), noisy())),
    ],
)
def test_validating_on_the_training_rows_is_refused(make):
    with pytest.raises(ValueError, match=f"one seed, 1, .*{SAME}"):
        fit(*make())


@pytest.mark.once
def test_so_is_a_cache_of_the_pass_that_the_next_fit_trains_on():
    source = noisy()
    identity().fit(source, verbose=0)
    with pytest.raises(ValueError, match=SAME):
        fit(source, source.cache(verbose=False))


@pytest.mark.once
def test_other_data_may_have_the_same_seed():
    far_ahead, source = noisy(), noisy()
    far_ahead.epoch = 1000
    for validation in (noisy(seed=2), noisy(scale=2.0), far_ahead, source):
        assert fit(source, validation) == [0]


@pytest.mark.once
def test_a_mix_of_the_same_rows_is_refused():
    with pytest.raises(ValueError, match=rf"`sources\[0\]` and `sources\[2\]` {SAME}"):
        kgs.MixedSource([noisy(), noisy(scale=2.0), noisy(size=2)]).at(0)


@pytest.fixture
def pets(tmp_path):
    paths = numbered(tmp_path, ["0.png", "1.png"])
    return lambda *labels, **options: source_of(paths, labels=labels, image_size=2, **options)


@pytest.mark.once
def test_class_numbers_have_to_mean_the_same(pets):
    both, other = pets("cat", "dog"), pets("dog", "fox").cache(verbose=False)
    assert other.class_names == ["dog", "fox"]
    with pytest.raises(ValueError, match="same `class_names`"):
        kgs.MixedSource([both, other])
    with pytest.raises(ValueError, match="same `class_names`"):
        fit(kgs.MixedSource([both], num_batches=1), other)


@pytest.mark.once
def test_a_cache_shuffles_as_its_source_does_and_freezes_no_crop(pets):
    source = kgs.ArraySource(np.arange(50, dtype="float32"), batch_size=50, shuffle=True, seed=0)
    cache = source.cache(verbose=False)
    assert host(cache.at(0)).tolist() != host(cache.at(1)).tolist()
    with pytest.raises(ValueError, match="put the random crop in the model"):
        pets("cat", "dog", crop=kgs.layers.RandomResizedCrop(2, 2)).cache()


@pytest.mark.parametrize("method", ["evaluate", "predict"])
def test_fill_variables_is_refused_outside_training(method):
    fill = kgs.callbacks.FillVariables(noisy(), [keras.Variable(np.zeros((4, 1)))] * 2)
    with pytest.raises(ValueError, match="only before the steps of training"):
        getattr(identity(), method)(noisy(), callbacks=[fill], verbose=0)
