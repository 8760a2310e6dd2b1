"""AutoContrast, Equalization, CLAHE, RandomColorDegeneration and RandomGaussianNoise."""

import keras
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from scipy import stats
from skimage import data

from keras_gpu_sources.layers.color.auto_contrast import AutoContrast
from keras_gpu_sources.layers.color.clahe import ContrastLimitedAdaptiveHistogramEqualization
from keras_gpu_sources.layers.color.equalization import Equalization
from keras_gpu_sources.layers.color.random_color_degeneration import RandomColorDegeneration
from keras_gpu_sources.layers.color.random_gaussian_noise import RandomGaussianNoise
from tests.layers.helpers import BACKEND, both_ways, compiled, noise, numpy

Clahe = ContrastLimitedAdaptiveHistogramEqualization
FIXED = [AutoContrast, Equalization, Clahe]


def photos():
    """Two dull ones with different histograms, `(2, 48, 64, 3)` in uint8."""
    both = [data.astronaut()[:384:8, ::8] // 2 + 20, data.chelsea()[:288:6, :384:6] // 3 + 90]
    return np.stack(both)


def by_channel(function, images):
    return np.stack([np.dstack([function(x[..., c].copy()) for c in range(3)]) for x in images])


def each_way(layer, images):
    """Eagerly and under XLA, both at inference."""
    return both_ways(lambda x: layer(x, training=False), images)


@pytest.mark.once
def test_auto_contrast_is_pillows():
    expected = np.stack([ImageOps.autocontrast(Image.fromarray(x)) for x in photos()])
    for result in each_way(AutoContrast(), photos()):
        np.testing.assert_allclose(result, expected + 0.5, atol=0.501)  # Pillow rounds down
    scaled = numpy(AutoContrast((-1, 1))(photos() / 127.5 - 1))
    np.testing.assert_allclose(scaled, result / 127.5 - 1, atol=1e-5)


@pytest.mark.once
def test_equalization_is_opencvs():
    cv2 = pytest.importorskip("cv2")
    expected = by_channel(cv2.equalizeHist, photos())
    for result in each_way(Equalization(), photos()):
        np.testing.assert_array_equal(result, expected)
    scaled = numpy(Equalization((0, 1))(photos() / 255))
    np.testing.assert_allclose(scaled, expected / 255, atol=1e-6)


@pytest.mark.parametrize(("bins", "top"), [(2, 1), (16, 255), (4096, 4095), (65536, 65535)])
def test_equalization_ranks_the_bins(bins, top):
    images = np.random.default_rng(0).integers(0, top + 1, (2, 10, 12, 3))

    def by_rank(plane):
        ranks = stats.rankdata(plane * (bins - 1) // top, "max").reshape(plane.shape)
        return (ranks - ranks.min()) / (plane.size - ranks.min()) * top

    result = numpy(Equalization((0, top), bins)(images.astype("float32")))
    np.testing.assert_allclose(result, by_channel(by_rank, images), atol=0.501 * top / 255)


@pytest.mark.once
@pytest.mark.parametrize("clip_limit", [0, 8])
def test_clahe_is_near_opencvs(clip_limit):
    """OpenCV rounds its tables, and gives out what it clips in whole counts."""
    cv2 = pytest.importorskip("cv2")
    images = data.astronaut()[None, :384] // 2 + 20
    expected = by_channel(cv2.createCLAHE(clip_limit, (4, 2)).apply, images)
    result = numpy(Clahe(clip_limit=clip_limit, tile_grid_size=(2, 4))(images))
    np.testing.assert_allclose(result, expected, atol=2.5 if clip_limit else 1)
    assert np.abs(result - images).mean() > 20


@pytest.mark.once
@pytest.mark.skipif(not hasattr(keras.layers, Clahe.__name__), reason="this Keras has none")
@pytest.mark.parametrize(("clip_limit", "grid"), [(16 / 3, (8, 8)), (0, (5, 3))], ids=str)
def test_clahe_is_that_of_keras(clip_limit, grid):
    """The limit is a whole count here, since on torch Keras rounds it down."""
    options = {"clip_limit": clip_limit, "tile_grid_size": grid}
    images = photos().astype("float32")
    images[:, :9] = 0  # Keras maps black to black
    expected = numpy(getattr(keras.layers, Clahe.__name__)(**options)(images))
    for result in each_way(Clahe(**options), images):
        np.testing.assert_allclose(result, expected, atol=2e-3)


@pytest.mark.once
@pytest.mark.parametrize("cls", [AutoContrast, Equalization])
def test_a_flat_channel_stays_as_it_is(cls):
    images = photos().astype("float32")
    images[0, ..., 1] = 77.3
    result = numpy(cls()(images))
    np.testing.assert_array_equal(result[0, ..., 1], images[0, ..., 1])
    assert result[0, ..., 0].min() == 0 and result[0, ..., 0].max() > 254.99


@pytest.mark.parametrize("cls", FIXED)
def test_nan_is_not_counted_and_reaches_no_other_value(cls):
    """An image with as many NaN again below it has the same histogram."""
    layer = cls(tile_grid_size=(1, 2)) if cls is Clahe else cls()
    images = photos().astype("float32")
    holed = np.concatenate([images, images], 1)
    holed[0, 48:] = np.nan
    holed[1, ..., 2] = np.nan
    expected = np.where(np.isnan(holed), np.nan, np.tile(numpy(layer(images)), (1, 2, 1, 1)))
    for result in each_way(layer, holed):
        np.testing.assert_allclose(result, expected, atol=2e-3)


def test_infinity_does_not_set_the_contrast():
    image = np.float32([-np.inf, 10, 20, 60, np.inf]).reshape(1, 5, 1)
    np.testing.assert_allclose(
        numpy(AutoContrast()(image)).ravel(), [-np.inf, 0, 51, 255, np.inf], 1e-6
    )


@pytest.mark.skipif(BACKEND != "tensorflow", reason="traces with unknown sizes")
@pytest.mark.parametrize("cls", FIXED)
def test_one_graph_serves_any_size(cls):
    import tensorflow as tf

    layer, spec = cls(), tf.TensorSpec((None, None, None, 3))
    graph = tf.function(lambda x: layer(x), input_signature=[spec], autograph=False)
    for images in (noise(2, 37, 16, 3), noise(1, 1, 2, 3)):
        np.testing.assert_allclose(graph(images), layer(images), atol=1e-3)


@pytest.mark.once
def test_sizes_are_limited():
    for cls, name, value in [
        (Equalization, "bins", 1),
        (Equalization, "bins", 65537),
        (Clahe, "tile_grid_size", (8, 129)),
        (Clahe, "tile_grid_size", (8, 2.5)),
        (RandomGaussianNoise, "sigma", 25),
    ]:
        with pytest.raises(ValueError, match=f"`{name}` must be"):
            cls(**{name: value})
    with pytest.raises(ValueError, match="smaller batch"):
        Equalization(bins=65536)(np.zeros((2**15, 1, 1, 1), "float32"))


@pytest.mark.once
def test_color_degeneration_is_pillows_color_enhancer():
    images = photos()
    expected = np.stack([ImageEnhance.Color(Image.fromarray(x)).enhance(0.3) for x in images])
    result = numpy(RandomColorDegeneration((0.7, 0.7))(images))
    # Pillow rounds the grey, and rounds the blend down.
    np.testing.assert_allclose(result, expected + 0.5, atol=0.87)


@pytest.mark.once
def test_noise_is_normal_with_a_strength_for_each_sample():
    layer = RandomGaussianNoise((0.1, 0.3), (-1, 1), mean=0.25, clip=False, seed=0)
    added = (compiled(layer)(np.ones((64, 32, 32, 3), "float32")) - 1) / 2
    sigmas = added.std(axis=(1, 2, 3), keepdims=True)
    assert stats.kstest(sigmas.ravel(), "uniform", (0.1, 0.2)).pvalue > 0.01
    unit = (added - 0.25) / sigmas
    assert stats.kstest(unit.ravel(), "norm").pvalue > 0.01
    for axis in range(4):
        assert abs((unit * np.roll(unit, 1, axis)).mean()) < 0.01


@pytest.mark.once
def test_noise_is_clipped_and_keeps_nan():
    images = noise()
    images[0, 0, 0, 0] = np.nan
    free, clipped = (numpy(RandomGaussianNoise(0.5, clip=c, seed=1)(images)) for c in (False, True))
    assert np.nanmin(free) < 0 and np.isnan(free).sum() == 1
    np.testing.assert_array_equal(clipped, np.clip(free, 0, 255))
