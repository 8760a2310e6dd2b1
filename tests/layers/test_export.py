"""A model with any layer exports, and gives `predict`'s result in the real runtime."""

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.layers.helpers import (
    BACKEND,
    DEPTH,
    EVERY,
    EVERY_3D,
    HEIGHT,
    SCIPY_MODES,
    WIDTH,
    make,
    noise,
)

pytestmark = pytest.mark.export

# From torch, Keras reaches the other two only through further large packages.
FORMATS = {
    "tensorflow": ["tf_saved_model", "litert", "onnx"],
    "jax": ["tf_saved_model", "onnx"],
    "torch": ["onnx"],
}[BACKEND]


def layers():
    """Every layer, and each further way in which one acts at inference."""
    found = {name: make(name) for name in EVERY}
    for mode in SCIPY_MODES:
        found[f"blur_{mode}"] = make("GaussianBlur", sigma=1.5, fill_mode=mode, fill_value=9)
        found[f"filter_{mode}"] = make("Filter2D", fill_mode=mode, fill_value=9)
    found["large_filter"] = make("Filter2D", kernel=noise(11, 9) / 12_000)
    found["nearest_crop"] = make("RandomResizedCrop", interpolation="nearest")
    found["enlarging_crop"] = make("RandomCrop", height=HEIGHT + 3, width=WIDTH)
    found["smooth_crop"] = make("RandomResizedCrop", antialias=True)
    # This has more taps than are unrolled.
    options = {"interpolation": "lanczos5", "antialias": True, "pad_to_aspect_ratio": True}
    found["letterbox"] = make("Resizing", height=3, width=2, **options)
    found["nearest"] = make("Resizing", interpolation="nearest", crop_to_aspect_ratio=True)
    found["pipeline"] = kgs.layers.Pipeline([make("RandomFlip"), make("RandomResizedCrop")])
    found["first"] = make("GaussianBlur", data_format="channels_first")
    return found


def saved_model(path, x):
    import tensorflow as tf

    loaded = tf.saved_model.load(path)
    return [y.numpy() for y in loaded.serve(x)]


def litert(path, x):
    from ai_edge_litert.interpreter import Interpreter  # which has the built-in operations only

    run = Interpreter(model_path=path).get_signature_runner()
    (name,) = run.get_input_details()
    outputs = run(**{name: x})
    return [outputs[f"output_{n}"] for n in range(len(outputs))]


def onnx(path, x):
    import onnx
    import onnxruntime

    if BACKEND == "tensorflow":  # tf2onnx loses its own last Squeeze, in about one export of fifty
        graph = onnx.load(path).graph
        outputs = {output.name for output in graph.output}
        assert "Squeeze" not in [node.op_type for node in graph.node if outputs & {*node.output}]
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: x})


RUNTIMES = {"tf_saved_model": saved_model, "litert": litert, "onnx": onnx}
SUFFIXES = {"tf_saved_model": "", "litert": ".tflite", "onnx": ".onnx"}


def check(found, kind, folder, channels=3, batch_size=None, size=(HEIGHT, WIDTH)):
    images = keras.Input((*size, channels), batch_size)
    weighted = keras.layers.Dense(channels, kernel_initializer="identity")(images)
    model = keras.Model(images, [layer(weighted) for layer in found.values()])
    path = str(folder / f"model{SUFFIXES[kind]}")
    model(noise(2, *size, channels))
    model.export(path, format=kind, verbose=False)
    for batch in [batch_size] if batch_size else [1, 3]:
        x = noise(batch, *size, channels)
        results = zip(found, RUNTIMES[kind](path, x), model.predict(x, verbose=0), strict=True)
        for name, served, predicted in results:
            np.testing.assert_allclose(served, predicted, atol=2e-3, err_msg=name)


@pytest.mark.parametrize("kind", FORMATS)
def test_every_layer(kind, tmp_path):
    found = list(layers().items())
    # The time that jax2onnx takes grows faster than the graph.
    models = 6 if (BACKEND, kind) == ("jax", "onnx") else 1
    for first in range(models):
        check(dict(found[first::models]), kind, tmp_path)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("options", [{"channels": 1}, {"batch_size": 2}], ids=str)
def test_other_shapes(kind, options, tmp_path):
    found = {name: make(name) for name in ("GaussianBlur", "Filter2D", "RandomResizedCrop")}
    check(found, kind, tmp_path, **options)


@pytest.mark.parametrize("kind", FORMATS[:1])
def test_volumes_and_clips(kind, tmp_path):
    found = {name: make(name) for name in (*EVERY_3D, "GaussianBlur", "Resizing")}
    check(found, kind, tmp_path, size=(DEPTH, HEIGHT, WIDTH))
