"""Seeded sources whose batches are frozen in sources.npz, written with released names alone.

To record, put the released commit 7509595 ahead of this tree:

    PYTHONPATH=path/to/7509595 python tests/released/v0_1_0/sources_cases.py

Never record with later code: users' seeded runs depend on these bits.
"""

import os
from pathlib import Path

import keras
import numpy as np
from numba import cuda
from numba.cuda.random import xoroshiro128p_uniform_float32

import keras_gpu_sources as kgs

FROZEN = Path(__file__).with_name("sources.npz")
PASSES = (0, 1, 5)
STEPS = (0, 1, 7, 2**40 + 1)
TABLE = np.float32([0.5, 1.5, 2.5])


@cuda.jit
def draw_with_key(floats, words, key):
    row = cuda.grid(1)
    if row < floats.shape[0]:
        floats[row, 0] = kgs.random.uniform(key, row, 0)
        floats[row, 1] = kgs.random.normal(key, row, 1)
        floats[row, 2] = kgs.random.uniform(key, row, 2**40, 3)
        uniform4, normal4 = kgs.random.uniform4(key, row, 2), kgs.random.normal4(key, row, 3)
        bits4 = kgs.random.bits4(key, row, 4)
        for i in range(4):
            floats[row, 3 + i], floats[row, 7 + i] = uniform4[i], normal4[i]
            words[row, i] = bits4[i]


@cuda.jit
def draw_from_states(out, states):
    row = cuda.grid(1)
    if row < out.shape[0]:
        for i in range(2):
            out[row, i] = xoroshiro128p_uniform_float32(states, 2 * row + i)


DRAW_IN_C = kgs.CudaKernel(
    """
    #include <kgs/random.cuh>
    __global__ void draw(float* x, int n, kgs::Key key) {
        int row = blockIdx.x * blockDim.x + threadIdx.x;
        if (row < n) {
            x[2 * row] = kgs::uniform(key, row, 0);
            x[2 * row + 1] = kgs::normal(key, row, 1);
        }
    }""",
    "draw",
)


def as_bytes(*numbers):
    """64-bit integers in a dtype that every backend takes as it is."""
    return np.array(numbers, "<u8").view(np.uint8)


def every_draw(batch):
    floats, words = batch.empty((batch.size, 11)), batch.empty((batch.size, 4), "uint32")
    batch.launch(draw_with_key, floats, words, batch.new_key())
    from_states, from_c = batch.empty((batch.size, 2)), batch.empty((batch.size, 2))
    batch.launch(draw_from_states, from_states, batch.rng_states(per_row=2))
    batch.launch(DRAW_IN_C, from_c, batch.size, batch.new_key())
    return {
        "floats": floats,
        "words": words.view(np.uint8),
        "from_states": from_states,
        "from_c": from_c,
        "uniform": batch.uniform((batch.size, 5)),
        "normal": batch.normal((batch.size, 2, 3)),
        "one_axis": batch.uniform(batch.size),
        "resident": batch.resident(TABLE) + batch.zeros(3),
        "place": as_bytes(batch.seed, batch.step, batch.epoch or 0, batch.size, batch.offset),
    }


def sample(item, rng):
    # Raw bits, since NumPy does not promise to keep its distributions.
    return as_bytes(*rng.bit_generator.random_raw(2)), item % 1000, 0.5 * (item % 1000)


class OnlyIterable:
    def __iter__(self):
        return iter(range(20, 27))


def data():
    rows = np.arange(7)
    return {"a": np.outer(rows, [1, 0.5]).astype("float32")}, rows.astype("uint8")


def add_noise(batch, rows):
    x, y = rows
    return x["a"], y, batch.normal(batch.size)


def with_a_drawn_seed(options):
    keras.utils.set_random_seed(11)
    kgs.DeviceSource(every_draw, **options)  # takes the first seed
    return kgs.DeviceSource(every_draw, **options)


def sources():
    """Each case by name."""
    shared = {"batch_size": 3, "device": "cpu"}
    seeded = {**shared, "seed": 5}
    items = list(range(10, 17))
    return {
        "device": kgs.DeviceSource(every_draw, num_batches=2, **seeded),
        "device_endless": kgs.DeviceSource(every_draw, seed=2**64 - 1, **shared),
        "device_drawn_seed": with_a_drawn_seed(shared),
        "sample_endless": kgs.SampleSource(sample, **seeded),
        "sample_numbers": kgs.SampleSource(sample, num_batches=2, **seeded),
        "sample_in_order": kgs.SampleSource(sample, items, **seeded),
        "sample_iterable": kgs.SampleSource(sample, OnlyIterable(), **seeded),
        "sample_shuffled": kgs.SampleSource(sample, items, shuffle=True, **seeded),
        "sample_first_batch": kgs.SampleSource(
            sample, items, shuffle=True, num_batches=1, **seeded
        ),
        "sample_dropped": kgs.SampleSource(
            sample, items, shuffle=True, drop_remainder=True, **seeded
        ),
        "array_in_order": kgs.ArraySource(data(), shuffle=False, **seeded),
        "array_shuffled": kgs.ArraySource(data(), shuffle=True, **seeded),
        "array_dropped": kgs.ArraySource(data(), shuffle=True, drop_remainder=True, **seeded),
        "array_transformed": kgs.ArraySource(data(), shuffle=True, transform=add_noise, **seeded),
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
    return outputs


if __name__ == "__main__":
    assert not os.path.samefile(Path(kgs.__file__).parents[1], FROZEN.parents[3]), __doc__
    recorded = {}
    for case in sources().items():
        recorded |= outputs_of(*case)
    np.savez_compressed(FROZEN, **recorded)
