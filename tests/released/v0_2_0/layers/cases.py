"""The layers, models and inputs whose results in 0.2.0 are kept beside this file.

Nothing here may change, or depend on a test helper that can. Add new cases in a new folder.
"""

from pathlib import Path

import keras
import numpy as np

import keras_gpu_sources as kgs

FOLDER = Path(__file__).parent
BATCH, DEPTH, HEIGHT, WIDTH = 4, 3, 6, 7
MASKS = "segmentation_masks"
register = keras.saving.register_keras_serializable("released")


@register
class RandomGrain(kgs.layers.PixelLayer):
    """Takes every kind of draw."""

    def __init__(self, percent, **kwargs):
        super().__init__(**kwargs)
        self.share = percent / 100

    def transform(self, images, draws):
        shape = keras.ops.shape(images)[1:]
        level = draws.uniform(0, 255) * keras.ops.cast(draws.chance(0.7), "float32")
        level += keras.ops.cast(draws.integers(-9, 9), "float32") + draws.normal()
        grain = draws.uniform(shape=shape) + draws.for_each_frame().normal(shape=shape)
        return images + (level[:, None, None, None] + 20 * grain - images) * self.share


@register
class RandomLean(kgs.layers.GeometricLayer):
    def __init__(self, most, **kwargs):
        super().__init__(**kwargs)
        self.most = most

    def matrix(self, draws, height, width):
        lean = draws.uniform(-self.most, self.most)
        return [[1, lean, -lean * height / 2], [0, 1, draws.integers(-1, 2)], [0, 0, 1]]


@register
def halve(images):
    return images / 2


@register
def mirror(data):
    """Takes either form, and mirrors the masks with the images."""
    if not isinstance(data, dict):
        return keras.ops.flip(data, 2)
    return {
        **data,
        **{key: keras.ops.flip(data[key], 2) for key in ("images", MASKS) if key in data},
    }


CONSTANT = {"fill_mode": "constant", "fill_value": 30, "mask_fill_value": 9}
CONSTANT |= {"pixel_target_fill_value": -1}
FIXED = {
    "AutoContrast": {},
    "CenterCrop": {"height": 4, "width": 5},
    "ContrastLimitedAdaptiveHistogramEqualization": {"tile_grid_size": (2, 2)},
    "Equalization": {},
    "GaussianBlur3D": {"sigma": (0.4, 0.6, 0.5), "fill_mode": "mirror"},
    "MaxNumBoundingBoxes": {"max_number": 3},
    "Resizing": {"height": 5, "width": 4, "interpolation": "bicubic", "antialias": True},
}
RANDOM = {
    "AugMix": {"num_chains": 2, "chain_depth": 1, "factor": (0.2, 0.5), "fill_mode": "reflect"},
    "Mosaic": {},
    "RandomAffine3D": {
        **{"rotation": 0.1, "zoom": 0.3, "translation": 0.2, "spacing": (2, 1, 1)},
        **CONSTANT,
    },
    "RandomColorDegeneration": {"factor": (0.2, 0.9)},
    "RandomCrop3D": {"size": (2, 4, 5)},
    "RandomElasticTransform3D": {"magnitude": (0.3, 0.6), "smoothness": 3, "fill_mode": "nearest"},
    "RandomFlip3D": {},
    "RandomGaussianBlur3D": {"sigma": (0.3, 0.7), "fill_mode": "reflect"},
    "RandomGaussianNoise": {"sigma": (0.02, 0.1)},
    "RandomGrain": {"percent": 30},
    "RandomLean": {"most": 0.4, "fill_mode": "wrap"},
    "TrivialAugment": {"fill_mode": "wrap"},
    # Older layers, with arguments that are new.
    "RandomFlip": {"keypoint_pairs": [(0, 1)]},
    "RandomResizedCrop": {"height": 4, "width": 5, "scale": (0.3, 0.9), "antialias": True},
}
OWN = {"RandomGrain": RandomGrain, "RandomLean": RandomLean}
FOR_VOLUMES = (*(name for name in {**FIXED, **RANDOM} if name.endswith("3D")), "Pipeline3D")
FOR_IMAGES = (*(x for x in {**FIXED, **RANDOM} if x not in FOR_VOLUMES), "RandomChoice", "Pipeline")
LAYERS = (*FOR_IMAGES, *FOR_VOLUMES)
NAMES = (*LAYERS, *(f"{name}.clips" for name in FOR_IMAGES))


