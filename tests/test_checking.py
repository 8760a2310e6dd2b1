"""`kgs.check` finds each kind of fault, and passes what is sound."""

import itertools

import numpy as np
import pytest
from numba import cuda

import keras_gpu_sources as kgs
from keras_gpu_sources.kernels.gpu import offline
from tests.sources.helpers import on_cpu, recorder

pytestmark = pytest.mark.once


@cuda.jit
def fill(x, key, rows):
    i = cuda.grid(1)
    if i < rows:
        for j in range(x.shape[1]):
            x[i, j] = 2 + kgs.random.uniform(key, i, j)


@cuda.jit
def allocates(x):
    i = cuda.grid(1)
    if i < x.shape[0]:
        x[i, 0] += np.zeros(3).sum()


@cuda.jit
def cpu_only(x):
    i = cuda.grid(1)
    if i < x.shape[0]:
        x[i, 0] += np.spacing(x[i, 0])


UNGUARDED = kgs.CudaKernel(
    'extern "C" __global__ void unguarded(float* x) '
    "{ x[blockIdx.x * blockDim.x + threadIdx.x] = 1.0f; }",
    "unguarded",
)


def filled(batch, extra_rows=0):
    x = batch.empty((batch.size, 3))
    batch.launch(fill, x, batch.new_key(), batch.size + extra_rows, block=32)
    return x


def test_the_report_of_a_sound_source():
    def routine(batch):
        return {"image": filled(batch)}, batch.zeros(batch.size, "uint8")

    source = on_cpu(routine, 500, num_batches=2)
    report = kgs.check(source)
    image, labels = report.outputs
    assert image[:3] == ("x['image']", (500, 3), "float32")
    assert 2 <= image.minimum < 2.01 and 2.99 < image.maximum <= 3
    assert labels == ("y", (500,), "uint8", 0, 0)
    assert report.seconds_per_batch > 0
    for text in ("ms on cpu", "x['image']  (500, 3)  float32  2", "`y` is the same at every step"):
        assert text in str(report)
    assert ("Skipped compiling" in str(report)) != offline.available()
    assert source.epoch == 0


@pytest.mark.parametrize("replay", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8", "bool"])
def test_cells_that_were_never_written(dtype, replay):
    def routine(batch):
        y = batch.empty((batch.size, 2), dtype)
        y[:3] = 1
        return filled(batch), y

    with pytest.raises(kgs.CheckError, match=r"1 fault.*\n.*`y`.*never written: 2 of 8.*\(3, 0\)"):
        kgs.check(on_cpu(routine), replay=replay)


@pytest.mark.parametrize("replay", [True, False])
def test_random_bytes_are_not_taken_for_unwritten(replay):
    def routine(batch):
        return np.random.default_rng(batch.seed).integers(0, 256, (batch.size, 2**18), "uint8")

    assert kgs.check(on_cpu(routine, seed=0), replay=replay).outputs[0][3:] == (0, 255)


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_values_that_are_not_finite(value, word):
    def routine(batch):
        x = filled(batch)
        x[2, 1] = value if batch.step == 1 else 0
        return x

    with pytest.raises(kgs.CheckError, match=rf"`x` holds {word}: 1 of 12 at step 1.*\(2, 1\)"):
        kgs.check(on_cpu(routine))


def test_a_routine_with_state_passes_only_without_replay():
    counter = itertools.count()
    source = on_cpu(lambda batch: (filled(batch), np.full(4, next(counter), "float32")))
    with pytest.raises(kgs.CheckError, match=r"`y` differs when its step is made again"):
        kgs.check(source)
    assert "replay=False" in str(kgs.check(source, replay=False))


def test_reading_scratch_that_was_never_written():
    with pytest.raises(kgs.CheckError, match=r"`x` differs.*memory that it has not written"):
        kgs.check(on_cpu(lambda batch: filled(batch) + batch.empty((4, 3)) / 1e30))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x, step: (x, x[:1]),
        lambda x, step: (x, x, x[:3, 0]),
        lambda x, step: (x[:0], x[:0]),
        lambda x, step: (x[: 8 * (step != 1)],) * 2,
        lambda x, step: (x[: 8 * (step != 9)],) * 2,
        lambda x, step: (x,) * 4,
        lambda x, step: (None, x),
    ],
    ids=["one y", "weights", "no rows", "at one step", "at the last", "four parts", "no x"],
)
def test_what_fit_refuses(spoil):
    source = on_cpu(lambda batch: spoil(batch.uniform((8, 1)), batch.step), 8, num_batches=10)
    with pytest.raises(kgs.CheckError, match="`fit` would refuse") as found:
        kgs.check(source)
    with pytest.raises(ValueError) as refused:
        recorder().fit(source, verbose=0)
    assert str(refused.value) in str(found.value)


