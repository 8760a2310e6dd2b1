"""What each geometric layer draws, and how a Pipeline merges them."""

import keras
import numpy as np
import pytest
from scipy import ndimage, stats

import keras_gpu_sources as kgs
from keras_gpu_sources.ops import warping
from tests.layers.helpers import (
    ALWAYS,
    HEIGHT,
    SCIPY_MODES,
    WIDTH,
    compiled,
    copies,
    distinct,
    make,
    noise,
    numpy,
    once_but,
    scipy_warp,
    with_targets,
)

layers = kgs.layers


def sources(layer, batch, height, width):
    """The `(x, y)` from which each output pixel was read, found by warping a coordinate ramp."""
    y, x = np.indices((height, width)) + 0.5
    return numpy(layer(np.tile(np.stack([x, y], -1).astype("float32"), (batch, 1, 1, 1))))


@pytest.mark.once
def test_a_flip_has_four_equally_likely_outcomes_and_changes_no_value():
    corner = numpy(
        layers.RandomFlip(seed=0)(np.tile(np.arange(4.0).reshape(2, 2, 1), (256, 1, 1, 1)))
    )
    assert stats.chisquare(np.bincount(corner[:, 0, 0, 0].astype(int), minlength=4)).pvalue > 1e-3
    x = copies() / 7
    flips = [x[0], x[0, ::-1], x[0, :, ::-1], x[0, ::-1, ::-1]]
    assert all(any(np.array_equal(r, f) for f in flips) for r in numpy(layers.RandomFlip()(x)))


@pytest.mark.parametrize("trim", [0, 1])  # this crop moves no pixel, but it moves the flip's middle
def test_a_compiled_flip_reverses_what_the_crop_before_it_left(trim):
    x, size = copies() / 7, (HEIGHT - trim, WIDTH - trim)
    x[:, 2, 3] = np.nan
    pipeline = layers.Pipeline([layers.CenterCrop(*size), layers.RandomFlip(p=0.9, seed=0)])
    result = compiled(pipeline)({"images": x, "segmentation_masks": x[..., 0] > 18})
    kept = x[0, : size[0], : size[1]]
    flips = [kept, kept[::-1], kept[:, ::-1], kept[::-1, ::-1]]
    found = [[np.array_equal(r, f, equal_nan=True) for f in flips] for r in result["images"]]
    assert np.any(found, axis=1).all() and np.any(found, axis=0).all()
    np.testing.assert_array_equal(result["segmentation_masks"], result["images"][..., 0] > 18)


@pytest.mark.once
def test_a_crop_takes_every_window_in_training_and_the_centre_at_inference():
    image = np.arange(16.0).reshape(4, 4, 1)
    layer = layers.RandomCrop(2, 2, seed=0)
    assert numpy(layer(image, training=False))[..., 0].tolist() == [[5, 6], [9, 10]]
    windows = numpy(layer(np.tile(image, (256, 1, 1, 1))))[..., 0]
    assert set(windows[:, 0, 0]) == {0, 1, 2, 4, 5, 6, 8, 9, 10}
    np.testing.assert_array_equal(windows - windows[:, :1, :1], [[[0, 1], [4, 5]]] * 256)


@pytest.mark.once
@pytest.mark.parametrize("name", ["RandomCrop", "RandomResizedCrop"])
def test_at_inference_a_small_image_gives_its_largest_centred_window(name):
    x = noise()
    expected = scipy_warp(x[0], [[0.5, 0, 1], [0, 0.5, 0], [0, 0, 1]], "nearest", size=(20, 20))
    np.testing.assert_allclose(
        numpy(getattr(layers, name)(20, 20)(x, training=False))[0], expected, atol=0.02
    )


@pytest.mark.once
@pytest.mark.parametrize(("height", "width", "largest"), [(60, 60, 0.5), (20, 90, 40 * 20 / 1800)])
def test_a_resized_crop_fits_the_image_and_fills_its_ranges(height, width, largest):
    at = sources(layers.RandomResizedCrop(4, 4, (0.2, 0.5), (0.5, 2), seed=0), 400, height, width)
    extent = (at[:, 2, 2] - at[:, 1, 1]) * 4
    start = at[:, 1, 1] - 1.5 / 4 * extent
    assert (start > -1e-3).all() and (start + extent < np.array([width, height]) + 1e-3).all()
    area, ratio = extent.prod(axis=1) / (height * width), extent[:, 0] / extent[:, 1]
    assert stats.kstest(area, "uniform", (0.2, largest - 0.2)).pvalue > 1e-3
    assert ratio.min() > 0.499 and 1.9 < ratio.max() < 2.001
    if height == width:
        assert stats.kstest(np.log2(ratio), "uniform", (-1, 2)).pvalue > 1e-3


