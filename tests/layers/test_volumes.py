"""The 3-D layers against SciPy and closed forms."""

import importlib.util
import re

import keras
import numpy as np
import pytest
from scipy import ndimage, stats
from scipy.spatial.transform import Rotation

import keras_gpu_sources as kgs
from keras_gpu_sources.ops import warping, waves
from keras_gpu_sources.ops.cpu import choice
from keras_gpu_sources.ops.native import native
from tests import processes
from tests.layers.helpers import (
    BACKEND,
    BATCH,
    DEPTH,
    EVERY_3D,
    HEIGHT,
    SCIPY_MODES,
    WIDTH,
    both_ways,
    compiled,
    make,
    noise,
    numpy,
    once_but,
    volumes,
    with_targets,
)

MASKS = "segmentation_masks"
SIZE = (DEPTH, HEIGHT, WIDTH)
FLIP, AFFINE, ELASTIC, CROP = (
    f"Random{kind}3D" for kind in ("Flip", "Affine", "ElasticTransform", "Crop")
)


def pin(*values):
    return [(value, value) for value in values]


def places(size=SIZE, batch=BATCH):
    """Volumes in which each voxel holds its own indices, so that a warp shows its coordinates."""
    return np.repeat(np.stack(np.indices(size, "float32"), -1)[None], batch, axis=0)


def scipy_sample(volume, at, mode, order=1, fill=0.0):
    options = {"order": order, "mode": SCIPY_MODES[mode], "cval": fill}
    return ndimage.map_coordinates(volume.astype(float), at, **options)


def pipeline(*names, **options):
    """`options` are for the layers that can look outside."""
    members = [make(x, **(options if x in (AFFINE, ELASTIC) else {})) for x in names]
    return kgs.layers.Pipeline(members)


@pytest.mark.parametrize("mode", once_but(SCIPY_MODES, "constant"))
def test_blurs_equal_scipy(mode):
    x, sigma = volumes(), (1.3, 0.6, 0.0)  # the first reaches beyond the whole depth
    options = {"fill_mode": mode, "fill_value": 40}
    expected = ndimage.gaussian_filter(x.astype(float), sigma, mode=mode, cval=40, axes=(1, 2, 3))
    fixed = kgs.layers.GaussianBlur3D(sigma, **options)
    drawn = kgs.layers.RandomGaussianBlur3D(pin(*sigma), **options)
    for result in [*both_ways(fixed, x), numpy(drawn(x))]:
        np.testing.assert_allclose(result, expected, rtol=0, atol=0.002)


@pytest.mark.once
def test_each_volume_gets_scipys_blur_at_a_sigma_of_its_own():
    def blur(x):
        return numpy(kgs.layers.RandomGaussianBlur3D((0.4, 0.9), seed=1)(x))

    point = np.zeros_like(volumes())
    point[:, 2, 5, 6] = 1
    middle, beside = blur(point)[:, 2, 5, 6:8, 0].T
    sigmas = np.sqrt(0.5 / np.log(middle.astype(float) / beside))
    assert 0.4 < sigmas.min() < 0.55 and 0.75 < sigmas.max() < 0.9
    for result, x, sigma in zip(blur(volumes()), volumes(), sigmas, strict=True):
        expected = ndimage.gaussian_filter(x.astype(float), sigma, axes=(0, 1, 2))
        np.testing.assert_allclose(result, expected, rtol=0, atol=0.002)


@pytest.mark.once
def test_a_fill_of_nan_marks_what_the_blur_reaches():
    layer = kgs.layers.GaussianBlur3D((0.3, 0.5, 0), fill_mode="constant", fill_value=np.nan)
    inside = np.zeros(volumes().shape, bool)
    inside[:, 1:-1, 2:-2] = True
    np.testing.assert_array_equal(np.isfinite(numpy(layer(volumes()))), inside)


@pytest.mark.parametrize("mode", once_but(SCIPY_MODES, "reflect"))
def test_an_affine_warp_equals_scipy(mode):
    turns, zooms, shifts, spacing = (
        (0.07, -0.04, 0.11),
        (0.2, -0.1, 0.3),
        (0.1, -0.2, 0.3),
        (3, 1, 2),
    )
    options = {"fill_mode": mode, "fill_value": 40, "mask_fill_value": 9}
    layer = kgs.layers.RandomAffine3D(pin(*turns), pin(*zooms), pin(*shifts), spacing, **options)
    # Indices run depth, height, width. In a slice, anticlockwise is from columns to falling rows.
    angles = 2 * np.pi * np.array(turns) * (-1, 1, -1)
    turn = Rotation.from_euler("XYZ", angles).as_matrix()
    linear = np.diag(1 / np.array(spacing)) @ turn @ np.diag(spacing) @ np.diag(np.add(zooms, 1))
    centre = (np.array(SIZE) - 1) / 2
    at = np.moveaxis((places()[0] - centre - np.multiply(shifts, SIZE)) @ linear.T + centre, -1, 0)

    data = with_targets(AFFINE, volumes())
    for result in both_ways(lambda x, y: layer({"images": x, MASKS: y}), volumes(), data[MASKS]):
        expected = scipy_sample(data["images"][3, ..., 1], at, mode, fill=40)
        np.testing.assert_allclose(result["images"][3, ..., 1], expected, rtol=0, atol=0.05)
        np.testing.assert_array_equal(
            result[MASKS][3], scipy_sample(data[MASKS][3], at, mode, 0, 9)
        )