@pytest.mark.parametrize("replay", [True, False])
def test_a_transform_that_fails_on_the_short_last_batch(replay):
    data, labels = np.arange(50, dtype="float32"), np.arange(4, dtype="float32")
    source = kgs.ArraySource(data, batch_size=4, shuffle=False, transform=lambda b, x: (x, labels))
    with pytest.raises(kgs.CheckError, match="`fit` would refuse step 12"):
        kgs.check(source, replay=replay)


def half_written(batch):
    x = batch.empty((batch.size, 3))
    x[:2] = batch.uniform((batch.size, 3))[:2]
    return x


def bytes_unwritten_here_and_there(batch):
    x = batch.empty((12, 3), "uint8")
    x[np.arange(12) != batch.step] = batch.step
    return x


@pytest.mark.parametrize("replay", [True, False])
@pytest.mark.parametrize(
    "routine",
    [
        half_written,
        lambda batch: np.tanh(half_written(batch)) * batch.empty(1) / 1e30,
        bytes_unwritten_here_and_there,
    ],
    ids=["an output", "scratch", "narrow cells"],
)
def test_no_advice_and_no_option_hides_unwritten_memory(routine, replay):
    with pytest.raises(kgs.CheckError, match=r"(never|not) written") as caught:
        kgs.check(on_cpu(routine), replay=replay)
    assert "zeros" not in str(caught.value)
    assert "replay=False" not in str(caught.value)


def test_a_global_generator_is_not_taken_for_state():
    source = on_cpu(lambda batch: np.random.random((4, 2)).astype("float32"))
    with pytest.raises(kgs.CheckError, match=r"draws from `np\.random`") as caught:
        kgs.check(source)
    assert "replay=False" not in str(caught.value)
    assert "unseeded generator would go unseen" in str(kgs.check(source, replay=False))


def test_rows_that_stay_zero_are_pointed_out():
    def routine(batch):
        x = batch.zeros((batch.size, 3))
        batch.launch(fill, x, batch.new_key(), 32, block=32)
        return x

    assert "`x` is zero from row 32 on" in str(kgs.check(on_cpu(routine, 100)))
    assert "is zero from" not in str(kgs.check(on_cpu(routine, 32)))


def test_steps_that_are_all_the_same():
    source = on_cpu(lambda batch: np.random.default_rng(0).random((4, 2), "float32"))
    with pytest.raises(kgs.CheckError, match="All steps are the same, in `x`"):
        kgs.check(source)


def test_an_index_out_of_bounds_in_a_numba_kernel():
    with pytest.raises(kgs.CheckError, match=r"out of bounds.*`fill`"):
        kgs.check(on_cpu(lambda batch: filled(batch, extra_rows=1)))


def test_a_write_out_of_bounds_in_cuda_c():
    def routine(batch):
        x = batch.empty(batch.size)
        batch.launch(UNGUARDED, x, grid=1, block=32)
        return x

    with pytest.raises(kgs.CheckError, match=r"`unguarded` wrote.*past the end.*shape \(4,\)"):
        kgs.check(on_cpu(routine))


def test_a_kernel_that_compiles_nowhere():
    with pytest.raises(kgs.CheckError, match="`allocates` does not run on cpu"):
        kgs.check(on_cpu(lambda batch: batch.launch(allocates, filled(batch))))


def test_the_other_sources_can_be_checked():
    data = np.arange(8, dtype="float32")
    assert kgs.check(kgs.ArraySource(data, batch_size=8, shuffle=False)).outputs[0][3:] == (0, 7)
    with pytest.raises(kgs.CheckError, match="`x` holds NaN"):
        kgs.check(kgs.SampleSource(lambda item, rng: item, [1.0, np.nan], batch_size=1))
    with pytest.raises(TypeError, match="must be a DeviceSource"):
        kgs.check(data)


@pytest.mark.cuda_extra
@pytest.mark.skipif(not offline.available(), reason="needs the cu12 or cu13 extra")
def test_a_kernel_that_would_not_compile_for_a_gpu():
    def routine(batch):
        x = filled(batch)
        batch.launch(cpu_only, x)
        return x

    assert "`fill` compiles for a GPU" in str(kgs.check(on_cpu(filled)))
    with pytest.raises(kgs.CheckError, match="`cpu_only` would not compile for a GPU"):
        kgs.check(on_cpu(routine))
