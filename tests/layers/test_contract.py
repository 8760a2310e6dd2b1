"""What every layer promises, one layer at a time."""

import inspect
import json
import math

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.layers import helpers
from tests.layers.helpers import (
    ALL,
    ALL_RANDOM,
    CROPS,
    EVERY,
    EVERY_3D,
    MIXING,
    ONE_OF_EACH_BASE,
    OWN,
    POLICIES,
    RANDOM,
    RGB_ONLY,
    batch_for,
    by_base,
    copies,
    distinct,
    make,
    noise,
    numpy,
    once_but,
    with_targets,
)

NAMESAKES = [name for name in kgs.layers.__all__ if hasattr(keras.layers, name)]
# TensorFlow mixes no two dtypes, so there any layer can fail where torch would promote.
STRICT_TOO = [helpers.not_on_jax, *[pytest.mark.slow] * (helpers.BACKEND == "tensorflow")]


def outcomes(layer):
    """For each sample, something that differs from another sample's only if their draws do."""
    if type(layer).__name__ not in MIXING:
        return numpy(layer(np.repeat(batch_for(type(layer).__name__)[:1], 16, axis=0)))
    return 100 * np.diag(numpy(layer({"images": copies(), "labels": np.eye(16)}))["labels"])


@pytest.mark.colab
@pytest.mark.once
def test_the_examples_cover_every_layer():
    layers = set(kgs.layers.__all__) - {"PixelLayer", "GeometricLayer"}
    assert {*ALL, "Pipeline", "ImagesOnly"} - set(OWN) == layers
    newer = {"Mosaic", "ContrastLimitedAdaptiveHistogramEqualization"}  # than Keras 3.13
    assert layers - {*NAMESAKES, *newer} == {
        *EVERY_3D,
        "Filter2D",
        "GaussianBlur",
        "ImagesOnly",
        "RandomChoice",
        "RandomGaussianNoise",
        "RandomGamma",
        "RandomMotionBlur",
        "RandomResizedCrop",
        "RandomRotation90",
        "RandomScaledCrop",
        "TrivialAugment",
    }


@pytest.mark.colab
@pytest.mark.once
def test_keras_has_no_image_layer_that_we_lack():
    theirs = {
        name
        for name, cls in vars(keras.layers).items()
        if hasattr(cls, "transform_images")
        or "image_preprocessing" in getattr(cls, "__module__", "")
    }
    assert {"Resizing", "RandomFlip"} <= theirs  # or Keras has moved them, and this finds none
    assert theirs - set(kgs.layers.__all__) == set()


@pytest.mark.colab
@pytest.mark.once
@pytest.mark.parametrize("name", NAMESAKES)
def test_the_signature_is_that_of_keras(name):
    def positional(library):
        parameters = inspect.signature(getattr(library, name).__init__).parameters.values()
        return [(p.name, p.default) for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]

    # Here None tells that these were left out.
    left_out = [("value_range", (0, 255)), ("fill_mode", "reflect"), ("kernel_size", 3)]
    for ours, theirs in zip(positional(kgs.layers), positional(keras.layers), strict=True):
        assert ours == theirs or (theirs in left_out and ours == (theirs[0], None))
    if name in RANDOM:
        assert inspect.signature(getattr(kgs.layers, name).__init__).parameters["p"].default == 1.0


@pytest.mark.parametrize("name", by_base(ALL_RANDOM))
def test_draws_differ_by_sample_by_call_and_by_seed(name):
    layer = make(name)
    first, second = outcomes(layer), outcomes(layer)
    few = {"RandomFlip": 4, "RandomGrayscale": 2, "RandomInvert": 2, "RandomPosterization": 5}
    assert distinct(first) >= (few | {"RandomFlip3D": 5, "RandomRotation90": 4}).get(name, 8)
    assert not np.array_equal(first, second)
    assert not np.array_equal(first, outcomes(make(name, seed=8)))
    np.testing.assert_array_equal(first, outcomes(make(name)))