@pytest.mark.once
def test_a_perspective_moves_all_four_corners_and_keeps_lines_straight():
    points = np.float32([[0, 0], [12, 0], [12, 10], [0, 10], [6, 5]])
    data = {"images": noise(), "keypoints": np.tile(points, (16, 1, 1))}
    moved = numpy(layers.RandomPerspective(ALWAYS, 0.5, seed=0)(data))["keypoints"]
    assert (np.abs(moved - points).max(axis=0)[:4] > 0.5).all()
    for i in (0, 1):  # the centre stays on both diagonals
        a, b = moved[:, i] - moved[:, 4], moved[:, i + 2] - moved[:, 4]
        np.testing.assert_allclose(a[:, 0] * b[:, 1], a[:, 1] * b[:, 0], atol=1e-3)


@pytest.mark.once
def test_the_elastic_field_is_as_strong_and_as_smooth_as_the_blurred_noise_of_keras():
    size = 80
    at = sources(layers.RandomElasticTransform(ALWAYS, ALWAYS, seed=0), 64, size, size)
    inner = np.s_[:, 10:-10, 10:-10]
    ours = (at - sources(lambda x: keras.ops.convert_to_tensor(x), 1, size, size))[inner]
    alpha, sigma = 0.1 * size, 0.05 * size
    white = np.random.default_rng(0).normal(size=at.shape)
    theirs = alpha * ndimage.gaussian_filter(sigma * white, sigma, axes=(1, 2))[inner]
    for measure in (
        lambda d: d,
        lambda d: np.diff(d, axis=1),
        lambda d: d[:, :, 8:] - d[:, :, :-8],
    ):
        assert measure(ours).std() == pytest.approx(measure(theirs).std(), rel=0.06)


@pytest.mark.once
def test_layers_of_different_kinds_are_independent_even_with_one_seed():
    x = np.full((400, 1, 1, 1), 100.0)
    brightness = numpy(layers.RandomBrightness(0.2, seed=3)(x)).ravel()
    solarized = numpy(layers.Solarization(0.2, ALWAYS, seed=3)(x)).ravel()
    assert abs(np.corrcoef(brightness, solarized)[0, 1]) < 0.2


@pytest.fixture
def resamples(monkeypatch):
    calls, warp = [], warping.warp_images
    monkeypatch.setattr(warping, "warp_images", lambda *a, **k: calls.append(k) or warp(*a, **k))
    return calls


CONSTANT = {"fill_mode": "constant"}


@pytest.mark.once
@pytest.mark.parametrize(
    ("members", "count"),
    [
        (["RandomFlip", "RandomRotation", "RandomZoom", "RandomTranslation", "RandomShear"], 1),
        ([("RandomZoom", CONSTANT), "RandomFlip", "RandomPerspective", "RandomResizedCrop"], 1),
        (["RandomRotation", "RandomCrop", "RandomFlip"], 1),
        (["RandomCrop", "RandomRotation"], 2),
        (["RandomRotation", "RandomPerspective"], 2),
        (["RandomRotation", ("RandomZoom", {"interpolation": "nearest"})], 2),
        ([("RandomZoom", CONSTANT), ("RandomShear", {**CONSTANT, "fill_value": 9})], 2),
        (["RandomRotation", "RandomBrightness", "RandomZoom"], 2),
    ],
)
def test_a_pipeline_resamples_once_for_each_run_that_agrees(members, count, resamples):
    built = [make(m) if isinstance(m, str) else make(m[0], **m[1]) for m in members]
    layers.Pipeline(built)(noise())
    assert len(resamples) == count


@pytest.mark.once
def test_a_merged_run_is_one_scipy_warp_by_the_product_of_its_matrices():
    x = noise()
    members = [
        layers.RandomRotation((0.25, 0.25)),
        layers.RandomZoom((0.5, 0.5)),
        layers.RandomTranslation((0, 0), (0.1, 0.1)),
    ]
    centre = np.array([[1, 0, WIDTH / 2], [0, 1, HEIGHT / 2], [0, 0, 1]])
    turn_and_zoom = centre @ [[0, -1.5, 0], [1.5, 0, 0], [0, 0, 1]] @ np.linalg.inv(centre)
    expected = scipy_warp(x[0], turn_and_zoom @ [[1, 0, -1.2], [0, 1, 0], [0, 0, 1]])
    np.testing.assert_allclose(numpy(layers.Pipeline(members)(x))[0], expected, atol=0.02)


@pytest.mark.once
def test_merging_changes_no_draw():
    def members():
        names = [
            "RandomFlip",
            "RandomRotation",
            "RandomZoom",
            "RandomShear",
            "RandomResizedCrop",
            "RandomFlip",
        ]
        return [make(name, seed=i, p=0.7) for i, name in enumerate(names)]

    in_turn = data = {"images": noise(), "keypoints": noise(16, 3, 2) / 25}
    for layer in members():
        in_turn = layer(in_turn)
    merged = layers.Pipeline(members())(data)
    np.testing.assert_allclose(numpy(merged["keypoints"]), numpy(in_turn["keypoints"]), atol=1e-3)
    assert distinct(numpy(merged["keypoints"])) == 16


