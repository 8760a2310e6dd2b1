"""Layers in the `map` of `tf.data` and of Grain give what a direct call gives, on each backend."""

import itertools
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_gpu_sources as kgs
from keras_gpu_sources.layers.data_pipelines import python_callback
from tests.layers.helpers import (
    BACKEND,
    EVERY,
    VARIANTS,
    compiled,
    distinct,
    make,
    noise,
    numpy,
    once_but,
)

pytestmark = pytest.mark.slow
elsewhere = pytest.mark.skipif(BACKEND == "tensorflow", reason="there a layer is in the graph")
GREY = np.full((10, 12, 3), 100, "float32")


@pytest.fixture
def grain():
    return pytest.importorskip("grain")


def assert_same(found, expected):
    def compare(a, b):
        np.testing.assert_allclose(np.asarray(a), b, atol=2e-2)  # TensorFlow's graphs round apart

    keras.tree.map_structure(compare, found, numpy(expected))


def stream(elements, shapes):
    """A dataset that knows only `shapes` of its elements."""
    specs = keras.tree.map_structure_up_to(
        elements[0], lambda x, shape: tf.TensorSpec(shape, x.dtype), elements[0], shapes
    )
    return tf.data.Dataset.from_generator(lambda: iter(elements), output_signature=specs)


def shapes_of(dataset):
    return tf.nest.map_structure(lambda spec: spec.shape.as_list(), dataset.element_spec)


@pytest.mark.parametrize(
    "name",
    once_but([*EVERY, "Pipeline", "RandomCrop3D", "clips"], "RandomBrightness", "RandomCrop"),
)
def test_every_layer_in_tf_data(name):
    (layer, data), (twin, _) = VARIANTS[name](), VARIANTS[name]()
    samples = tf.data.Dataset.from_tensor_slices(data)
    batches = samples.batch(len(data["images"]) + 1).repeat(2).map(layer)  # of an unknown size
    first, second = batches
    for found in (first, second):
        assert_same(found, expected := numpy(twin(data)))
    assert shapes_of(batches) == tf.nest.map_structure(lambda x: [None, *x.shape[1:]], expected)


@pytest.mark.parametrize("name", once_but([*EVERY, "Pipeline"], "RandomBrightness"))
def test_every_layer_in_grain(name, grain):
    (layer, data), (twin, _) = VARIANTS[name](), VARIANTS[name]()
    assert_same(numpy(grain.MapDataset.source([data]).map(layer)[0]), twin(data))


@pytest.mark.colab
def test_single_images_of_unknown_size_get_the_size_of_a_crop():
    def sample(height, boxes):
        return {
            "images": noise(height, 12, 3).astype("uint8"),
            "segmentation_masks": noise(height, 12).astype("int64"),
            "bounding_boxes": {
                "boxes": np.tile(np.int32([1, 2, 9, 8]), (boxes, 1)),
                "labels": np.arange(boxes),
            },
            "id": np.int64(2**40 + height),
        }

    def crop():
        return make("RandomCrop", bounding_box_format="xyxy")

    # Eager JAX would compile each operation for each of these shapes.
    samples, twin = [sample(10, 2), sample(9, 0)], compiled(crop()) if BACKEND == "jax" else crop()
    unknown = {
        "images": [None, None, None],
        "segmentation_masks": [None, 12],
        "bounding_boxes": {"boxes": [None, None], "labels": [None]},
        "id": [],
    }
    dataset = stream(samples, unknown).map(crop())
    assert shapes_of(dataset)["images"] == [6, 8, None]
    assert shapes_of(dataset)["segmentation_masks"] == [6, 8]
    assert shapes_of(dataset)["bounding_boxes"]["labels"] == [None]
    for found, given in zip(dataset, samples, strict=True):
        assert found.pop("id") == given.pop("id")
        assert_same(found, twin(given))


def test_ragged_boxes_and_file_names():
    data = {
        "images": noise(2, 10, 12, 3),
        "name": ["a.jpg", "b.jpg"],
        "bounding_boxes": {
            "boxes": tf.ragged.constant([[[1.0, 2, 5, 6]], []], ragged_rank=1),
            "labels": tf.ragged.constant([[3], []]),
        },
    }
    shift = kgs.layers.RandomTranslation(0, (0.25, 0.25), bounding_box_format="xyxy")
    data["name"] = tf.constant(data["name"])
    (found,) = tf.data.Dataset.from_tensors(data).map(shift).as_numpy_iterator()
    assert found["name"].tolist() == [b"a.jpg", b"b.jpg"]
    assert found["bounding_boxes"]["labels"].tolist() == [[3], [-1]]
    np.testing.assert_allclose(found["bounding_boxes"]["boxes"][0], [[4, 2, 8, 6]], atol=1e-4)


