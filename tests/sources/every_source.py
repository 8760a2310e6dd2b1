"""Every source of the package, found by looking, and one small instance of each."""

import importlib
import pkgutil

import numpy as np
import pytest

import keras_gpu_sources as kgs
from keras_gpu_sources import sources
from keras_gpu_sources.sources.source import Source
from tests.sources.helpers import host


def _found():
    for module in pkgutil.walk_packages(sources.__path__, f"{sources.__name__}."):
        importlib.import_module(module.name)
    for name in kgs.__all__:
        getattr(kgs, name)
    found, pending = [], [Source]
    while pending:
        classes = pending.pop().__subclasses__()
        ours = [cls for cls in classes if cls.__module__.startswith(f"{kgs.__name__}.")]
        found += [cls for cls in ours if not cls.__name__.startswith("_")]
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


# A new source needs a line in each. With `PLAIN` a pass has three batches `(x, y)` of four rows,
# whose cells hold 0, 1 and 2. With `RANDOM` it has three batches `x`, and no two steps are alike.
PLAIN = {
    "ArraySource": {"data": (STEPS, STEPS), "shuffle": False},
    "DeviceSource": {"routine": place_in_pass, "num_batches": 3},
    "SampleSource": {"function": twice, "items": STEPS},
}
RANDOM = {
    "ArraySource": {"data": np.arange(12, dtype="float32")[:, None], "shuffle": True},
    "DeviceSource": {"routine": noise, "num_batches": 3},
    "SampleSource": {"function": sample_noise, "items": range(12), "shuffle": True},
}
SOURCES = _found()
every_source = pytest.mark.parametrize("cls", SOURCES, ids=lambda cls: cls.__name__)


def make(cls, kind=PLAIN, **options):
    (name,) = [base.__name__ for base in cls.__mro__ if base in SOURCES][:1]
    assert name in kind, f"Add {name} to the tables in {__file__}."
    return cls(**{**kind[name], "batch_size": 4, "device": "cpu", **options})


def first_cells(source):
    return [int(host(x)[0, 0]) for x, _ in source]
