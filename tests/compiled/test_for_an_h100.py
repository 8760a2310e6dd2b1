import importlib.util

import pytest

from tests import processes

pytestmark = pytest.mark.cuda_extra


@pytest.mark.skipif(not importlib.util.find_spec("jax_cuda12_plugin"), reason="needs JAX's plugin")
def test_the_launch_is_in_the_steps_cuda_graph(tmp_path):
    """XLA compiles for the card from its description. Nothing runs."""
    printed = processes.run(
        *("-m", "benchmarks", "h100", "--only", "compiled=True", "--out", tmp_path),
        KERAS_BACKEND="jax",
        JAX_PLATFORMS="cpu",
        JAX_SKIP_CUDA_CONSTRAINTS_CHECK=1,
    )
    assert "0 bytes spilled" in printed
    assert "| XLA's defaults | yes |" in printed
    assert "WHILE` | yes | yes |" in printed
