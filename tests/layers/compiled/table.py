"""Every variant of every layer, on every backend, as it would run on a GPU.

`check` asserts that it stays on the GPU, has no loop over the samples and cannot use TF32. On
TensorFlow and JAX it then runs the compiled layer, which must give torch's results. The table is
split over several files, so that the workers can share it.
"""

import importlib

from tests.layers.helpers import BACKEND, ONE_OF_EACH_BASE, VARIANTS, slow_but

FILES = 6
QUICK = (*ONE_OF_EACH_BASE, "elastic pictures")

backend = importlib.import_module(f"tests.layers.compiled.on_{BACKEND}")


def part(number):
    return slow_but(VARIANTS, *QUICK)[number - 1 :: FILES]


def check(name, request):
    if BACKEND == "tensorflow":  # JAX lowers for CUDA, and torch's meta device is not the CPU
        request.getfixturevalue("as_on_a_gpu")
    backend.check(name)
