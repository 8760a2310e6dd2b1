"""Replay, mixing, caches and `drop_nonfinite` on a GPU, where each source has its own stream."""

import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.gpu import routines
from tests.gpu.routines import source_of, wrong_steps

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    "make", [routines.mixed, routines.replayed, routines.cached, routines.with_failures]
)
def test_no_batch_is_read_early_or_overwritten(model, make):
    source = make(model.kernel_rounds)
    assert wrong_steps(model, source) == []
    assert source.device == "cuda:0"


def test_sampled_items_are_transformed_on_the_gpu(framework):
    def batch_on(device):
        source = kgs.SampleSource(
            lambda item, rng: np.full(3, item),
            range(8),
            batch_size=4,
            sampling=np.arange(8),
            transform=lambda batch, rows: batch.normal(rows.shape, rows, 0.1),
            seed=0,
            device=device,
        )
        return framework.to_numpy(source.at(3))

    np.testing.assert_array_equal(batch_on("cuda"), batch_on("cpu"))


def failing(batch):
    x = batch.normal((batch.size, 300))
    x[batch.step % 3 :: 3, 299] = np.inf
    return {"x": x, "half": x[:, 0].astype("float16"), "flag": x[:, 1] > 0}


@pytest.mark.parametrize("inner_device", ["auto", "cpu"])
def test_a_gpu_gives_the_batches_of_the_cpu(framework, inner_device):
    def batches(device, inner_device):
        inner = kgs.DeviceSource(
            failing, batch_size=10, seed=3, device=inner_device, drop_nonfinite=True
        )
        source = kgs.ReplaySource(inner, capacity=25, reuse=2, num_batches=6, device=device)
        return [framework.to_numpy([batch[name] for name in sorted(batch)]) for batch in source]

    np.testing.assert_equal(batches("cuda", inner_device), batches("cpu", "cpu"))


@pytest.mark.parametrize("bad_step", [1, 4])
def test_a_batch_with_no_finite_row_is_an_error_by_the_end_of_the_pass(model, bad_step):
    def routine(batch):
        return batch.zeros((batch.size, 2)) + np.float32(np.nan if batch.step == bad_step else 1)

    seen, source = [], source_of(routine, num_batches=5, drop_nonfinite=True)
    with pytest.raises(ValueError, match=f"step {bad_step} all hold NaN"):
        seen.extend(source)
    assert bad_step <= len(seen) < 5
    assert np.isfinite(model.to_numpy(seen)).all()

    replay = kgs.ReplaySource(source, capacity=5 * routines.ROWS, reuse=1, verbose=False)
    for _ in range(2):
        with pytest.raises(ValueError, match="all hold NaN"):
            replay.at(0)


def test_what_does_not_fit_or_would_go_through_the_host_is_refused(framework):
    source = source_of(routines.pooled(1))
    with pytest.raises(MemoryError, match=r"capacity=\d+ does not fit on cuda:0"):
        kgs.ReplaySource(source, capacity=2**36, reuse=2, verbose=False).at(0)
    with pytest.raises(TypeError, match="given an array on a GPU"):
        kgs.MixedSource([source], device="cpu").at(0)
