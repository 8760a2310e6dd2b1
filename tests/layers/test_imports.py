"""What importing the layers, and the checks of arguments, loads."""

import pytest

from tests import processes

pytestmark = pytest.mark.slow

AFTER_KERAS = """
import sys
import keras

before = set(sys.modules)
import keras_gpu_sources as kgs

assert kgs.layers.RandomFlip and kgs.ops.gaussian_blur
unwanted = {"numba", "torch", "tensorflow"} - {keras.config.backend()}
assert not unwanted & set(sys.modules), unwanted & set(sys.modules)
frameworks = ("tensorflow", "jax", "jaxlib", "torch")
print(sorted(name for name in set(sys.modules) - before if name.split(".")[0] in frameworks))
"""


def test_the_package_loads_neither_numba_nor_a_module_of_a_framework_that_keras_has_not():
    assert processes.run("-c", AFTER_KERAS).strip() == "[]"


@pytest.mark.once
def test_the_checks_of_arguments_need_no_keras():
    code = "import sys, keras_gpu_sources.arguments; print('keras' in sys.modules)"
    assert processes.run("-c", code, KERAS_GPU_SOURCES_WORKER=1).strip() == "False"