@pytest.mark.once
@pytest.mark.parametrize("name", ALL_RANDOM)
def test_p_leaves_some_samples_exactly_as_at_inference(name):
    x = batch_for(name)
    x = x if name in CROPS else x / 0.7 - 50  # even beyond `value_range`
    resting = numpy(make(name)(x, training=False))
    if name not in CROPS:
        np.testing.assert_array_equal(resting, x)

    def changed(p):
        # A crop resamples either way, and not always with the same kernel.
        differences = np.abs(numpy(make(name, p=p)(x)) - resting).reshape(len(x), -1).max(axis=1)
        return differences > (0.01 if name in CROPS else 0)

    never, sometimes, always = changed(0), changed(0.5), changed(1)
    assert not never.any()
    assert 0 < sometimes.sum() < always.sum()


@pytest.mark.parametrize(
    "name", [x if x in ONE_OF_EACH_BASE else pytest.param(x, marks=STRICT_TOO) for x in ALL]
)
def test_dtypes(name):
    x = batch_for(name)
    expected = numpy(make(name)(x))
    for given, policy, result_dtype, digits in [
        ("uint8", "float32", "float32", 23),
        ("float32", "mixed_float16", "float16", 10),
        ("uint8", "mixed_bfloat16", "bfloat16", 7),
        ("float64", "float64", "float64", 16),
    ]:
        if policy == "float64" and (helpers.BACKEND == "jax" or name == "RandAugment"):
            continue  # JAX needs a flag for it, and a rounding can tip RandAugment's thresholds
        layer = make(name, dtype=policy)
        result = layer(x.astype(given))
        assert helpers.dtype(result) == helpers.dtype(layer(x, training=False)) == result_dtype
        np.testing.assert_allclose(
            numpy(result), expected, rtol=2.0**-digits, atol=1e-2 if policy == "float64" else 1e-4
        )


@pytest.mark.parametrize("name", by_base(ALL))
def test_channels_first(name):
    x = batch_for(name)
    result = numpy(make(name, data_format="channels_first")(np.moveaxis(x, -1, 1)))
    np.testing.assert_allclose(np.moveaxis(result, 1, -1), numpy(make(name)(x)), atol=1e-3)


@pytest.mark.parametrize(
    "name",
    once_but([x for x in EVERY if x not in helpers.MIXING], "GaussianBlur", "RandomRotation"),
)
def test_one_image_is_a_batch_of_one_however_small(name):
    x = noise(1, 1, 2, 3)
    single = numpy(make(name)(x[0]))
    np.testing.assert_array_equal(single, numpy(make(name)(x))[0])
    assert single.shape == ((6, 8, 3) if name in CROPS else (1, 2, 3))
    assert single.min() >= 0 and single.max() <= 255.001


@pytest.mark.once
@pytest.mark.parametrize("name", EVERY_3D)
def test_a_volume_may_be_as_small_as_two_voxels(name):
    result = numpy(make(name)(noise(1, 1, 1, 2, 3)))
    assert result.shape == ((1, 3, 6, 8, 3) if name in CROPS else (1, 1, 1, 2, 3))
    assert result.min() >= 0 and result.max() <= 255.001


@pytest.mark.once
@pytest.mark.parametrize("name", EVERY)
def test_each_frame_of_a_clip_gets_the_draw_that_one_image_would(name):
    # The two frames differ, but have one histogram, which is the clip's too.
    frames = noise(8, 10, 12, 3)
    clips = with_targets(name, np.stack([frames[:, ::-1, ::-1], frames], 1))
    for key in {"bounding_boxes", "keypoints"} & clips.keys():  # they move from frame to frame
        (clips[key]["boxes"] if key == "bounding_boxes" else clips[key])[:, 1] += 1
    if name != "AugMix":
        clips["pixel_targets"] = noise(8, 2, 10, 12, 3, seed=2)

    def run(data):
        chance = {"p": 0.8} if name in RANDOM else {}
        return numpy(make(name, bounding_box_format="xyxy", **chance)(data))

    def last_frame(data):
        framed = keras.tree.map_structure(lambda x: x[:, -1], data)
        return {**framed, "labels": data["labels"]}

    result, expected = last_frame(run(clips)), run(last_frame(clips))
    if name == "RandomGaussianNoise":  # whose strength is shared, as test_clips.py shows
        del result["images"], expected["images"]
    keras.tree.map_structure(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3, strict=True), result, expected
    )


