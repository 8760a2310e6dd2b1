"""Trains on batches from a compiled library, called through ctypes.

The network reads a noisy autoregressive series and estimates its coefficient. The script first
builds series.cu: with `nvcc` if Keras trains on a GPU, and otherwise with `c++`.
"""

import ctypes
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import keras

import keras_gpu_sources as kgs

LENGTH = 64
SMALL = os.environ.get("KGS_EXAMPLE_SIZE") == "small"


@functools.cache
def load_library(for_gpu):
    command = ["nvcc", "-Xcompiler", "-fPIC"] if for_gpu else ["c++", "-fPIC", "-x", "c++"]
    if shutil.which(command[0]) is None:
        raise RuntimeError(f"This example builds its library with {command[0]}. Install it.")
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/libseries.so"
        source = Path(__file__).with_name("series.cu")
        subprocess.run([*command, "-O2", "-shared", source, "-o", path], check=True)
        library = ctypes.CDLL(path)
    # Without these, ctypes would cut each pointer and the seed down to a C int.
    pointer, integer = ctypes.c_void_p, ctypes.c_int
    library.simulate.argtypes = [pointer, pointer, integer, integer, ctypes.c_uint64, pointer]
    return library


def simulate(batch):
    series, coefficients = batch.empty((batch.size, LENGTH, 1)), batch.empty((batch.size, 1))
    on_gpu = batch.stream is not None
    pointers = [x.data.ptr if on_gpu else x.ctypes.data for x in (series, coefficients)]
    # The library queues its work on the batch's stream, so the source knows when it is done.
    # `batch.seed` differs for each step and replica, and is the same when a step is made again.
    stream = batch.stream.ptr if on_gpu else None
    status = load_library(on_gpu).simulate(*pointers, batch.size, LENGTH, batch.seed, stream)
    if status != 0:
        raise RuntimeError(f"The library failed with CUDA error {status}.")
    return series, coefficients


def main():
    keras.utils.set_random_seed(0)
    source = kgs.DeviceSource(simulate, batch_size=128, num_batches=100)
    print(kgs.check(source))

    model = keras.Sequential(
        [
            keras.Input((LENGTH, 1)),
            keras.layers.Conv1D(16, 2, activation="relu"),
            keras.layers.GlobalAveragePooling1D(),
            keras.layers.Dense(16, activation="relu"),
            keras.layers.Dense(1),
        ]
    )
    epochs = 2 if SMALL else 10
    rate = keras.optimizers.schedules.CosineDecay(0.02, epochs * len(source))
    model.compile(keras.optimizers.Adam(rate), "mse")
    model.fit(source, epochs=epochs, verbose=2)

    fresh = kgs.DeviceSource(simulate, batch_size=1024, num_batches=4)
    error = model.evaluate(fresh, verbose=0) ** 0.5
    print(f"Error in the coefficient: {error:.3f}. Always guessing 0 gives 0.5.")
    return error


if __name__ == "__main__":
    main()
