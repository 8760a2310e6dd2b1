"""`drop_nonfinite`, against NumPy's `isfinite`."""

import ml_dtypes
import numpy as np
import pytest
from scipy import stats

import keras_gpu_sources as kgs
from tests.sources.helpers import BACKEND, host, linear, on_cpu, once, only_on, regression


def failing(rows):
    """Row `n` holds `n`, and one cell of each of `rows` is not finite."""

    def routine(batch):
        numbers = np.arange(batch.size, dtype="int32")
        x = np.repeat(numbers.astype("float32")[:, None], 3, 1)
        y = x[:, 0].copy()
        x[rows[::2], 2], y[rows[1::2]] = np.nan, -np.inf
        return {"x": x, "number": numbers}, y

    return routine


@pytest.mark.once
@pytest.mark.parametrize(
    ("size", "bad"), [(1, []), (2, [0]), (7, [1, 2, 6]), (250, [*range(200), *range(201, 250)])]
)
def test_finite_rows_stay_and_the_others_become_copies_of_them(size, bad):
    source = on_cpu(failing(bad), size, drop_nonfinite=True, seed=0)
    x, y = host(source.at(0))
    numbers, good = x["number"], np.setdiff1d(np.arange(size), bad)
    assert numbers[good].tolist() == good.tolist()
    assert set(numbers) == set(good)
    assert x["x"].tolist() == [[n] * 3 for n in numbers]
    assert y.tolist() == numbers.tolist()


@pytest.mark.once
def test_the_choice_is_even_and_follows_the_seed():
    good = np.array([0, 1, 2, 3, 4, 70, 71, 150, 249])  # bunched, as failures often are
    routine = failing(np.setdiff1d(np.arange(250), good))

    def numbers(seed, step):
        return host(on_cpu(routine, 250, drop_nonfinite=True, seed=seed).at(step))[0]["number"]

    assert stats.chisquare(np.bincount(numbers(0, 0))[good] - 1).pvalue > 1e-3
    assert numbers(0, 0).tolist() == numbers(0, 0).tolist() != numbers(1, 0).tolist()
    assert numbers(0, 0).tolist() != numbers(0, 1).tolist()


@pytest.mark.once
@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16, "float64", "complex64"])
def test_each_float_dtype_keeps_its_largest_values(dtype):
    if dtype == "float64" and BACKEND == "jax":
        pytest.skip("JAX narrows it")
    most = ml_dtypes.finfo(dtype).max
    bad = complex(1, np.inf) if dtype == "complex64" else np.inf
    x = np.array([[np.nan, 1], [most, -most], [0, bad]], dtype)
    x.flags.writeable = False  # so it must not be mended in place
    source = on_cpu(lambda batch: (x.T.copy().T, np.arange(3, dtype="uint8")), drop_nonfinite=True)
    result, rows = host(source.at(0))
    assert rows.tolist() == [1, 1, 1]
    assert result.astype(complex).tolist() == [x[1].astype(complex).tolist()] * 3


@only_on("jax")
@pytest.mark.filterwarnings("ignore:.*narrowed")
def test_a_number_that_narrowing_makes_infinite():
    source = on_cpu(lambda batch: np.array([1e300, 2]), drop_nonfinite=True)
    assert host(source.at(0)).tolist() == [2, 2]


@pytest.mark.once
def test_sample_and_array_sources_take_it_too():
    data, options = np.float32([1, np.nan, np.inf, 4]), {"batch_size": 2, "drop_nonfinite": True}
    for source in (
        kgs.ArraySource(data, shuffle=False, **options),
        kgs.SampleSource(lambda item, rng: item, data, **options),
    ):
        assert np.concatenate(host(list(source))).tolist() == [1, 1, 4, 4]


def quarter_fails(batch):
    x, y = regression(batch)
    y[1:3] = np.nan
    return x, y


def quarter_failing():
    return on_cpu(quarter_fails, 8, num_batches=4, drop_nonfinite=True)


@pytest.mark.parametrize(
    ("wrap", "share"),
    [
        (lambda source: source, 0.25),
        once(lambda source: kgs.MixedSource([source, quarter_failing()], num_batches=4), 0.25),
        once(
            lambda s: kgs.ReplaySource(s, capacity=8, reuse=2, num_batches=4, verbose=False), 0.25
        ),
    ],
    ids=["alone", "mixed", "replayed"],
)
def test_the_loss_stays_finite_and_the_share_is_logged(wrap, share):
    source = wrap(quarter_failing())
    stats = kgs.callbacks.SourceStats(source)
    history = linear().fit(source, epochs=2, callbacks=[stats], verbose=0).history
    assert np.isfinite(history["loss"]).all()
    assert history["nonfinite_share"] == [share, share]


@pytest.mark.once
def test_without_it_one_row_ruins_the_loss():
    source = on_cpu(quarter_fails, 8, num_batches=1)
    history = linear().fit(source, callbacks=[kgs.callbacks.SourceStats(source)], verbose=0).history
    assert np.isnan(history["loss"]).all()
    assert "nonfinite_share" not in history


def test_a_batch_with_no_finite_row_is_an_error_before_the_model_sees_it():
    def routine(batch):
        x, y = regression(batch)
        return x, y * (np.nan if batch.step == 2 else 1)

    model, control = linear(), linear()
    with pytest.raises(ValueError, match="Rows 0 to 7 of step 2 all hold NaN or infinity"):
        model.fit(on_cpu(routine, 8, num_batches=5, drop_nonfinite=True), verbose=0)
    control.fit(on_cpu(regression, 8, num_batches=2), verbose=0)
    np.testing.assert_array_equal(model.get_weights()[0], control.get_weights()[0])


@pytest.mark.once
def test_nor_does_it_get_into_a_cache_or_a_replay_buffer():
    source = on_cpu(failing([0, 1, 2, 3]), num_batches=2, drop_nonfinite=True)
    with pytest.raises(ValueError, match="all hold NaN"):
        source.cache(verbose=False)
    replay = kgs.ReplaySource(source, capacity=4, reuse=1, verbose=False)
    for _ in range(2):
        with pytest.raises(ValueError, match="all hold NaN"):
            replay.at(0)


@pytest.mark.once
def test_check_passes_a_source_whose_failures_are_dropped():
    assert kgs.check(on_cpu(quarter_fails, 8, drop_nonfinite=True)).outputs[1].shape == (8, 1)


@pytest.mark.once
def test_refusals():
    with pytest.raises(ValueError, match=r"whole rows.*`y` has the shape \(3,\)"):
        on_cpu(lambda batch: (batch.zeros(4), batch.zeros(3)), drop_nonfinite=True).at(0)
    with pytest.raises(ValueError, match="cannot be combined with compiled=True"):
        on_cpu(regression, drop_nonfinite=True, compiled=True)
    with pytest.raises(TypeError, match="`drop_nonfinite`"):
        on_cpu(regression, drop_nonfinite="yes")