@pytest.mark.once
@pytest.mark.parametrize("channels", [1, 4])
@pytest.mark.parametrize("name", ALL)
def test_other_channel_counts(name, channels):
    x = batch_for(name)[..., [0, 1, 2, 0][:channels]]
    if name in RGB_ONLY and (name, channels) != ("RandomGrayscale", 1):
        with pytest.raises(ValueError, match="3 channels"):
            make(name)(x)
        return
    result = numpy(make(name)(x))
    assert result.shape[-1] == channels
    if name not in (
        "RandomErasing",
        "RandomGaussianNoise",
        "RandomGrayscale",
        *POLICIES,
    ):  # these see channels
        expected = numpy(make(name)(batch_for(name)))
        np.testing.assert_allclose(result[..., -1], expected[..., 0], atol=1e-3)


@pytest.mark.parametrize("name", by_base(ALL))
def test_the_config_rebuilds_the_layer_and_the_symbolic_shapes_are_right(name):
    layer = make(
        name, bounding_box_format="xywh", name="x", **({"p": 0.8} if name in ALL_RANDOM else {})
    )
    config = json.loads(json.dumps(keras.saving.serialize_keras_object(layer)))
    rebuilt = keras.saving.deserialize_keras_object(config)
    assert rebuilt.get_config() == layer.get_config()
    np.testing.assert_array_equal(numpy(rebuilt(batch_for(name))), numpy(layer(batch_for(name))))

    size = (6, 8) if name in CROPS else (None, None)
    depth = 3 if name == "RandomCrop3D" else None
    for sides in [(depth, *size)] if name in EVERY_3D else [size, (depth, *size)]:
        unknown = (None,) * len(sides)
        assert layer(keras.Input((*unknown, 3), dtype="uint8")).shape == (None, *sides, 3)
        assert layer.compute_output_shape((2, *unknown, 3)) == (2, *sides, 3)


@pytest.mark.once
@pytest.mark.parametrize("name", ALL)
def test_a_bad_value_of_any_argument_is_refused_under_its_name(name):
    # A user's layer checks its own arguments, and its base the others.
    names = inspect.signature(type(make(name)).__base__ if name in OWN else type(make(name)))
    names = {*names.parameters, *(["seed", "p"] if name in OWN else [])}
    if name == "RandomSlide":
        names |= {"fill_mode", "interpolation", "fill_value"}
    for argument in {*names, "bounding_box_format", "data_format"} - {"self", "kwargs", "name"}:
        bad = ["nonsense", 1e39 if argument.endswith("fill_value") else math.nan, (1, 2, "3")]
        if argument not in ("seed", "value_range") and not argument.endswith("fill_value"):
            bad += [-3, (-3, 0.5)]
        if "factor" in argument or argument in ("p", "scale", "rotation", "zoom", "translation"):
            bad += [9] if (name, argument) == ("RandomScaledCrop", "scale") else [9, (0.5, 9)]
        for value in bad:
            with pytest.raises(ValueError, match=f"`{argument}` must be .* Received: {argument}="):
                make(name, **{argument: value})


@pytest.mark.once
@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (np.zeros((4, 4)), "channel axis"),
        (np.zeros((1, 2, 2, 4, 4, 3)), "rank 5 for a batch of clips"),
        ((np.zeros((2, 4, 4, 3)), np.zeros(2)), "or a dict"),
        ({"image": np.zeros((4, 4, 3))}, 'needs the key "images"'),
        ({"images": np.zeros((4, 4, 3)), "mask": np.zeros((4, 4))}, 'Name it "segmentation_masks"'),
    ],
)
def test_bad_inputs_are_refused(inputs, message):
    with pytest.raises(ValueError, match=message):
        make("RandomFlip")(inputs)
