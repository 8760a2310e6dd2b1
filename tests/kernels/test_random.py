import hashlib
import itertools

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import cuda, types
from numba.core import cgutils
from numba.extending import intrinsic
from scipy import special, stats

import keras_gpu_sources as kgs
from keras_gpu_sources.kernels.launch import launch
from keras_gpu_sources.kernels.random import philox
from keras_gpu_sources.kernels.random.keys import make_key, make_seed
from tests.kernels import reference
from tests.kernels.random_kernels import all_functions, draw_all

pytestmark = pytest.mark.once

KEY = make_key(seed=7, step=3, index=0, offset=0)


@intrinsic
def _raw_philox(typing_context, counter, key):
    def codegen(context, builder, signature, args):
        words = philox._philox(builder, *(cgutils.unpack_tuple(builder, arg) for arg in args))
        return cgutils.pack_array(builder, words)

    return counter(counter, key), codegen


@intrinsic
def _transforms(typing_context, word):
    def codegen(context, builder, signature, args):
        transforms = philox.Transforms(builder, args[0].type)
        pair = [transforms.uniform(args[0]), transforms.normal(args[0])]
        return cgutils.pack_array(builder, pair)

    return types.UniTuple(types.float32, 2)(types.uint32), codegen


raw_philox = numba.njit(lambda counter, key: _raw_philox(counter, key))


@numba.njit
def transform(words, uniforms, normals):
    for i in range(len(words)):
        uniforms[i], normals[i] = _transforms(words[i])


@pytest.fixture(scope="module")
def sample():
    return draw_all(all_functions, KEY, rows=400, draws=250)


@pytest.mark.parametrize(("counter", "key", "result"), reference.KNOWN_ANSWERS)
def test_philox_gives_the_published_vectors(counter, key, result):
    assert raw_philox(tuple(map(np.uint32, counter)), tuple(map(np.uint32, key))) == result
    assert reference.philox(counter, key) == result


@given(
    seed=st.integers(0, 2**64 - 1),
    offset=st.integers(0, 2**43),
    row=st.integers(0, 2**43 - 1),
    draw=st.integers(0, 2**48 - 1),
    lane=st.integers(0, 2**32 - 1),
)
def test_each_function_follows_the_documented_layout(seed, offset, row, draw, lane):
    at = make_key(seed, 1, 2, offset), row, draw, lane

    def uniforms(name):
        return [(word + 0.5) / 2**32 for word in reference.words(name, *at)]

    def normals(name):
        return [
            special.ndtri((word % 2**31 + 0.5) / 2**32) * (1 if word >> 31 else -1)
            for word in reference.words(name, *at)
        ]

    assert kgs.random.bits4(*at) == reference.words("bits4", *at)
    assert kgs.random.uniform(*at) == pytest.approx(uniforms("uniform")[0], rel=2e-7)
    assert kgs.random.uniform4(*at) == pytest.approx(uniforms("uniform4"), rel=2e-7)
    assert kgs.random.normal(*at) == pytest.approx(normals("normal")[0], rel=5e-7)
    assert kgs.random.normal4(*at) == pytest.approx(normals("normal4"), rel=5e-7)


def test_the_transforms_are_accurate_from_the_centre_to_the_last_tail():
    near_zero = np.unique(np.geomspace(1, 2**31, 200_000).astype(np.int64)) - 1
    low_bits = np.concatenate([near_zero, 2**31 - 1 - near_zero, np.arange(0, 2**31, 9973)])
    words = np.concatenate([low_bits, low_bits + 2**31]).astype(np.uint32)
    uniforms, normals = np.empty((2, len(words)), np.float32)
    transform(words, uniforms, normals)

    magnitudes = -special.ndtri((low_bits + 0.5) / 2**32)
    np.testing.assert_allclose(normals, np.concatenate([magnitudes, -magnitudes]), rtol=5e-7)
    np.testing.assert_allclose(uniforms, (words + 0.5) / 2**32, rtol=2e-7)
    assert uniforms.min() == 2.0**-33
    assert uniforms.max() == 1 - 2.0**-24


@pytest.mark.colab
def test_the_bits_are_frozen(sample):
    """The tests above say that these values are right. This one says that they never change."""
    digests = {name: hashlib.sha256(x.tobytes()).hexdigest()[:16] for name, x in sample.items()}
    assert digests == {
        "uniform": "3065c86e1c624f3e",
        "normal": "8ba66b82d6c4127b",
        "uniform4": "ce69952f80ecd30f",
        "normal4": "9eefaa94075898ff",
        "bits4": "f17b15ace2ff861e",
    }
    assert make_seed(7, 3, 0) == 1283914821794386956


