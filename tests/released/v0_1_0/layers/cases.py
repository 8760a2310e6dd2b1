"""The layers, models and inputs whose released results are kept beside this file.

Nothing here may change, or depend on a test helper that can. Add new cases in a new folder.
"""

from pathlib import Path

import keras
import numpy as np

import keras_gpu_sources as kgs

FOLDER = Path(__file__).parent
BATCH, HEIGHT, WIDTH = 4, 6, 7
LAYERS = {
    "CutMix": {"factor": (0.5, 1.0)},
    "MixUp": {"alpha": 2.0},
    "RandAugment": {"num_ops": 2, "factor": (0.2, 0.4)},
    "RandomBrightness": {"factor": 0.3},
    "RandomColorJitter": {
        "brightness_factor": 0.2,
        "contrast_factor": 0.2,
        "saturation_factor": (0.3, 0.7),
        "hue_factor": 0.2,
    },
    "RandomContrast": {"factor": (0.5, 0.2)},
    "RandomCrop": {"height": 4, "width": 5},
    "RandomElasticTransform": {"factor": (0.9, 1), "scale": (0.5, 1.0)},
    "RandomErasing": {"factor": (0.9, 1), "scale": (0.1, 0.4)},
    "RandomFlip": {},
    "RandomGaussianBlur": {"factor": (0.9, 1), "kernel_size": 5, "sigma": (0.5, 2.0)},
    "RandomGrayscale": {"factor": 0.6},
    "RandomHue": {"factor": 0.5},
    "RandomInvert": {"factor": (0.4, 0.9)},
    "RandomPerspective": {"factor": (0.9, 1), "fill_value": 30, "mask_fill_value": 9},
    "RandomPosterization": {"factor": (1, 6)},
    "RandomResizedCrop": {"height": 4, "width": 5, "scale": (0.3, 0.9)},
    "RandomRotation": {"factor": 0.3},
    "RandomSaturation": {"factor": (0.1, 0.8)},
    "RandomSharpness": {"factor": (0.2, 1.0)},
    "RandomShear": {"x_factor": 0.3, "y_factor": (0.1, 0.3), "fill_mode": "mirror"},
    "RandomTranslation": {"height_factor": 0.3, "width_factor": 0.2, "fill_mode": "wrap"},
    "RandomZoom": {"height_factor": 0.4, "width_factor": 0.3, "fill_mode": "nearest"},
    "Solarization": {"addition_factor": 0.2, "threshold_factor": 0.8},
}
MERGED = ("RandomFlip", "RandomRotation", "RandomResizedCrop", "RandomFlip", "RandomHue")
NAMES = (*LAYERS, "Pipeline")


def layer(name, seed=11):
    if name == "Pipeline":
        members = [layer(member, seed + i) for i, member in enumerate(MERGED)]
        return kgs.layers.Pipeline(members, bounding_box_format="xyxy")
    return getattr(kgs.layers, name)(**LAYERS[name], seed=seed, p=0.8, bounding_box_format="xyxy")


def images():
    return _scrambled((BATCH, HEIGHT, WIDTH, 3), 256).astype("float32")


def masks():
    return _scrambled((BATCH, HEIGHT, WIDTH), 3).astype("uint8")


def inputs(name):
    """The images, with every kind of target that the layer can follow."""
    data = {
        "images": images(),
        "labels": np.eye(BATCH, dtype="float32"),
        "sample_weights": np.arange(1, BATCH + 1, dtype="float32"),
    }
    if name != "MixUp":
        data["segmentation_masks"] = masks()
    if name != "CutMix":
        data["bounding_boxes"] = {
            "boxes": np.tile(np.float32([[1, 2, 5, 5], [0, 0, 0, 0]]), (BATCH, 1, 1)),
            "labels": np.tile(np.int32([4, -1]), (BATCH, 1)),
        }
    if name not in ("MixUp", "CutMix"):
        data["keypoints"] = np.tile(np.float32([[2.5, 3.25]]), (BATCH, 1, 1))
    return data


def model_with_layers():
    """The unseeded layer gets its seed from the file."""
    return keras.Sequential(
        [
            keras.Input((HEIGHT, WIDTH, 3)),
            kgs.layers.RandomBrightness(0.2),
            layer("Pipeline"),
            kgs.layers.GaussianBlur((0.6, 0.4)),
            kgs.layers.Filter2D([[0.1, 0.2], [0.3, 0.4]], "mirror"),
            keras.layers.Dense(2),
        ]
    )


def augmented_model():
    inner = keras.Sequential([keras.Input((4, 5, 3)), keras.layers.Dense(3)])
    augment = [kgs.layers.RandomZoom(0.2), layer("RandomCrop"), keras.layers.Rescaling(1 / 255)]
    model = kgs.Augmented(inner, augment, targets="segmentation_masks")
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


MODELS = {"model": model_with_layers, "augmented": augmented_model}


def two_calls(name):
    called = layer(name)
    return [called(inputs(name), training=True) for _ in range(2)]


def model_results(model):
    """What a model gives at inference, and then in training."""
    results = {"served": model.predict(images(), verbose=0)}
    if not isinstance(model, kgs.Augmented):
        return {**results, "training": model(images(), training=True)}
    history = model.fit(images(), masks(), epochs=2, shuffle=False, verbose=0).history
    return {**results, "losses": np.float32(history["loss"]), "weights": model.get_weights()}


def member_results(model):
    """The next call of each layer of `every_layer.keras`."""
    data = {"images": images(), "labels": np.eye(BATCH, dtype="float32")}
    return {type(x).__name__: x(data, training=True) for x in model.augment.layers}


def flat(prefix, results):
    """A structure of tensors as NumPy arrays, under their paths."""
    return {
        "/".join(map(str, (prefix, *path))): keras.ops.convert_to_numpy(value)
        for path, value in keras.tree.flatten_with_path(results)
    }


def _scrambled(shape, count):
    """Numbers below `count` that depend on no library's generator."""
    index = np.arange(np.prod(shape), dtype="int64").reshape(shape)
    return (index * index * 7919 + index * 104729) % 1009 % count
