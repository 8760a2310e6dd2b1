"""What only a user's own layer can show. The contract tests run on two such layers as well."""

import json
import re
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests import processes
from tests.layers.helpers import (
    BACKEND,
    HEIGHT,
    WIDTH,
    compiled,
    make,
    noise,
    numpy,
    once_but,
    scipy_warp,
    with_targets,
)


def pixel_layer(function, **options):
    methods = {"transform": lambda self, images, draws: function(images, draws)}
    return type("Mine", (kgs.layers.PixelLayer,), methods)(**options)


def geometric_layer(rows, **options):
    def matrix(self, draws, height, width):
        return rows(draws) if callable(rows) else rows

    return type("Mine", (kgs.layers.GeometricLayer,), {"matrix": matrix})(**options)


@pytest.mark.once
def test_our_layers_are_built_on_the_same_bases_with_no_diamond():
    for name in kgs.layers.__all__:
        ours = [c for c in getattr(kgs.layers, name).__mro__ if "gpu_sources" in c.__module__]
        assert all(len(cls.__bases__) == 1 for cls in ours)
    for name in ("RandomFlip", "RandomCrop", "RandomRotation", "RandomPerspective"):
        assert isinstance(make(name), kgs.layers.GeometricLayer)
    for name in ("RandomHue", "RandomErasing", "RandomGaussianBlur"):
        assert isinstance(make(name), kgs.layers.PixelLayer)


