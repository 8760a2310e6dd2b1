"""The checks that run by themselves: cells left unwritten, and faults that only a device sees."""

import keras
import numpy as np
import pytest
from numba import cuda

import keras_gpu_sources as kgs
from tests.sources.helpers import BACKEND, host, identity, once, only_on

RATES = np.float32([[1], [1], [np.nan], [1]])  # by step


@cuda.jit
def each_cell(x):
    i = cuda.grid(1)
    if i < x.size:
        x[i // x.shape[1], i % x.shape[1]] = 1


@cuda.jit
def all_but_the_last_column(x):
    i = cuda.grid(1)
    if i < x.shape[0]:
        for j in range(x.shape[1] - 1):
            x[i, j] = 1


@cuda.jit
def grow(x, step):
    i = cuda.grid(1)
    if i < x.shape[0]:
        x[i, 0] = (2**32 if step == 2 else 0) + 5


def source_of(routine, **options):
    return kgs.DeviceSource(routine, **{"batch_size": 4, "num_batches": 4, **options})


def test_a_thread_for_each_cell_on_the_default_grid_is_refused():
    def routine(batch):
        x = batch.empty((batch.size, 500))
        batch.launch(each_cell, x)
        return x, x

    source = source_of(routine)
    for _ in range(2):
        with pytest.raises(ValueError, match=r"`x` has cells that were never written.*`grid`"):
            identity((500,)).fit(source, verbose=0)


@pytest.mark.parametrize("dtype", ["float32", "uint8", *map(once, ["int32", "int16", "float64"])])
def test_a_column_that_nothing_writes_is_refused(dtype):
    def routine(batch):
        y = batch.empty((batch.size, 3), dtype)
        batch.launch(all_but_the_last_column, y)
        return batch.zeros(batch.size), y

    with pytest.raises(ValueError, match=r"`y` has cells that were never written"):
        source_of(routine, batch_size=16).at(0)


@pytest.mark.once
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "bool", "float16", "int32"])
def test_no_written_values_are_taken_for_marks(dtype):
    noise = np.random.default_rng(0).integers(0, 2**31, (4, 50_000))
    special = np.nan if dtype == "float16" else -1

    for values in (noise % 2048, noise, 0x7A, special):

        def routine(batch, values=values):
            x = batch.empty((4, 50_000), dtype)
            with np.errstate(over="ignore"):
                x[...] = batch.xp.asarray(np.asarray(values).astype(dtype))
            return x

        assert source_of(routine).at(0).shape == (4, 50_000)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda b: b.binomial(b.size, 10, 1.5), r"`p` in \[0, 1\]. Received: n=10, p=1.5"),
        once(lambda b: b.poisson(b.size, 3e9), 'dtype="int64"'),
        once(lambda b: b.poisson(b.size, b.resident(RATES)[0] * 3e9), 'dtype="int64"'),
        once(lambda b: b.gamma(b.size, -b.uniform(b.size)), "The shape must be"),
        once(lambda b: b.integers(b.size, b.zeros(b.size, "int32"), 0), "`low` must be below"),
        once(lambda b: b.categorical(b.size, [1, -1]), "not negative"),
    ],
)
def test_a_draw_that_fails_is_refused(draw, message):
    with pytest.raises(ValueError, match=message):
        source_of(draw).at(0)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_parameter_that_goes_wrong_at_a_later_step_ends_fit(compiled):
    def routine(batch):
        counts = batch.poisson((batch.size, 1), batch.resident(RATES)[batch.step % 4])
        return batch.zeros((batch.size, 1)), counts

    model = identity(jit_compile=BACKEND != "torch")
    with pytest.raises(ValueError, match=r"`batch\.poisson` could not draw .*step.* 2"):
        model.fit(source_of(routine, compiled=compiled), verbose=0)


@only_on("jax")
@pytest.mark.parametrize("compiled", [False, True])
def test_an_int64_that_jax_would_wrap_is_refused(compiled):
    def routine(batch):
        y = batch.empty((batch.size, 1), "int64")
        batch.launch(grow, y, batch.step)
        return batch.zeros((batch.size, 1)), y

    source = source_of(routine, compiled=compiled)
    assert host(source.at(1))[1].tolist() == [[5]] * 4
    with pytest.raises(ValueError, match="JAX_ENABLE_X64"):
        identity(steps_per_execution=4).fit(source, verbose=0)


@only_on("jax")
def test_nor_do_arrays_and_samples_wrap():
    values = np.array([1, 2**32 + 5])
    arrays = kgs.ArraySource(values, batch_size=2, shuffle=False)
    for source in (arrays, kgs.SampleSource(lambda item, rng: item, values, batch_size=2)):
        with pytest.raises(ValueError, match="JAX_ENABLE_X64"):
            source.at(0)


def test_a_last_batch_with_no_finite_row_takes_one_of_the_batch_before():
    rows = np.float32([[1], [2], [3], [4], [np.nan]])
    source = kgs.ArraySource(rows, batch_size=2, shuffle=False, drop_nonfinite=True)
    assert host(list(source))[-1].tolist() == host(source.at(2)).tolist() == [[3]]


def test_a_batch_of_copies_of_a_few_rows_is_refused():
    rows = np.where(np.arange(1000) < 1, 1, np.nan).astype("float32")
    with pytest.raises(ValueError, match=r"999 of the 1000 rows .* at most 90%"):
        source_of(lambda batch: rows, batch_size=1000, drop_nonfinite=True).at(0)


@only_on("torch")
def test_a_tensor_whose_sign_torch_has_only_noted_arrives():
    def routine(batch):
        return keras.ops.convert_to_tensor(np.complex64([1 + 2j] * batch.size)).conj().imag

    assert host(source_of(routine).at(0)).tolist() == [-2] * 4
