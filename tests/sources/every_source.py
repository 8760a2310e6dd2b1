"""Every source of the package, found by looking, and one small instance of each."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import keras_gpu_sources as kgs
from keras_gpu_sources.sources.array_source import CacheableSource
from keras_gpu_sources.sources.source import Source
from tests.sources.helpers import host, once


def _found():
    for name in kgs.__all__:
        getattr(kgs, name)
    found, pending = [], [Source]
    while pending:
        classes = pending.pop().__subclasses__()
        ours = [cls for cls in classes if cls.__module__.startswith(f"{kgs.__name__}.")]
        found += [cls for cls in ours if cls is not CacheableSource]
        pending += ours
    return sorted(found, key=lambda cls: cls.__name__)


STEPS = np.repeat(np.arange(3, dtype="float32"), 4)[:, None]


def place_in_pass(batch):
    x = batch.empty((batch.size, 1))
    x[...] = batch.step % 3
    return x, x


def twice(item, rng):
    return item, item


def noise(batch, rows=None):
    return batch.uniform((batch.size, 1))


def sample_noise(item, rng):
    return rng.random(1, "float32")


_FOLDER = tempfile.TemporaryDirectory()
DOTS = [Path(_FOLDER.name, f"{value}.png") for value in range(12)]  # each has one pixel
for value, path in enumerate(DOTS):
    Image.new("L", (1, 1), value).save(path)
OF_DOTS = {"image_size": 1, "color_mode": "grayscale", "labels": None, "verbose": False}


def pixel(batch, images):
    return images[:, 0, 0].astype("float32")


def pixel_twice(batch, images):
    return pixel(batch, images), pixel(batch, images)


# A new source needs a line in each. With `PLAIN` a pass has three batches `(x, y)` of four rows,
# whose cells hold 0, 1 and 2. With `RANDOM` it has three batches `x`, and no two steps are alike.
PLAIN = {
    "ArraySource": {"data": (STEPS, STEPS), "shuffle": False},
    "DeviceSource": {"routine": place_in_pass, "num_batches": 3},
    "ImageSource": {
        "directory": [DOTS[row // 4] for row in range(12)],
        "transform": pixel_twice,
        "shuffle": False,
        **OF_DOTS,
    },
    "MixedSource": {"routine": place_in_pass},
    "ReplaySource": {"routine": place_in_pass},
    "SampleSource": {"function": twice, "items": STEPS},
}
RANDOM = {
    "ArraySource": {"data": np.arange(12, dtype="float32")[:, None], "shuffle": True},
    "DeviceSource": {"routine": noise, "num_batches": 3},
    "ImageSource": {"directory": DOTS, "transform": pixel, **OF_DOTS},
    "MixedSource": {"routine": noise},
    "ReplaySource": {"routine": noise},
    "SampleSource": {"function": sample_noise, "items": range(12), "shuffle": True},
}
SOURCES = _found()
# All sources meet a backend through their base, so one of them stands for the rest there.
every_source = pytest.mark.parametrize(
    "cls",
    [cls if cls is kgs.DeviceSource else once(cls) for cls in SOURCES],
    ids=lambda cls: cls.__name__,
)


def make(cls, kind=PLAIN, **options):
    (name,) = [base.__name__ for base in cls.__mro__ if base in SOURCES][:1]
    assert name in kind, f"Add {name} to the tables in {__file__}."
    options = {**kind[name], "batch_size": 4, "device": "cpu", **options}
    if name == "MixedSource":
        routine, size = options.pop("routine"), options.pop("batch_size")
        shares = [kgs.DeviceSource(routine, batch_size=rows) for rows in (1, size - 1)]
        options = {"sources": shares, "num_batches": 3, **options}
    if name == "ReplaySource":  # each step draws from the rows of the same step
        inner = kgs.DeviceSource(options.pop("routine"), batch_size=4)
        defaults = {"capacity": options["batch_size"], "reuse": 1, "num_batches": 3}
        options = {"source": inner, "verbose": False, **defaults, **options}
    return cls(**options)


def first_cells(source):
    return [int(host(x)[0, 0]) for x, _ in source]
