"""One example of each layer, and small tools that the layer tests share."""

from unittest import mock

import keras
import numpy as np
import pytest
from scipy import ndimage

import keras_gpu_sources as kgs
from keras_gpu_sources.ops.cpu import choice
from tests.layers.own_layers import RandomHaze, RandomSlide

BACKEND = keras.config.backend()
# Nearly every test uses this shape, so that JAX compiles each operation once.
BATCH, HEIGHT, WIDTH = 16, 10, 12
DEPTH = 5
SCIPY_MODES = {
    "reflect": "reflect",
    "mirror": "mirror",
    "nearest": "nearest",
    "wrap": "grid-wrap",
    "constant": "grid-constant",
}

# For a test of code that all backends share, on shapes or layers that no other test has there.
not_on_jax = pytest.mark.skipif(BACKEND == "jax", reason="each operation would be compiled anew")

ALWAYS = (1, 1)
FIXED = {
    "GaussianBlur": {"sigma": (0.6, 0.4)},
    "Filter2D": {"kernel": [[0.1, 0.2], [0.3, 0.4]]},
    "Resizing": {"height": 6, "width": 8},
    "CenterCrop": {"height": 6, "width": 8},
    "MaxNumBoundingBoxes": {"max_number": 1},
    "AutoContrast": {},
    "Equalization": {},
    "ContrastLimitedAdaptiveHistogramEqualization": {"tile_grid_size": (2, 2)},
}
PIXEL = {
    "RandomGaussianBlur": {"factor": ALWAYS, "kernel_size": 5, "sigma": (0.5, 2.0)},
    "RandomSharpness": {"factor": (0.6, 1.0)},
    "RandomBrightness": {"factor": 0.3},
    "RandomContrast": {"factor": 0.5},
    "RandomSaturation": {"factor": (0.1, 0.4)},
    "RandomHue": {"factor": 0.5},
    "RandomColorJitter": {
        "brightness_factor": 0.2,
        "contrast_factor": 0.2,
        "saturation_factor": (0.3, 0.7),
        "hue_factor": 0.2,
    },
    "RandomGrayscale": {"factor": 0.6},
    "RandomInvert": {"factor": (0.6, 0.6)},
    "RandomPosterization": {"factor": (1, 6)},
    "Solarization": {"addition_factor": 0.2, "threshold_factor": 0.8},
    "RandomErasing": {"factor": ALWAYS, "scale": (0.1, 0.4)},
    "RandomColorDegeneration": {"factor": (0.2, 0.9)},
    "RandomGaussianNoise": {"sigma": (0.02, 0.1)},
    "RandomGamma": {"gamma": 2.0},
    "RandomMotionBlur": {"length": (1, 2)},
    "RandomHaze": {"percent": 30},
}
GEOMETRIC = {
    "RandomFlip": {},
    "RandomRotation": {"factor": 0.3},
    "RandomZoom": {"height_factor": 0.4, "width_factor": 0.3},
    "RandomTranslation": {"height_factor": 0.3, "width_factor": 0.3},
    "RandomShear": {"x_factor": 0.3, "y_factor": 0.3},
    "RandomCrop": {"height": 6, "width": 8},
    "RandomResizedCrop": {"height": 6, "width": 8, "scale": (0.3, 0.9)},
    "RandomPerspective": {"factor": ALWAYS},
    "RandomElasticTransform": {"factor": ALWAYS, "scale": (0.5, 1.0)},
    "RandomRotation90": {},
    "RandomScaledCrop": {"height": 6, "width": 8, "scale": (0.8, 1.6)},
    "RandomSlide": {"pixels": 2},
}
MIXING = {"MixUp": {"alpha": 2.0}, "CutMix": {"factor": ALWAYS}, "Mosaic": {}}
POLICIES = {
    "RandAugment": {"num_ops": 1, "factor": (0.2, 0.4)},
    "TrivialAugment": {},
    "AugMix": {"num_chains": 2, "chain_depth": 1, "factor": (0.2, 0.4)},
}
RANDOM = {**PIXEL, **GEOMETRIC, **MIXING, **POLICIES, "RandomChoice": {}}
EVERY = {**FIXED, **RANDOM}
RANDOM_3D = {
    "RandomFlip3D": {},
    "RandomCrop3D": {"size": (3, 6, 8)},
    "RandomAffine3D": {"rotation": 0.1, "zoom": 0.3, "translation": 0.2, "spacing": (2, 1, 1)},
    "RandomElasticTransform3D": {"magnitude": (0.3, 0.6), "smoothness": 3},
    "RandomGaussianBlur3D": {"sigma": (0.3, 0.6)},
}
EVERY_3D = {"GaussianBlur3D": {"sigma": (0.5, 0.6, 0.3)}, **RANDOM_3D}
# `RANDOM` and `EVERY` are the layers for images. These two have those for volumes as well.
ALL_RANDOM = {**RANDOM, **RANDOM_3D}
ALL = {**EVERY, **EVERY_3D}
# What a base does is tested on every layer on torch, and on these on the other backends too.
ONE_OF_EACH_BASE = ("GaussianBlur", "RandomBrightness", "RandomRotation", "MixUp")
OWN = {"RandomHaze": RandomHaze, "RandomSlide": RandomSlide}
CROPS = (
    "RandomCrop",
    "RandomResizedCrop",
    "CenterCrop",
    "Resizing",
    "RandomCrop3D",
    "RandomScaledCrop",
)
RGB_ONLY = (
    "RandomSaturation",
    "RandomHue",
    "RandomColorJitter",
    "RandomGrayscale",
    "RandomColorDegeneration",
)