@pytest.mark.once
def test_a_turn_about_the_depth_is_that_of_the_2d_layer():
    turned = kgs.layers.RandomAffine3D([(0.1, 0.1), 0, 0])(volumes())
    expected = kgs.layers.RandomRotation((0.1, 0.1))(volumes())
    np.testing.assert_allclose(numpy(turned), numpy(expected), atol=0.01)


@pytest.mark.once
@pytest.mark.parametrize("mode", SCIPY_MODES)
def test_an_elastic_warp_equals_scipy_at_its_own_coordinates(mode):
    # The field depends on the place alone, so a larger volume shows it with no border in the way.
    margin = 5
    shift = kgs.layers.RandomAffine3D(translation=pin(*[-margin / (n + 2 * margin) for n in SIZE]))
    large = places([n + 2 * margin for n in SIZE]) - margin
    at = numpy(kgs.layers.Pipeline([shift, make(ELASTIC)])(large))[3, :DEPTH, :HEIGHT, :WIDTH]
    assert (at < -0.5).any()

    data, at = with_targets(ELASTIC, volumes()), np.moveaxis(at, -1, 0)
    result = numpy(make(ELASTIC, fill_mode=mode, fill_value=40, mask_fill_value=9)(data))
    expected = scipy_sample(data["images"][3, ..., 1], at, mode, fill=40)
    np.testing.assert_allclose(result["images"][3, ..., 1], expected, rtol=0, atol=0.05)
    np.testing.assert_array_equal(result[MASKS][3], scipy_sample(data[MASKS][3], at, mode, 0, 9))


@pytest.mark.once
def test_the_displacement_has_the_deviation_and_smoothness_asked_for():
    magnitude, smoothness = np.array([0.1, 0.2, 0.3]), np.array([1.0, 2.0, 3.0])
    layer = kgs.layers.RandomElasticTransform3D(pin(*magnitude), smoothness, seed=0)
    moves = np.concatenate([numpy(layer(places())) - places() for _ in range(8)])
    moves = moves[:, 1:-1, 1:-1, 1:-1]
    np.testing.assert_allclose(moves.std(axis=(0, 1, 2, 3)), magnitude, rtol=0.1)
    # Blurred white noise has the correlation exp(-d² / 4 sigma²) at the distance d.
    steps = [np.mean(np.diff(moves / magnitude, axis=axis) ** 2) for axis in (1, 2, 3)]
    np.testing.assert_allclose(steps, 2 - 2 * np.exp(-1 / (4 * smoothness**2)), rtol=0.15)


@pytest.mark.once
@pytest.mark.parametrize(
    "names",
    [(FLIP, AFFINE, ELASTIC, CROP), (ELASTIC, AFFINE, CROP, FLIP)],
    ids=["elastic last", "elastic first"],
)
def test_a_pipeline_is_one_resample_of_the_crop_that_moves_as_its_layers_do(names, monkeypatch):
    # Interpolation keeps coordinates, but for the curvature of the field and at the borders.
    options = {"fill_mode": "constant", "fill_value": np.nan}
    expected = places()
    for layer in pipeline(*names, **options).layers:
        expected = numpy(layer(expected))

    sizes, sample_at = [], warping.sample_at

    def counted(x, points, **rest):
        sizes.append(np.broadcast_shapes(*(tuple(v.shape) for v in points)))
        return sample_at(x, points, **rest)

    monkeypatch.setattr(warping, "sample_at", counted)
    result = numpy(pipeline(*names, **options)(places()))
    assert sizes == [(BATCH, 3, 6, 8)]
    seen = np.isfinite(expected + result)
    assert seen.mean() > 0.3
    np.testing.assert_allclose(result[seen], expected[seen], atol=0.05)


@pytest.mark.once
def test_two_elastic_layers_in_a_pipeline_both_apply():
    def members():
        return [make(ELASTIC), make(ELASTIC, seed=8)]

    first, second = members()
    result = kgs.layers.Pipeline(members())(volumes())
    np.testing.assert_array_equal(numpy(result), numpy(second(first(volumes()))))