def test_keys_follow_the_documented_hash():
    message = b"".join(number.to_bytes(8, "little") for number in (2**64 - 1, 5, 2))
    digest = hashlib.blake2b(message, digest_size=8, person=b"kgs.key").digest()
    assert make_key(2**64 - 1, 5, 2, 9) == (int.from_bytes(digest, "little"), 9)


def test_neighbouring_keys_and_seeds_all_differ():
    triples = list(itertools.product(range(12), repeat=3))
    bits = {int(make_key(*triple, 0).bits) for triple in triples}
    seeds = {make_seed(*triple) for triple in triples}
    assert len(seeds | {value >> 1 for value in bits}) == 2 * len(triples)
    assert all(type(seed) is int and 0 <= seed < 2**63 for seed in seeds)


@pytest.mark.parametrize("numbers", [(-1, 0, 0, 0), (0, 2**64, 0, 0), (0, 0, 0, -1)])
def test_a_key_refuses_numbers_out_of_range(numbers):
    with pytest.raises(ValueError, match="must be"):
        make_key(*numbers)


@pytest.mark.parametrize(
    ("name", "law"),
    [
        ("uniform", stats.uniform),
        ("uniform4", stats.uniform),
        ("normal", stats.norm),
        ("normal4", stats.norm),
        ("bits4", stats.uniform(0, 2**32)),
    ],
)
def test_distribution(sample, name, law):
    assert stats.kstest(sample[name].ravel().astype(float), law.cdf).pvalue > 1e-3


def independence(a, b):
    """The p-value of a chi-squared test on ranks, which sees more than correlation does."""
    cells = [stats.rankdata(x.ravel(), "ordinal") * 8 // (x.size + 1) for x in (a, b)]
    return stats.chi2_contingency(np.histogram2d(*cells, bins=8)[0]).pvalue


def test_functions_are_independent_with_equal_arguments(sample):
    columns = [x[..., k] for x in sample.values() for k in range(min(x.shape[-1], 2))]
    assert independence(columns[0], np.abs(columns[0] - 0.5)) < 1e-9
    assert min(itertools.starmap(independence, itertools.combinations(columns, 2))) > 1e-4


def test_neighbouring_rows_draws_lanes_and_keys_are_independent(sample):
    x = sample["normal"]
    pairs = [(x[::2], x[1::2]), (x[:, ::2], x[:, 1::2]), (x[:125, 125:250], x[125:250, :125].T)]
    for key, lane in [
        (KEY, 1),
        (make_key(8, 3, 0, 0), 0),
        (make_key(7, 4, 0, 0), 0),
        (make_key(7, 3, 1, 0), 0),
    ]:
        pairs.append((x, draw_all(all_functions, key, 400, 250, lane)["normal"]))
    assert min(itertools.starmap(independence, pairs)) > 1e-4


def test_a_shard_gets_its_rows_of_the_whole_for_any_launch_shape(sample):
    shard = draw_all(all_functions, make_key(7, 3, 0, offset=390), 10, 250, grid=2, block=3)
    for name, values in shard.items():
        np.testing.assert_array_equal(values, sample[name][390:])


@pytest.mark.colab
def test_fastmath_and_plain_python_get_the_same_bits(sample):
    @numba.njit(fastmath=True)
    def fill(out, key):
        for draw in range(len(out)):
            out[draw] = kgs.random.normal(key, 5, draw)

    out = np.empty(250, np.float32)
    fill(out, KEY)
    np.testing.assert_array_equal(out, sample["normal"][5, :, 0])
    assert kgs.random.normal(KEY, row=5, draw=9) == out[9]


@pytest.mark.colab
@pytest.mark.parametrize(
    ("key", "draw", "message"), [(7, 0, "batch.new_key"), (KEY, 0.5, "must be integers")]
)
def test_wrong_arguments_are_named(key, draw, message):
    @cuda.jit
    def noise(out, key, draw):
        out[0] = kgs.random.uniform(key, 0, draw)

    with pytest.raises(TypeError, match=rf"(?s)`noise`.*{message}"):
        launch(noise, (np.empty(1), key, draw), rows=1)