def once_but(rows, *everywhere):
    """The rows of a table as parameters. Those named run on every backend, the others on torch."""
    assert set(everywhere) <= set(rows)
    return [x if x in everywhere else pytest.param(x, marks=pytest.mark.once) for x in rows]


def slow_but(rows, *quick):
    """The rows of a table as parameters, for one that each backend has to run whole."""
    assert set(quick) <= set(rows)
    return [x if x in quick else pytest.param(x, marks=pytest.mark.slow) for x in rows]


def slow_on(backend):
    return pytest.mark.slow if backend == BACKEND else lambda test: test


def by_base(names):
    """Layers as parameters, of which one of each base runs on every backend."""
    return once_but(names, *(name for name in ONE_OF_EACH_BASE if name in names))


def make(name, /, **overrides):
    seed = {"seed": 7} if name in ALL_RANDOM else {}
    if name == "RandomChoice":  # of two layers that share a resample, and one that does not
        own = {key: overrides[key] for key in ("dtype", "data_format") if key in overrides}
        names = ("RandomFlip", "RandomRotation", "RandomHaze")
        seed["layers"] = [make(x, seed=overrides.get("seed", 7), **own) for x in names]
    return (OWN.get(name) or getattr(kgs.layers, name))(**{**ALL[name], **seed, **overrides})


def noise(*shape, seed=0):
    """Whole numbers from 0 to 255: the hardest input for a blur or a warp."""
    shape = shape or (BATCH, HEIGHT, WIDTH, 3)
    return np.random.default_rng(seed).integers(0, 256, shape).astype("float32")


def volumes():
    return noise(BATCH, DEPTH, HEIGHT, WIDTH, 3)


def batch_for(name):
    """Noise of the rank that the layer takes."""
    return volumes() if name in EVERY_3D else noise()


def copies(batch=BATCH):
    return np.repeat(noise()[:1], batch, axis=0)


def numpy(structure):
    def convert(x):
        if "bfloat16" in str(x.dtype):
            x = keras.ops.cast(x, "float32")
        return keras.ops.convert_to_numpy(x)

    return keras.tree.map_structure(convert, structure)


def dtype(x):
    return keras.backend.standardize_dtype(x.dtype)


def distinct(images):
    return len({image.tobytes() for image in np.round(images, 2)})


def compiled(layer, training=True):
    """`layer` under XLA, as a function that moves its seeds on. torch runs it as it is."""
    if BACKEND == "tensorflow":
        import tensorflow as tf

        graph = tf.function(lambda x: layer(x, training=training), jit_compile=True)
        return lambda x: numpy(graph(x))
    if BACKEND == "torch":
        return lambda x: numpy(layer(x, training=training))

    import jax

    step = jax.jit(lambda seeds, x: layer.stateless_call([], seeds, x, training=training))

    def run(x):
        result, seeds = step([variable.value for variable in layer.variables], x)
        for variable, seed in zip(layer.variables, seeds, strict=True):
            variable.assign(seed)
        return numpy(result)

    return run


def portable():
    """A context in which no vector routine runs, so that the layers compute as a GPU does."""
    return mock.patch.object(choice, "enabled", False)


def both_ways(function, *arrays):
    """The results of `function` in each way that the backend can run it. The last is portable."""

    def run():
        if BACKEND == "jax":
            import jax

            with keras.StatelessScope():  # or a seed would keep its tracer
                return [jax.jit(lambda *xs: function(*xs))(*arrays)]  # a new one is traced anew
        results = [function(*map(keras.ops.convert_to_tensor, arrays))]
        if BACKEND == "tensorflow":
            import tensorflow as tf

            results.append(tf.function(function, jit_compile=True, autograph=False)(*arrays))
        return results

    with mock.patch.object(choice, "either", wraps=choice.either) as either:
        results = run()
    if either.called:
        with portable():
            results += run()
    return numpy(results)


def gradient(function, x):
    """That of a scalar `function` at the tensor `x`."""
    if BACKEND == "jax":
        import jax

        return jax.grad(function)(x)
    if BACKEND == "torch":
        function(x.requires_grad_()).backward()
        return x.grad
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(x)
        total = function(x)
    return tape.gradient(total, x)