@pytest.mark.once
def test_a_choice_gives_each_volume_one_of_its_layers():
    def members():
        return [make(FLIP), make(ELASTIC), make(ELASTIC, seed=8)]

    result = numpy(kgs.layers.RandomChoice(members(), seed=0)(volumes()))
    options = np.stack([numpy(layer(volumes())) for layer in members()])
    matches = np.abs(options - result).reshape(3, BATCH, -1).max(axis=2) < 0.01
    assert matches.any(axis=0).all() and matches.any(axis=1).all()


@pytest.mark.slow
def test_a_large_volume_in_slabs_equals_one_in_a_piece(monkeypatch):
    data = with_targets(ELASTIC, volumes())
    expected = numpy(pipeline(AFFINE, ELASTIC)(data))
    monkeypatch.setattr(waves, "_VOXELS_FOR_SLABS", 1)
    monkeypatch.setattr(choice, "enabled", False)
    if BACKEND == "torch":  # which has no slabs, but another product on a GPU
        monkeypatch.setattr(native, "by_device", lambda on_cpu, elsewhere, x: elsewhere(x))
    result = compiled(pipeline(AFFINE, ELASTIC))(data)
    np.testing.assert_allclose(result["images"], expected["images"], atol=0.01)
    assert np.mean(result[MASKS] != expected[MASKS]) < 1e-3


@pytest.mark.cuda_extra
@pytest.mark.skipif(not importlib.util.find_spec("jax_cuda12_plugin"), reason="needs JAX's plugin")
def test_compiled_for_an_h100_the_scratch_memory_is_within_four_batches(tmp_path):
    printed = processes.run(
        *("-m", "benchmarks", "h100", "--only", "volumes", "--quick", "--out", tmp_path),
        KERAS_BACKEND="jax",
        JAX_PLATFORMS="cpu",
        JAX_SKIP_CUDA_CONSTRAINTS_CHECK=1,
    )
    (scratch,) = re.findall(r"2 x 128 x 128 x 128 x 1 .* ([\d.]+) \|", printed)
    assert 0 < float(scratch) <= 4


@pytest.mark.once
def test_a_ball_in_thick_slices_stays_a_ball():
    spacing, size = (3.0, 1.0, 1.0), (12, 36, 36)
    distance = np.linalg.norm((places(size, 4) - (np.array(size) - 1) / 2) * spacing, axis=-1)
    core = distance < 14

    def error(spacing):
        turned = kgs.layers.RandomAffine3D(0.5, spacing=spacing, seed=0)(distance[..., None] ** 2)
        return np.abs(numpy(turned)[..., 0] - distance**2)[core].max()

    # Linear interpolation of a square is off by a quarter of each squared spacing at most.
    assert error(spacing) < np.sum(np.square(spacing)) / 4 + 0.01
    assert error((1, 1, 1)) > 100


@pytest.mark.once
def test_flips_and_crops_are_exact_also_beside_layers_that_pass_over_them():
    x = volumes() / 0.7
    x[:, 2, 5, 6] = np.nan
    members = [make(FLIP, axes=(0, 2)), make(AFFINE, p=0), make(ELASTIC, p=0), make(CROP)]
    data = {"images": x, "pixel_targets": places(), MASKS: np.nan_to_num(x).astype("int16")}
    result = numpy(kgs.layers.Pipeline(members)(data))
    at = result["pixel_targets"].astype(int)
    taken = (np.arange(BATCH)[:, None, None, None], *np.moveaxis(at, -1, 0))
    np.testing.assert_array_equal(result["images"], x[taken])
    np.testing.assert_array_equal(result[MASKS], data[MASKS][taken], strict=True)
    steps = [set(np.diff(at[..., axis], axis=axis + 1).ravel()) for axis in range(3)]
    assert steps == [{-1, 1}, {1}, {-1, 1}]
    assert set(at[..., 0].min(axis=(1, 2, 3))) == {0, 1, 2}


@pytest.mark.once
def test_masks_gain_no_class_and_targets_of_any_resolution_follow():
    masks = np.uint8([3, 90, 200])[noise(BATCH, *SIZE).astype(int) % 3]
    fine = (places((2 * DEPTH, 2 * HEIGHT, 2 * WIDTH)) - 0.5) / 2
    data = {"images": places(), MASKS: masks, "pixel_targets": fine}
    result = numpy(pipeline(FLIP, AFFINE, ELASTIC, CROP, fill_mode="nearest")(data))
    assert set(np.unique(result[MASKS])) == {3, 90, 200}
    nearest = np.moveaxis(np.rint(result["images"]).astype(int), -1, 0)
    assert np.mean(result[MASKS] != masks[np.arange(BATCH)[:, None, None, None], *nearest]) < 1e-3
    coarse = result["pixel_targets"].reshape(BATCH, 3, 2, 6, 2, 8, 2, 3).mean(axis=(2, 4, 6))
    inside = ((result["images"] > 0.7) & (result["images"] < np.array(SIZE) - 1.7)).all(axis=-1)
    assert inside.mean() > 0.2
    np.testing.assert_allclose(coarse[inside], result["images"][inside], atol=0.05)