@pytest.mark.colab
def test_stacks_that_hold_keras_s_layers_and_the_training_flag():
    def members():
        return [kgs.layers.RandomInvert((1, 1)), keras.layers.Rescaling(2)]

    class Inverts(keras.layers.Pipeline):
        def call(self, inputs, training=None):
            return self.layers[0](inputs)

    images = tf.data.Dataset.from_tensors(GREY[None])
    for stack, gain in [
        (kgs.layers.Pipeline(members()), 2),
        (keras.layers.Pipeline(members()), 2),
        (Inverts(members()), 1),
    ]:
        for options, level in (({}, 155), ({"training": False}, 100)):
            (found,) = images.map(lambda x, s=stack, o=options: s(x, **o))
            np.testing.assert_array_equal(found, gain * level)


def test_parallel_calls_and_epochs_never_repeat_a_draw():
    layer = make("RandomErasing")
    dataset = tf.data.Dataset.from_tensors(GREY).repeat(20).map(layer, num_parallel_calls=4)
    assert distinct([x for _ in range(2) for x in dataset.as_numpy_iterator()]) == 40


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "uint8"])
def test_other_dtypes(policy):
    layer = kgs.layers.RandomInvert((1, 1), dtype=policy)
    (found,) = tf.data.Dataset.from_tensors(GREY).map(layer)
    assert found.dtype.name == layer.compute_dtype
    np.testing.assert_array_equal(tf.cast(found, "float32"), 155)


@pytest.mark.colab
def test_fit_as_in_a_tutorial():
    invert = kgs.layers.RandomInvert((1, 1))
    dataset = tf.data.Dataset.from_tensors((GREY, [150.0])).repeat(6).batch(4)
    dataset = dataset.map(lambda x, y: (invert(x), y), tf.data.AUTOTUNE).prefetch(2)
    pool = keras.layers.GlobalAveragePooling2D()
    model = keras.Sequential([pool, keras.layers.Dense(1, kernel_initializer="identity")])
    model.compile(keras.optimizers.SGD(0.0), "mae")
    assert model.fit(dataset, verbose=0, shuffle=False).history["loss"] == [pytest.approx(5, 1e-4)]


@elsewhere
def test_bad_inputs_are_refused_when_the_map_is_made():
    images = tf.data.Dataset.from_tensors(GREY)
    with pytest.raises(ValueError, match="3 channels"):
        images.map(lambda x: make("RandomHue")(x[..., :2]))
    with pytest.raises(ValueError, match="needs the rank"):
        stream([GREY], None).map(make("RandomFlip"))
    with pytest.raises(TypeError, match="must be dense numbers"):
        images.map(lambda x: make("RandomFlip")({"images": x, "labels": tf.constant("cat")}))


@pytest.mark.skipif(BACKEND != "jax", reason="only JAX compiles for each shape")
def test_many_shapes_get_a_warning(monkeypatch):
    monkeypatch.setattr(python_callback, "_MANY_SHAPES", 2)
    layer = kgs.layers.Pipeline([keras.layers.Rescaling(2)])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        list(stream([GREY, GREY[:5], GREY[:4]], [None, 12, 3]).map(layer))
    assert sum("JAX compiles anew" in str(warning.message) for warning in caught) == 1


@elsewhere
def test_an_endless_map_stops_calling_back_when_python_exits(monkeypatch):
    monkeypatch.setattr(python_callback, "_callbacks", python_callback._Callbacks())
    layer = kgs.layers.Pipeline([keras.layers.Rescaling(2)])
    images = iter(tf.data.Dataset.from_tensors(GREY).map(layer).repeat())
    np.testing.assert_array_equal(next(images), 200)
    python_callback._callbacks.close()
    with pytest.raises(tf.errors.InvalidArgumentError, match="Python is exiting"):
        list(itertools.islice(images, 100))


def test_grain_gives_python_values_and_batches_the_results(grain):
    records = [{"images": GREY, "labels": n, "name": f"{n}.jpg"} for n in range(12)]
    dataset = grain.MapDataset.source(records).map(make("RandomErasing")).batch(4)
    batches = list(dataset.to_iter_dataset(grain.ReadOptions(num_threads=3)))
    assert np.asarray(batches[1]["labels"]).tolist() == [4, 5, 6, 7]
    assert batches[0]["name"][1] == "1.jpg"
    assert distinct(np.concatenate([batch["images"] for batch in batches])) == 12


@pytest.mark.skipif(BACKEND != "jax", reason="each worker imports Keras, which is quickest on JAX")
def test_the_processes_of_grain_do_not_repeat_each_other(grain):
    layer = make("RandomBrightness")
    dataset = grain.MapDataset.source([GREY] * 6).map(layer).map(np.asarray).to_iter_dataset()
    results = dataset.mp_prefetch(grain.MultiprocessingOptions(num_workers=2))
    assert len({image.tobytes() for image in results}) == 6
