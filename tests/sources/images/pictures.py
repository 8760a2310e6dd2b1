"""Image files to test on, and what Pillow makes of them."""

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
    """All images, or all images and all labels."""
    batches = host(list(source))
    if isinstance(batches[0], tuple):
        return tuple(map(np.concatenate, zip(*batches, strict=True)))
    return np.concatenate(batches)


def loaded(*paths, **options):
    return one_pass(source_of(paths, labels=None, **options)).astype(int)


def greys(images):
    return images[:, 0, 0, 0].tolist()


def by_pillow(path, size, mode="RGB", box=None, resample=Image.BILINEAR):
    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image).convert("RGBA").convert(mode)
    # Band by band, or Pillow would weigh the colours by their alpha.
    return np.dstack([band.resize(size[::-1], resample, box) for band in upright.split()])