CONSTANT_MATRICES = {
    "identity": [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
    "transpose": [[0, 1, 0], [1, 0, 0], [0, 0, 1]],
    "whole pixels": [[1, 0, 3], [0, 1, -2], [0, 0, 1]],
    "perspective": np.array([[1, 0.1, 0.5], [0, 0.9, 0], [0.01, 0, 1.1]]),
}


@pytest.mark.parametrize("name", once_but(CONSTANT_MATRICES, "identity", "whole pixels"))
def test_a_constant_matrix_is_a_scipy_warp_that_keypoints_follow(name):
    matrix, data = CONSTANT_MATRICES[name], with_targets("", noise())
    layer = geometric_layer(matrix, fill_mode="constant", fill_value=9, bounding_box_format="xyxy")
    x, y, w = np.linalg.solve(matrix, [4.5, 5.5, 1])
    result = compiled(layer)(data)
    expected = scipy_warp(data["images"][3], matrix, "constant", 9)
    np.testing.assert_allclose(result["images"][3], expected, rtol=0, atol=0.02)
    np.testing.assert_allclose(result["keypoints"][3], [[x / w, y / w]], atol=1e-4)
    assert result["segmentation_masks"].shape == (16, HEIGHT, WIDTH)


def test_a_matrix_may_be_one_tensor_or_hold_scalar_tensors():
    stacked = np.float32([[[1, 0, i / 4], [0, 1, 0], [0, 0, 1]] for i in range(16)])
    x = noise()
    result = numpy(geometric_layer(lambda draws: keras.ops.convert_to_tensor(stacked))(x))
    np.testing.assert_allclose(result, list(map(scipy_warp, x, stacked)), rtol=0, atol=0.02)
    layer = geometric_layer(lambda draws: [[1, 0, keras.ops.array(1)], [0, 1, 0], [0, 0, 1]], p=0.9)
    assert np.abs(numpy(layer(x))[:, :, :-1] - x[:, :, 1:]).max(axis=(1, 2, 3)).min() < 0.02


@pytest.mark.once
def test_it_merges_with_ours_into_one_warp_by_the_product():
    first, x = np.array([[1, 0.3, 0], [0, 1, 1.5], [0, 0, 1]]), noise()
    members = [geometric_layer(first), kgs.layers.RandomTranslation((0, 0), (0.1, 0.1))]
    expected = scipy_warp(x[0], first @ [[1, 0, -1.2], [0, 1, 0], [0, 0, 1]])
    np.testing.assert_allclose(numpy(kgs.layers.Pipeline(members)(x))[0], expected, atol=0.02)


@pytest.mark.once
def test_a_subclass_of_one_of_ours_may_change_its_method():
    class Shifted(kgs.layers.RandomFlip):
        def matrix(self, draws, height, width):
            _, *others = super().matrix(draws, height, width)
            return [[1, 0, 0.5], *others]

    class Darker(kgs.layers.RandomGaussianBlur):
        def transform(self, images, draws):
            return super().transform(images, draws) * 0

    x = noise()
    expected = scipy_warp(x[0], [[1, 0, 0.5], [0, 1, 0], [0, 0, 1]], "nearest")
    np.testing.assert_allclose(numpy(Shifted("horizontal")(x))[0], expected, atol=0.02)
    result = numpy(Darker(seed=0)(x))
    assert 0 < sum(not image.any() for image in result) < 16
    assert all(not r.any() or np.array_equal(r, image) for r, image in zip(result, x, strict=True))


@pytest.mark.once
def test_work_in_place_changes_neither_the_input_nor_the_samples_passed_over():
    def zero(images, draws):
        images *= 0
        return images

    x = keras.ops.convert_to_tensor(noise())
    result = numpy(pixel_layer(zero, p=0.5, seed=0)(x))
    np.testing.assert_array_equal(numpy(x), noise())
    assert 0 < sum(image.any() for image in result) < 16


class Stored(kgs.layers.PixelLayer):
    """Its arguments cannot be read from its attributes, and it sets `p` itself."""

    def __init__(self, table, scale=2.0, **kwargs):
        super().__init__(p=0.5, **kwargs)
        self.table = np.float32(table) * scale

    def transform(self, images, draws):
        return images + keras.ops.convert_to_tensor(self.table)


class Gentle(kgs.layers.RandomRotation):
    def __init__(self, degrees, **kwargs):
        super().__init__(degrees / 360, fill_mode="wrap", **kwargs)


class Closed(kgs.layers.RandomZoom):
    def __init__(self, amount):
        super().__init__(amount, seed=3)


class HandsOn(kgs.layers.RandomZoom):
    def __init__(self, *args, extra=1, **kwargs):
        super().__init__(*args, **kwargs)
        self.extra = extra


class OwnConfig(kgs.layers.RandomRotation):
    def __init__(self, degrees, **kwargs):
        super().__init__(degrees / 360, **kwargs)

    def get_config(self):
        config = super().get_config()
        return {"degrees": config.pop("factor")[1] * 360, **config}


class WithWeights(kgs.layers.PixelLayer):
    def build(self, input_shape):
        self.tint = self.add_weight((3,), keras.initializers.RandomUniform(0.1, 1), trainable=False)

    def transform(self, images, draws):
        return images + 100 * self.tint


@pytest.mark.colab
@pytest.mark.once
@pytest.mark.parametrize(
    "build",
    [
        lambda: Stored(np.array([1, 2, 3]), scale=3, seed=1, dtype="mixed_float16"),
        lambda: Gentle(20, interpolation="nearest", p=0.7),
        lambda: Closed(0.3),
        lambda: HandsOn(0.3, 0.1, extra=5),
        lambda: OwnConfig(45),
        WithWeights,
    ],
)
def test_a_saved_model_keeps_a_subclass_with_its_own_arguments(build, tmp_path):
    layer = build()
    model = keras.Sequential([keras.Input((HEIGHT, WIDTH, 3)), layer])
    model.save(tmp_path / "a.keras")
    classes = {type(layer).__name__: type(layer)}
    loaded = keras.saving.load_model(tmp_path / "a.keras", custom_objects=classes)
    assert getattr(loaded.layers[0], "extra", None) == getattr(layer, "extra", None)
    expected = numpy(model(noise(), training=True))
    assert np.abs(expected - noise()).max() > 1
    np.testing.assert_array_equal(numpy(loaded(noise(), training=True)), expected)


@pytest.mark.once
def test_the_config_keeps_the_layout_that_was_the_setting(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(keras.config, "image_data_format", lambda: "channels_first")
        layer = make("RandomHaze")
    config = json.loads(json.dumps(layer.get_config()))
    assert type(layer).from_config(config).data_format == "channels_first"


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x, draws: None, TypeError, "must return the images as a tensor"),
        (lambda x, draws: x * draws.uniform(), ValueError, r"give it `\[:, None, None, None\]`"),
        (lambda x, draws: x.missing, AttributeError, "missing"),
        (lambda x, draws: x[:, 1:], ValueError, "must keep the images' shape"),
        (lambda x, draws: draws.uniform(), ValueError, "must keep the images' shape"),
        (lambda x, draws: draws.uniform((0, 1)), ValueError, "`low` must be a number, or a tensor"),
        (lambda x, draws: draws.uniform(0, x[0, 0, 0]), ValueError, "`high` must be a number"),
        (lambda x, draws: draws.normal(shape=(None, 3)), ValueError, r"keras\.ops\.shape"),
        (lambda x, draws: draws.normal(shape=-1), ValueError, "`shape` must be at least 0"),
        (lambda x, draws: draws.integers(3, 3), ValueError, "`high` must be above low=3"),
        (lambda x, draws: draws.integers(0, 2.5), ValueError, "`high` must be an integer"),
        (lambda x, draws: draws.integers(0, 2**31), ValueError, "`high` must be from"),
        (lambda x, draws: draws.chance(50), ValueError, "`p` must be a number from 0 to 1"),
    ],
)
def test_mistakes_in_transform_are_named(function, error, message):
    with pytest.raises(error, match=message):
        pixel_layer(function)(noise())


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (None, "three rows of three"),
        ([[1, 0, 0], [0, 1, 0]], "three rows of three"),
        ([[1, 0, "2"], [0, 1, 0], [0, 0, 1]], "each a number, or one for each sample"),
        (lambda d: [[1, 0, d.uniform(shape=1)], [0, 1, 0], [0, 0, 1]], r"shape \(16, 1\)"),
        ([[1, 0, np.nan], [0, 1, 0], [0, 0, 1]], "finite numbers"),
        ([[1, 2, 0], [2, 4, 0], [0, 0, 1]], "can be inverted"),
        (lambda d: [[d.uniform(), 0, 0], [0, 1, 0], [0, 0, 0]], "can be inverted"),
    ],
)
def test_mistakes_in_matrix_are_named(rows, message):
    with pytest.raises(ValueError, match=f"`Mine.matrix` must return .*{message}"):
        geometric_layer(rows)(noise())


