"""Image files to test on, and what Pillow makes of them."""

import keras
import numpy as np
import pytest
from PIL import Image, ImageOps

import keras_gpu_sources as kgs
from tests.sources.helpers import host

each_decoder = pytest.mark.parametrize(
    "decoder", ["opencv", pytest.param("nvimgcodec", marks=pytest.mark.cuda_extra)]
)


def picture(width=60, height=40, seed=0):
    """Patches of colour, with no symmetry."""
    patches = np.random.default_rng(seed).integers(0, 256, (5, 7, 3), "uint8")
    return Image.fromarray(patches).resize((width, height), Image.BICUBIC)


def noise(width, height, seed=0):
    return Image.fromarray(
        np.random.default_rng(seed).integers(0, 256, (height, width, 3), "uint8")
    )


def saved(image, path, *format, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, *format, **options)
    return path


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags.tobytes()


def numbered(folder, names):
    """A flat PNG under each name, whose grey is its place in `names`."""
    flat = (Image.new("L", (3, 2), number) for number in range(len(names)))
    return [saved(image, folder / name, "PNG") for image, name in zip(flat, names, strict=True)]


def source_of(files, **options):
    defaults = {"image_size": 2, "batch_size": 4, "shuffle": False, "verbose": False}
    return kgs.ImageSource(files, **{**defaults, "device": "cpu", **options})


def one_pass(source):
    """All images, or all images and all targets."""
    return keras.tree.map_structure(lambda *parts: np.concatenate(parts), *host(list(source)))


def loaded(*paths, **options):
    return one_pass(source_of(paths, labels=None, **options)).astype(int)


def greys(images):
    return images[:, 0, 0, 0].tolist()


def by_pillow(path, size, mode="RGB", box=None, resample=Image.BILINEAR):
    """On white. With RGBA, colours count by their alpha: in floats, which Pillow would not use."""
    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image).convert("RGBA")
    if mode != "RGBA":
        shown = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
        return np.atleast_3d(shown.convert(mode).resize(size[::-1], resample, box))
    *colors, alpha = (np.float32(band) for band in upright.split())
    *colors, alpha = (resized(x, size) for x in (*(color * alpha for color in colors), alpha))
    return np.dstack([*(color / np.maximum(alpha, 1e-9) for color in colors), alpha]).round()


def resized(band, size):
    return np.asarray(Image.fromarray(np.float32(band)).resize(size[::-1], Image.BILINEAR))
