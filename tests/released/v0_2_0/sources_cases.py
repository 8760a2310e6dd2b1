"""Seeded sources whose batches are frozen in sources.npz, written with names of 0.2.0 alone.

To record, put the released commit 768bf08 ahead of this tree:

    PYTHONPATH=path/to/768bf08 python tests/released/v0_2_0/sources_cases.py

Never record with later code: users' seeded runs depend on these bits.
"""

import os
import tempfile
from pathlib import Path

import keras
import numpy as np
from numba import cuda
from PIL import Image

import keras_gpu_sources as kgs

FROZEN = Path(__file__).with_name("sources.npz")
PASSES = (0, 1, 5)
STEPS = (0, 1, 7, 40)
WEIGHTS = np.float64([0.5, 0.0, 2.5, 1.0])
SHARED = {"batch_size": 3, "device": "cpu"}


@cuda.jit
def draw_with_key(reals, counts, weights, key):
    """Each distribution by each of its methods."""
    row = cuda.grid(1)
    if row < reals.shape[0]:
        reals[row, 0] = kgs.random.uniform64(key, row, 0)
        reals[row, 1] = kgs.random.normal64(key, row, 0)
        reals[row, 2] = kgs.random.exponential(key, row, 0)
        counts[row, 0] = kgs.random.integers(key, row, 0, -5, 2**40)
        counts[row, 1] = kgs.random.categorical(key, row, 0, weights)
        for i in range(2):
            reals[row, 3 + i] = kgs.random.gamma(key, row, i, 0.3 + 4 * i)
            reals[row, 5 + i] = kgs.random.beta(key, row, i, 0.4 + 2 * i, 0.7)
            counts[row, 2 + i] = kgs.random.poisson(key, row, i, 3.5 + 1e6 * i)
            counts[row, 4 + i] = kgs.random.binomial(key, row, i, 20 + 5000 * i, 0.3)


DRAW_IN_C = kgs.CudaKernel(
    """
    #include <kgs/random.cuh>
    __global__ void draw(double* x, const double* weights, int n, kgs::Key key) {
        int row = blockIdx.x * blockDim.x + threadIdx.x;
        if (row >= n) return;
        x += 13 * row;
        *x++ = kgs::uniform64(key, row, 0);
        *x++ = kgs::normal64(key, row, 0);
        *x++ = kgs::exponential(key, row, 0);
        *x++ = kgs::integers(key, row, 0, -5, 1000);
        *x++ = kgs::categorical(key, row, 0, weights, 4);
        for (int i = 0; i < 2; i++) {
            *x++ = kgs::gamma(key, row, i, 0.25 + 4 * i);
            *x++ = kgs::beta(key, row, i, 0.5 + 2 * i, 0.75);
            *x++ = kgs::poisson(key, row, i, 3.5 + 1e6 * i);
            *x++ = kgs::binomial(key, row, i, 20 + 5000 * i, 0.25);
        }
    }""",
    "draw",
)


def as_bytes(array):
    """64-bit numbers in a dtype that every backend takes as it is."""
    return np.asarray(array).view(np.uint8)


def in_a_kernel(batch):
    reals, counts = batch.empty((batch.size, 7), "float64"), batch.empty((batch.size, 6), "int64")
    batch.launch(draw_with_key, reals, counts, batch.resident(WEIGHTS), batch.new_key())
    return as_bytes(reals), as_bytes(counts)


def in_cuda_c(batch):
    x = batch.empty((batch.size, 13), "float64")
    batch.launch(DRAW_IN_C, x, batch.resident(WEIGHTS), batch.size, batch.new_key())
    return as_bytes(x)


def whole_arrays(batch):
    shape = (batch.size, 2)
    rates = batch.gamma((batch.size, 1), 3.0)
    return {
        "rates": rates,
        "uniform64": as_bytes(batch.uniform64(shape)),
        "normal64": as_bytes(batch.normal64(shape)),
        "exponential": batch.exponential(shape),
        "gamma": batch.gamma(shape, [0.3, 4.0]),
        "beta": batch.beta(shape, [0.4, 2.0], 0.7),
        "integers": batch.integers(shape, -5, 1000),
        "categorical": batch.categorical(batch.size, [0.7, 0.2, 0.1]),
        "poisson": batch.poisson(shape, [3.5, 1e6]),
        "poisson of rates": batch.poisson(shape, rates),
        "binomial": batch.binomial(shape, [20, 5000], 0.3),
    }


def simulate(batch):
    return batch.uniform((batch.size, 2)), batch.normal(batch.size)