@pytest.mark.once
@pytest.mark.parametrize(
    ("base", "method"), [("PixelLayer", "transform"), ("GeometricLayer", "matrix")]
)
def test_a_subclass_without_its_method_is_refused_at_once(base, method):
    with pytest.raises(TypeError, match=f"must define `{method}"):
        type("Mine", (getattr(kgs.layers, base),), {})()


@pytest.mark.once
@pytest.mark.slow
def test_the_code_of_the_manual_runs_and_its_model_opens_in_a_new_process(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "own-layer.md").read_text()
    script = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    names = {"__name__": "manual"}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        exec(script, names)
    trainer = names["trainer"]
    assert trainer.jit_compile == (BACKEND != "torch")
    assert np.isfinite(trainer.history.history["loss"]).all()

    np.save(tmp_path / "images.npy", names["images"])
    reload = f"""{script[: script.index("images = ")]}
trainer = keras.saving.load_model(r"{tmp_path}/trainer.keras")
result = trainer.augment(np.load(r"{tmp_path}/images.npy"), training=True)
np.save(r"{tmp_path}/result.npy", keras.ops.convert_to_numpy(result))
"""
    processes.run("-c", reload)
    expected = numpy(trainer.augment(names["images"], training=True))
    np.testing.assert_array_equal(np.load(tmp_path / "result.npy"), expected)
