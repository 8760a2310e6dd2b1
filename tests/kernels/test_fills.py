import numpy as np
import pytest
from numba import cuda
from numba.cuda.random import xoroshiro128p_dtype, xoroshiro128p_normal_float32
from scipy import stats

import keras_gpu_sources as kgs
from keras_gpu_sources.kernels.launch import launch
from keras_gpu_sources.kernels.random import fills
from keras_gpu_sources.kernels.random.keys import make_key
from tests.kernels import reference

pytestmark = pytest.mark.once

KEY = make_key(1, 2, 3, offset=10)


@pytest.mark.parametrize("shape", [(5,), (3, 2), (2, 3), (2, 2, 2), (2, 7, 3), (300, 1), (3, 0)])
@pytest.mark.parametrize("name", ["uniform", "normal"])
def test_a_cell_depends_on_its_row_and_place_only(name, shape):
    out = np.full(shape, np.nan, np.float32)
    getattr(fills, f"fill_{name}")(out, KEY, launch)
    sample4 = getattr(kgs.random, f"{name}4")
    expected = [
        [sample4(KEY, row, place // 4)[place % 4] for place in range(out[0].size)]
        for row in range(len(out))
    ]
    np.testing.assert_array_equal(out, np.reshape(expected, shape))


def test_a_strided_array_is_refused():
    with pytest.raises(ValueError, match="C-contiguous float32"):
        fills.fill_normal(np.empty((4, 3, 2), np.float32).T, KEY, launch)


def test_states_are_fixed_by_the_global_row():
    states = np.empty(4 * 3, fills.RNG_STATE_DTYPE)
    fills.fill_rng_states(states, KEY, 3, launch)
    whole = make_key(1, 2, 3, offset=0)
    expected = [reference.words("rng_state", whole, 10 + i // 3, i % 3) for i in range(12)]
    np.testing.assert_array_equal(states.view("<u4").reshape(-1, 4), expected)


@pytest.mark.colab
def test_states_drive_numbas_generator():
    @cuda.jit
    def draw(out, states):
        i = cuda.grid(1)
        if i < len(out):
            for j in range(out.shape[1]):
                out[i, j] = xoroshiro128p_normal_float32(states, i)

    assert xoroshiro128p_dtype == fills.RNG_STATE_DTYPE
    states, out = np.empty(20_000, fills.RNG_STATE_DTYPE), np.empty((20_000, 2), np.float32)
    fills.fill_rng_states(states, KEY, 1, launch)
    launch(draw, (out, states), rows=len(out))
    assert stats.kstest(out.ravel(), "norm").pvalue > 1e-3
    assert stats.pearsonr(out[:, 0], out[:, 1]).pvalue > 1e-3
    assert stats.pearsonr(out[::2, 0], out[1::2, 0]).pvalue > 1e-3