def layer(name, seed=11):
    boxes = {"bounding_box_format": "xyxy"}
    if name in FIXED:
        return getattr(kgs.layers, name)(**FIXED[name], **boxes)
    options = {"seed": seed, "p": 0.8, **boxes}
    if name == "RandomChoice":  # two that share a resample, and two that do not
        turn = kgs.layers.RandomRotation(0.3, fill_mode="wrap", seed=seed)
        others = [layer(x, seed) for x in ("RandomLean", "RandomGrain", "RandomColorDegeneration")]
        return kgs.layers.RandomChoice([turn, *others], [2, 2, 1, 1], **options)
    if name == "Pipeline":
        members = [
            kgs.layers.RandomZoom(0.4, **CONSTANT, seed=seed),
            kgs.layers.RandomCrop(4, 5, seed=seed),
            kgs.layers.RandomHue(0.3, seed=seed),
            kgs.layers.RandomErasing((1, 1), (0.1, 0.4), seed=seed),
        ]
        return kgs.layers.Pipeline(members, min_visibility=0.7, **options)
    if name == "Pipeline3D":
        members = [
            layer("RandomFlip3D", seed),
            kgs.layers.RandomAffine3D(0.1, 0.2, fill_mode="nearest", seed=seed),
            *(layer(x, seed) for x in ("RandomElasticTransform3D", "RandomCrop3D")),
            layer("RandomGaussianNoise", seed),
        ]
        return kgs.layers.Pipeline(members)
    return (OWN.get(name) or getattr(kgs.layers, name))(**RANDOM[name], **options)


def images():
    return 20 + _scrambled((BATCH, HEIGHT, WIDTH, 3), 200).astype("float32")


def clips():
    """A clip's frames have one histogram, so it is that of the whole clip too."""
    return np.stack([images(), images()[:, ::-1, ::-1]], 1)


def volumes():
    return _scrambled((BATCH, DEPTH, HEIGHT, WIDTH, 1), 256).astype("float32")


def masks(pictures):
    return _scrambled(pictures.shape[:-1], 3).astype("uint8")


def boxes(each=(BATCH,)):
    return {
        "boxes": np.tile(np.float32([[1, 2, 5, 5], [0, 0, 0, 0]]), (*each, 1, 1)),
        "labels": np.tile(np.int32([4, -1]), (*each, 1)),
    }


def inputs(name):
    """The images, clips or volumes, with every kind of target that the layer can follow."""
    pictures = volumes() if name in FOR_VOLUMES else clips() if "." in name else images()
    data = {"images": pictures, "labels": np.eye(BATCH, dtype="float32")}
    if name.startswith("AugMix"):
        return data
    data |= {MASKS: masks(pictures), "pixel_targets": pictures[..., :1] / 255}
    if name.partition(".")[0] == "RandomFlip":  # its pairs would not swap the channels of heat maps
        del data["pixel_targets"]
    if name not in FOR_VOLUMES:
        each = pictures.shape[:-3]  # image, or frame of a clip
        points = np.float32([[[2.5, 3.25, 2], [6, 1, 1]], [[0.5, 5, 2], [4, 4.5, 0]]])
        data |= {"bounding_boxes": boxes(each), "keypoints": np.tile(points, (*each, 1, 1, 1))}
    return data


def two_calls(name):
    called = layer(name.removesuffix(".clips"))
    return [called(inputs(name), training=True) for _ in range(2 - (name.split(".")[0] in FIXED))]


def _in_front(shape, *layers):
    return keras.Sequential([keras.Input(shape), *layers, keras.layers.Dense(2)])


def _trainer(shape, augment):
    inner = keras.Sequential([keras.Input(shape), keras.layers.Rescaling(1 / 255)])
    inner.add(keras.layers.Dense(3))
    model = kgs.Augmented(inner, augment, targets=MASKS)
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def _choice():
    """The unseeded layers, and the coin, get their seeds from the file."""
    gated = kgs.layers.Pipeline([kgs.layers.RandomBrightness(0.2), layer("RandomChoice")], p=0.7)
    either = kgs.layers.RandomChoice([gated, kgs.layers.RandomFlip()], [3, 1])
    return _in_front((HEIGHT, WIDTH, 3), either)