def simulate_with_failures(batch):
    x = batch.uniform((batch.size, 2))
    return batch.xp.where(x < 0.1, np.float32("nan"), x)


def simulator(seed=5, **options):
    return kgs.DeviceSource(simulate, seed=seed, **SHARED, **options)


def measured():
    rows = np.arange(7, dtype="float32")
    data = np.stack([rows, -rows], 1), rows / 2
    return kgs.ArraySource(data, batch_size=2, shuffle=True, seed=6, device="cpu")


def write_images(folder):
    """Three classes of opaque PNG files in several sizes."""
    for number in range(14):
        shape = (9 + number % 4 * 3, 20 - number % 5 * 2, 3)
        index = np.arange(np.prod(shape)).reshape(shape) + 1000 * number
        pixels = (index * index * 7919 + index * 104729) % 1009 % 256
        path = folder / ("cat", "dog", "fox")[number % 3] / f"{number:02}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype("uint8")).save(path)


def pictures(folder, **options):
    write_images(folder)
    options = {"image_size": (4, 5), "seed": 5, "verbose": False, "workers": 2, **options}
    return kgs.ImageSource(folder, **SHARED, **options)


def with_a_bad_file(folder):
    (folder / "dog").mkdir(parents=True)
    (folder / "dog" / "empty.png").touch()
    return pictures(folder, shuffle=True, on_error="skip")


def split(folder):
    crop = kgs.layers.RandomResizedCrop(4, 5, scale=(0.3, 0.9), p=0.8)
    return pictures(folder, shuffle=True, crop=crop, validation_split=0.3, subset="both")


def replay(**options):
    return kgs.ReplaySource(simulator(), capacity=10, device="cpu", verbose=False, **options)


# Each is given an empty folder.
SOURCES = {
    "in_a_kernel": lambda _: kgs.DeviceSource(in_a_kernel, seed=5, **SHARED),
    "in_cuda_c": lambda _: kgs.DeviceSource(in_cuda_c, seed=5, **SHARED),
    "whole_arrays": lambda _: kgs.DeviceSource(whole_arrays, seed=5, **SHARED),
    "drop_nonfinite": lambda _: kgs.DeviceSource(
        simulate_with_failures, batch_size=8, seed=5, device="cpu", drop_nonfinite=True
    ),
    "replay": lambda _: replay(reuse=2, num_batches=3),
    "replay_with_its_own_seed": lambda _: replay(reuse=1.5, batch_size=4, seed=8),
    "mixed": lambda _: kgs.MixedSource([measured(), simulator()], num_batches=3, device="cpu"),
    "cache_in_order": lambda _: simulator(num_batches=3).cache(shuffle=False, verbose=False),
    "cache_shuffled": lambda _: simulator(num_batches=3).cache(shuffle=True, verbose=False),
    "images_stretched": lambda folder: pictures(folder, shuffle=False, label_mode="categorical"),
    "images_centred": lambda folder: pictures(
        folder, shuffle=True, crop="center", interpolation="nearest", color_mode="grayscale"
    ),
    "images_cropped": lambda folder: pictures(
        folder, shuffle=True, crop=kgs.layers.RandomResizedCrop(4, 5, seed=9)
    ),
    "images_training": lambda folder: split(folder)[0],
    "images_validation": lambda folder: split(folder)[1],
    "images_skipped": with_a_bad_file,
}


def outputs_of(name, source):
    """Each output's rows over some passes and single steps, and each batch's number of rows."""
    batches = [source.at(step) for step in STEPS]
    for epoch in PASSES if source.num_batches else ():
        source.epoch = epoch
        batches.extend(source)
    outputs = {}
    for place, parts in enumerate(zip(*map(keras.tree.flatten, batches), strict=True)):
        outputs[f"{name}.{place}"] = np.concatenate(list(map(keras.ops.convert_to_numpy, parts)))
        outputs[f"{name}.{place}.rows"] = np.int32([len(part) for part in parts])
    if name.startswith("images"):
        outputs[f"{name}.files"] = np.array([Path(path).name for path in source.file_paths])
        outputs[f"{name}.classes"] = np.array(source.class_names)
    return outputs


if __name__ == "__main__":
    assert not os.path.samefile(Path(kgs.__file__).parents[1], FROZEN.parents[3]), __doc__
    recorded = {}
    for name, make in SOURCES.items():
        with tempfile.TemporaryDirectory() as folder:
            recorded |= outputs_of(name, make(Path(folder)))
    np.savez_compressed(FROZEN, **recorded)