@pytest.mark.once
def test_a_pipeline_runs_foreign_layers_and_subclasses_as_they_are():
    class Dark(layers.RandomFlip):
        def call(self, inputs, training=None):
            return {**inputs, "images": inputs["images"] * 0}

    pipeline = layers.Pipeline(
        [make("RandomZoom"), Dark(), keras.layers.Rescaling(1, 3), keras.layers.CenterCrop(4, 4)]
    )
    data = {"images": noise(), "segmentation_masks": noise()[..., :1]}
    result = numpy(pipeline(data))
    np.testing.assert_array_equal(result["images"], np.full((16, 4, 4, 3), 3))
    assert result["segmentation_masks"].shape == (16, 4, 4, 1)
    assert data["images"].shape == (16, HEIGHT, WIDTH, 3)
    with pytest.raises(ValueError, match="not their keypoints"):
        pipeline({**data, "keypoints": noise(16, 3, 2)})


@pytest.mark.once
def test_bad_pipelines_are_refused():
    with pytest.raises(ValueError, match="`layers` must be"):
        layers.Pipeline([layers.RandomFlip])
    with pytest.raises(ValueError, match="`bounding_box_format` must be the same"):
        layers.Pipeline(
            [make("RandomFlip", bounding_box_format="xywh")], bounding_box_format="xyxy"
        )


def test_quarter_turns_are_exact_and_equally_likely_and_the_targets_follow():
    x, data = noise(64, 10, 10, 3) / 7, with_targets("", noise(64, 10, 10, 3))
    result = numpy(
        layers.RandomRotation90(seed=0, bounding_box_format="xyxy")({**data, "images": x})
    )
    boxes = [[2, 3, 7, 8], [3, 3, 8, 8], [3, 2, 8, 7], [2, 2, 7, 7]]
    points, counts = [[4.5, 5.5], [5.5, 5.5], [5.5, 4.5], [4.5, 4.5]], [0] * 4
    for i, image in enumerate(result["images"]):
        (k,) = [k for k in range(4) if np.array_equal(image, np.rot90(x[i], k))]
        counts[k] += 1
        masks = (result["segmentation_masks"][i], np.rot90(data["segmentation_masks"][i], k))
        np.testing.assert_array_equal(*masks)
        np.testing.assert_allclose(result["bounding_boxes"]["boxes"][i, 0], boxes[k], atol=1e-4)
        np.testing.assert_allclose(result["keypoints"][i, 0], points[k], atol=1e-4)
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.once
def test_a_scaled_crop_is_one_factor_at_any_place_where_it_cuts_or_pads():
    x, data = (
        noise(256, HEIGHT, WIDTH, 1),
        {"keypoints": np.tile(np.float32([[0, 0], [12, 10]]), (256, 1, 1))},
    )
    result = numpy(layers.RandomScaledCrop(8, 6, fill_value=114, seed=0)({"images": x, **data}))
    start, end = np.moveaxis(result["keypoints"], 1, 0)
    factors = (end - start) / (12, 10)
    np.testing.assert_allclose(factors[:, 0], factors[:, 1], rtol=1e-4)
    assert stats.kstest(factors[:, 0] / 0.5, stats.uniform(0.5, 1.5).cdf).pvalue > 1e-3  # 0.5 fits
    for shares in (start / ((6, 8) - (end - start))).T:
        assert stats.kstest(shares, "uniform").pvalue > 1e-3
    for i in range(8):
        forward = [[factors[i, 0], 0, start[i, 0]], [0, factors[i, 0], start[i, 1]], [0, 0, 1]]
        expected = scipy_warp(x[i], np.linalg.inv(forward), "constant", 114, size=(8, 6))
        np.testing.assert_allclose(result["images"][i], expected, atol=0.02)


@pytest.mark.parametrize("mode", once_but(SCIPY_MODES, "constant"))
def test_a_scaled_crop_is_a_centred_letterbox_at_inference(mode):
    options = {"fill_value": 114, "mask_fill_value": 255, "bounding_box_format": "xyxy"}
    layer, data = (
        layers.RandomScaledCrop(23, 16, fill_mode=mode, **options),
        with_targets("", noise()),
    )
    result, top = numpy(layer(data, training=False)), (23 - 10 * 4 / 3) / 2
    matrix = [[0.75, 0, 0], [0, 0.75, -0.75 * top], [0, 0, 1]]
    expected = scipy_warp(data["images"][0], matrix, mode, 114, size=(23, 16))
    np.testing.assert_allclose(result["images"][0], expected, atol=0.02)
    mask = scipy_warp(data["segmentation_masks"][0, ..., None], matrix, mode, 255, 0, (23, 16))
    clear = np.abs((np.arange(23) + 0.5 - top) * 0.75 % 1 - 0.5) < 0.49  # not on a pixel's edge
    np.testing.assert_array_equal(result["segmentation_masks"][0, clear], mask[clear, :, 0])
    box = np.array([2, 3, 7, 8]) * 4 / 3 + [0, top, 0, top]
    np.testing.assert_allclose(result["bounding_boxes"]["boxes"][0, 0], box, atol=1e-4)