def scipy_warp(image, matrix, fill_mode="reflect", fill_value=0.0, order=1, size=None):
    """Resample one image by a matrix that takes output `(x, y, 1)` to the input, in pixel edges."""
    y, x = np.indices(size or image.shape[:2]) + 0.5
    u, v, w = np.tensordot(np.asarray(matrix, float), [x, y, np.ones_like(x)], 1)
    options = {"order": order, "mode": SCIPY_MODES[fill_mode], "cval": fill_value}
    planes = np.moveaxis(image.astype(float), -1, 0)
    at = [v / w - 0.5, u / w - 0.5]
    return np.stack([ndimage.map_coordinates(plane, at, **options) for plane in planes], -1)


def with_targets(name, images):
    """`images` with every kind of target that the layer can follow."""
    batch, *size, _ = images.shape
    data = {"images": images, "labels": np.eye(batch, dtype="float32")}
    if name == "AugMix":
        return data
    if name != "MixUp":
        data["segmentation_masks"] = noise(batch, *size, seed=1).astype("uint8")
    if name in EVERY_3D:
        return data
    each = images.shape[:-3]  # image, or frame of a clip
    if name != "CutMix":
        data["bounding_boxes"] = {
            "boxes": np.tile(np.float32([[2, 3, 7, 8], [0, 0, 0, 0]]), (*each, 1, 1)),
            "labels": np.tile(np.int32([4, -1]), (*each, 1)),
        }
    if name not in ("MixUp", "CutMix"):
        data["keypoints"] = np.tile(np.float32([[4.5, 5.5]]), (*each, 1, 1))
    return data


def _variant(name, images=None, **options):
    def build():
        chance = {"p": 0.6} if name in ALL_RANDOM else {}
        layer = make(name, bounding_box_format="xyxy", **chance, **options)
        return layer, with_targets(name, batch_for(name) if images is None else images)

    return build


def _pictures(name, **options):
    return lambda: (make(name, **options), {"images": noise()})


def _merged():
    members = [make("RandomFlip"), make("RandomZoom", fill_mode="wrap"), make("RandomCrop", p=0.9)]
    return kgs.layers.Pipeline(members, bounding_box_format="xyxy"), with_targets("", noise())


def _detection():
    flip = make("RandomFlip", keypoint_pairs=[(0, 1)])
    members = [flip, make("RandomResizedCrop", antialias=True), make("Mosaic")]
    data = with_targets("", noise())
    data["keypoints"] = noise(BATCH, 2, 3, 3) / 20
    data["pixel_targets"] = noise(BATCH, HEIGHT // 2, WIDTH // 2)
    options = {"bounding_box_format": "xyxy", "p": 0.9, "min_visibility": 0.3, "seed": 7}
    return kgs.layers.Pipeline(members, **options), data


def _merged_3d():
    names = ("RandomFlip3D", "RandomAffine3D", "RandomElasticTransform3D", "RandomCrop3D")
    data = with_targets(names[0], volumes())
    data["pixel_targets"] = noise(BATCH, DEPTH, 2 * HEIGHT, 2 * WIDTH)
    return kgs.layers.Pipeline([make(name, p=0.9) for name in names]), data


def _clips():
    members = [make("RandomZoom"), make("RandomCrop"), make("Mosaic"), make("RandomGaussianNoise")]
    data = with_targets("", noise(BATCH // 2, 2, HEIGHT, WIDTH, 3))
    return kgs.layers.Pipeline(members, bounding_box_format="xyxy"), data


# Each gives a layer and its input: every layer, and the arguments that take another way through it.
VARIANTS = {
    **{name: _variant(name) for name in ALL},
    "Pipeline": _merged,
    "elastic pictures": _pictures("RandomElasticTransform"),
    "detection": _detection,
    "volumes": _merged_3d,
    "clips": _clips,
    "letterbox": _variant("Resizing", interpolation="lanczos3", pad_to_aspect_ratio=True, width=4),
    "constant warp": _variant("RandomRotation", fill_mode="constant", fill_value=3),
    "constant blur": _variant("GaussianBlur", kernel_size=5, fill_mode="constant", fill_value=3),
    "NaN warp": _pictures("RandomRotation", fill_mode="constant", fill_value=np.nan, p=0.6),
    "NaN blur": _variant("GaussianBlur", fill_mode="constant", fill_value=np.nan),
    "foreground": _variant("RandomCrop3D", foreground=0.7),
    "coloured erasing": _variant("RandomErasing", fill_value=(1, 2, 3)),
    "large filter": _variant("Filter2D", kernel=np.full((10, 9), 1 / 90)),
    "grey filter": _variant("Filter2D", noise(BATCH, HEIGHT, WIDTH, 1)),
    "one grey blur": _variant("RandomGaussianBlur", noise(1, HEIGHT, WIDTH, 1)),
}