@pytest.mark.once
@pytest.mark.parametrize("name", EVERY_3D)
def test_ct_values_in_int16_pass_unclipped(name):
    ct = np.empty(volumes().shape, "int16")
    ct[...] = (-1024, 3071, 40)
    np.testing.assert_allclose(numpy(make(name)(ct)) / (-1024, 3071, 40), 1, rtol=1e-6)


@pytest.mark.skipif(BACKEND != "tensorflow", reason="traces with unknown sizes")
def test_a_graph_for_any_size():
    import tensorflow as tf

    def build():
        return pipeline(FLIP, AFFINE, ELASTIC, "RandomGaussianBlur3D", CROP)

    layer, spec = build(), tf.TensorSpec((None, None, None, None, 3))
    graph = tf.function(lambda x: layer(x, training=True), input_signature=[spec], autograph=False)
    np.testing.assert_allclose(graph(volumes()), build()(volumes()), atol=0.01)


@pytest.mark.once
@pytest.mark.parametrize("name", [*EVERY_3D, "Pipeline"])
def test_images_are_refused(name):
    layer = pipeline(FLIP, AFFINE) if name == "Pipeline" else make(name)
    for images in (noise(), noise()[0], keras.Input((8, 8, 3))):
        with pytest.raises(ValueError, match=r"3-D layer takes a batch of volumes.*not 2-D images"):
            layer(images)


@pytest.mark.once
def test_2d_and_3d_geometry_do_not_mix():
    for container, planar in [
        (kgs.layers.Pipeline, make("RandomRotation")),
        (kgs.layers.Pipeline, kgs.layers.Pipeline([make("Resizing")])),
        (kgs.layers.Pipeline, keras.layers.RandomFlip()),
        (kgs.layers.RandomChoice, make("RandAugment")),
    ]:
        with pytest.raises(ValueError, match="2-D and 3-D geometry cannot be mixed"):
            container([make(AFFINE), make("RandomBrightness"), planar])


@pytest.mark.once
@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"keypoints": np.zeros((BATCH, 2, 3))}, "cannot follow a 3-D layer"),
        ({MASKS: np.zeros((BATCH, HEIGHT, WIDTH))}, "depth, height and width"),
        ({"pixel_targets": np.zeros((BATCH, HEIGHT, WIDTH))}, "a depth, a height and a width"),
        ({"labels": np.zeros((BATCH, *SIZE, 1))}, "labels are not moved"),
    ],
)
def test_a_target_that_cannot_follow_is_refused(entry, message):
    with pytest.raises(ValueError, match=message):
        make(FLIP)({"images": volumes(), **entry})


@pytest.mark.once
def test_a_layer_that_drops_slices_but_not_their_masks_is_refused():
    layer = kgs.layers.Pipeline([keras.layers.Cropping3D((1, 0, 0))])
    with pytest.raises(ValueError, match="changes their size"):
        layer(with_targets(FLIP, volumes()))


@pytest.mark.once
def test_a_share_of_the_blocks_is_centred_on_the_foreground():
    index = np.tile(np.arange(7 * 9 * 11, dtype="float32").reshape(7, 9, 11, 1), (400, 1, 1, 1, 1))
    masks = np.zeros(index.shape[:-1], "uint8")
    masks[:300, 3, 4, 5] = masks[:300, 3, 2, 7] = masks[:300, 6, 0, 10] = 2
    data = {"images": index, "segmentation_masks": masks}

    def centres(foreground):
        layer = kgs.layers.Pipeline([kgs.layers.RandomCrop3D(3, foreground, seed=0)])
        return numpy(layer(data))["images"][:, 1, 1, 1, 0]

    always = centres(1.0)
    voxels, counts = np.unique(always[:300], return_counts=True)
    nearest = [index[0, 3, 2, 7, 0], index[0, 3, 4, 5, 0], index[0, 5, 1, 9, 0]]
    assert voxels.tolist() == nearest and stats.chisquare(counts).pvalue > 1e-3
    np.testing.assert_array_equal(always[300:], centres(0.0)[300:])
    assert np.isin(centres(0.3)[:300], nearest).mean() == pytest.approx(0.3, abs=0.08)
    with pytest.raises(ValueError, match="`foreground` needs"):
        kgs.layers.RandomCrop3D(3, 0.5)(index)
