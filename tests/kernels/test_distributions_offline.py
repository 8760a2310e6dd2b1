"""What the distributions' PTX must not hold, if a real card is to give the CPU's bits."""

import re

import numpy as np
import pytest
from numba import cuda

from keras_gpu_sources.kernels.gpu import offline
from tests.kernels.distribution_kernels import arguments, in_c, in_numba

pytestmark = [pytest.mark.cuda_extra, pytest.mark.once]


@pytest.fixture(autouse=True, scope="module")
def cuda_extra():
    if not offline.available():
        pytest.skip("needs the cu12 or cu13 extra")


def fusible(ptx):
    """The sums that take a product. The assembler may fuse them; the stand-in driver does not."""
    products = set(re.findall(r"\bmul\.f64\s+(%\w+)", ptx))
    copies = re.findall(r"\b(?:mov|neg)\.[fb]64\s+(%\w+), (%\w+);", ptx)
    while more := {target for target, source in copies if source in products} - products:
        products |= more
    sums = re.findall(r"\b(?:add|sub)\.f64\s+%\w+, (\S+), (\S+);", ptx)
    return [operands for operands in sums if products & set(operands)]


@pytest.mark.parametrize("kernel", [in_numba, in_c], ids=["numba", "c"])
def test_nothing_is_approximate_or_left_to_be_fused(kernel):
    compiled = offline.compile_for_gpu(kernel, arguments("gamma", (1,), 1, 1))
    assert re.search(r"\bmul\.f64\s+%", compiled.ptx)
    assert fusible(compiled.ptx) == []
    assert not re.search(r"\.approx|\.full", compiled.ptx)
    assert compiled.spill_bytes == 0


def test_a_product_that_feeds_a_sum_is_seen():
    @cuda.jit
    def across_a_loop(x):
        total = x[0] * x[1]
        while total + x[2] < 0:
            total = total * x[3]
        x[0] = total

    assert fusible(offline.compile_for_gpu(across_a_loop, (np.zeros(4),)).ptx)