def _volumes():
    augment = [
        kgs.layers.RandomFlip3D(),
        kgs.layers.RandomAffine3D(rotation=0.05, zoom=0.2, spacing=(2, 1, 1)),
        kgs.layers.RandomCrop3D((2, 4, 5)),
        kgs.layers.RandomGaussianBlur3D((0.3, 0.7), p=0.5),
    ]
    return _trainer((2, 4, 5, 1), augment)


def _own():
    return _in_front((HEIGHT, WIDTH, 3), RandomLean(0.3), RandomGrain(20, p=0.7))


def _lambda_on_the_dict():
    augment = [keras.layers.Lambda(mirror), kgs.layers.RandomZoom(0.3)]
    return _trainer((HEIGHT, WIDTH, 3), augment)


def _lambda_on_images():
    return _trainer((HEIGHT, WIDTH, 3), [kgs.layers.RandomFlip(), keras.layers.Lambda(halve)])


# Each with its input. A model with a `Lambda` that takes no dict is not trained after loading,
# because only a wrapper around that layer can promise that the masks may stay.
MODELS = {
    "choice": (_choice, images),
    "volumes": (_volumes, volumes),
    "own": (_own, images),
    "lambda_on_the_dict": (_lambda_on_the_dict, images),
    "lambda_on_images": (_lambda_on_images, images),
}
SAVED_WEIGHTS = ("choice", "volumes", "own")


def built(name):
    """A new model that is ready for its weights file."""
    build, x = MODELS[name]
    model = build()
    model(x())
    if isinstance(model, kgs.Augmented):
        model.optimizer.build(model.trainable_variables)
    return model


def fit(name, model):
    x = MODELS[name][1]()
    return model.fit(x, masks(x), epochs=2, shuffle=False, verbose=0).history["loss"]


def model_results(name, model):
    """What a model gives at inference, and then in training."""
    x = MODELS[name][1]()
    results = {"served": model.predict(x, verbose=0)}
    if not isinstance(model, kgs.Augmented):
        return {**results, "training": model(x, training=True)}
    if name != "lambda_on_images":
        results["losses"] = np.float32(fit(name, model))
    optimizer = [np.float32(keras.ops.convert_to_numpy(v)) for v in model.optimizer.variables]
    return {**results, "weights": model.get_weights(), "optimizer": optimizer}


def every_layer():
    """Saved as `every_layer.keras`, a model with one output for each of the layers."""
    x, volume = keras.Input((HEIGHT, WIDTH, 3)), keras.Input((DEPTH, HEIGHT, WIDTH, 1))
    layers = {name: layer(name) for name in LAYERS}
    for name, each in layers.items():
        each.name = name
    outputs = [each(volume if name in FOR_VOLUMES else x) for name, each in layers.items()]
    return keras.Model([x, volume], outputs)


def every_result(model):
    """The next call of each layer of `every_layer.keras`."""
    results = {name: model.get_layer(name)(inputs(name), training=True) for name in LAYERS}
    return {name: {"images": result["images"]} for name, result in results.items()}


def with_defaults():
    """Saved as `defaults.keras`. No layer is given a fill mode or a kernel size.

    Whatever the defaults become, these must go on reflecting beside boxes and with a `fill_value`,
    and blurring with three taps.
    """
    layers = [
        kgs.layers.RandomTranslation(0, (0.4, 0.4)),
        kgs.layers.RandomZoom((0.3, 0.6), fill_value=114),
        kgs.layers.RandomRotation(0.3),
        kgs.layers.RandomShear(0.3, 0.3),
        kgs.layers.RandomElasticTransform((1, 1), (0.5, 1)),
        kgs.layers.RandomPerspective((1, 1)),
        kgs.layers.RandAugment(factor=(0.2, 0.5)),
        kgs.layers.RandomGaussianBlur((1, 1), sigma=(3, 3)),
        kgs.layers.GaussianBlur(0.6, fill_value=114),
        kgs.layers.Resizing(8, 7, pad_to_aspect_ratio=True),
        kgs.layers.MaxNumBoundingBoxes(3),
    ]
    augment = kgs.layers.Pipeline(layers, bounding_box_format="xyxy")
    model = kgs.Augmented(_in_front((8, 7, 3)), augment, targets="bounding_boxes")
    model(images())  # builds it
    return model


def default_results(model):
    """The next call of each layer of `defaults.keras`, with boxes."""
    data = {"images": images(), "bounding_boxes": boxes()}
    return {
        type(x).__name__: kgs.layers.Pipeline([x], bounding_box_format="xyxy")(data, training=True)
        for x in model.augment.layers
    }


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
