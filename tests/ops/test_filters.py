import keras
import numpy as np
import pytest
from scipy import ndimage

import keras_gpu_sources as kgs
from keras_gpu_sources.ops.native import native
from tests.layers.helpers import BACKEND, SCIPY_MODES, both_ways, dtype, noise, numpy, slow_but

BOUND = 1e-3  # on a scale of 0 to 255


def scipy_blur(images, sigma, mode="reflect", **options):
    return ndimage.gaussian_filter(
        images.astype(float), sigma, mode=SCIPY_MODES[mode], axes=(-3, -2), **options
    )


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=BOUND)


@pytest.mark.once
def test_a_star_import_gives_the_public_names():
    names = {}
    exec("from keras_gpu_sources.ops import *", names)
    assert names.keys() - {"__builtins__"} == {
        "filter2d",
        "gaussian_blur",
        "launch",
        "Out",
        "InOut",
    }
    x = noise()
    assert_close(numpy(names["gaussian_blur"](x, 0.7)), scipy_blur(x, 0.7))
    assert_close(numpy(names["filter2d"](x, [[0, 0, 2]], "wrap")), 2 * np.roll(x, -1, axis=2))


@pytest.mark.parametrize("mode", slow_but(SCIPY_MODES, "reflect", "constant"))
def test_blur_and_filter_equal_scipy_even_where_the_kernel_is_larger_than_the_image(mode):
    batches = [noise(2, 19, 23, 3), noise(2, 2, 3, 1), noise(1, 1, 1, 2)]
    kernel = np.random.default_rng(0).normal(size=(4, 7)) / 10

    def run(*batches):
        return [
            (
                kgs.ops.gaussian_blur(x, (1.2, 2.0), None, mode, fill_value=9),
                kgs.ops.filter2d(x, kernel, mode, fill_value=9),
            )
            for x in batches
        ]

    for results in both_ways(run, *batches):
        for x, (blurred, filtered) in zip(batches, results, strict=True):
            assert_close(blurred, scipy_blur(x, (1.2, 2.0), mode, cval=9))
            expected = ndimage.correlate(
                x.astype(float), kernel[None, :, :, None], mode=SCIPY_MODES[mode], cval=9
            )
            assert_close(filtered, expected)


@pytest.mark.skipif(BACKEND == "torch", reason="torch has one way")
@pytest.mark.parametrize("mode", slow_but(SCIPY_MODES, "reflect", "constant"))
def test_the_blur_that_a_gpu_would_compile_equals_scipy_too(mode, monkeypatch):
    monkeypatch.setattr(native, "by_device", lambda on_cpu, elsewhere, x: elsewhere(x))
    x = noise(2, 3, 17, 3)  # a shape of its own, so that no compiled function is reused
    result = both_ways(lambda x: kgs.ops.gaussian_blur(x, 1.1, None, mode, fill_value=9), x)[-1]
    assert_close(result, scipy_blur(x, 1.1, mode, cval=9))


def test_a_large_kernel_and_a_tensor_kernel_equal_scipy():
    x, kernel = noise(2, 19, 23, 3), np.random.default_rng(0).random((11, 10), "float32") / 55
    for result in both_ways(kgs.ops.filter2d, x, kernel):
        assert_close(result, ndimage.correlate(x.astype(float), kernel[None, :, :, None]))


@pytest.mark.parametrize("sigma", [[0.0, 0.4, 2.5], [[0.0, 1.0], [2.0, 0.3], [1.1, 1.1]]])
def test_each_sample_may_have_its_own_sigma(sigma):
    x, sigma = noise(3, 19, 23, 3), np.float32(sigma)
    expected = [scipy_blur(image, s.tolist()) for image, s in zip(x, sigma, strict=True)]
    assert_close(numpy(kgs.ops.gaussian_blur(x, keras.ops.convert_to_tensor(sigma))), expected)

    expected = [
        scipy_blur(image, s.tolist(), radius=(2, 4)) for image, s in zip(x, sigma, strict=True)
    ]
    for result in both_ways(lambda x, s: kgs.ops.gaussian_blur(x, s, (5, 9)), x, sigma):
        assert_close(result, expected)


@pytest.mark.parametrize("kernel_size", [None, 7])
def test_sigma_zero_is_exactly_the_identity(kernel_size):
    x = noise() / 7 - 18
    for result in both_ways(lambda x: kgs.ops.gaussian_blur(x, 0, kernel_size), x):
        np.testing.assert_array_equal(result, x)


def test_one_image_channels_first_and_dtypes():
    image = noise(19, 23, 3)
    result = kgs.ops.gaussian_blur(
        image.transpose(2, 0, 1).astype("uint8"), 1.0, data_format="channels_first"
    )
    assert dtype(result) == "float32"
    assert_close(numpy(result).transpose(1, 2, 0), scipy_blur(image, 1.0))
    result = kgs.ops.gaussian_blur(image.astype("float16"), 1.0)
    assert dtype(result) == "float16"
    np.testing.assert_allclose(numpy(result), scipy_blur(image, 1.0), rtol=2**-10)


@pytest.mark.skipif(BACKEND == "torch", reason="torch does not trace")
def test_a_traced_sigma_asks_for_a_kernel_size():
    with pytest.raises(ValueError, match="needs a `kernel_size`"):
        both_ways(kgs.ops.gaussian_blur, noise(2, 4, 4, 1), np.float32([1, 2]))


@pytest.mark.once
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sigma": -1}, "`sigma`"),
        ({"sigma": float("nan")}, "`sigma`"),
        ({"sigma": (1, 2, 3)}, "`sigma`"),
        ({"sigma": np.array([1.0, 2.0])}, "pair as a tuple"),
        ({"sigma": np.array([1.0, -2.0, 1.0])}, "`sigma`"),
        ({"kernel_size": 4}, "`kernel_size`"),
        ({"fill_mode": "symmetric"}, "`fill_mode`"),
        ({"images": np.zeros((4, 4))}, "channel axis"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        kgs.ops.gaussian_blur(**{"images": np.zeros((3, 4, 4, 1)), "sigma": 1.0, **arguments})


@pytest.mark.once
def test_a_symbolic_tensor_is_sent_to_the_layer():
    with pytest.raises(TypeError, match=r"kgs\.layers\.Filter2D"):
        kgs.ops.filter2d(keras.Input((4, 4, 1)), [[1]])
