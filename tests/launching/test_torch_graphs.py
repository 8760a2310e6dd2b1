"""`torch.compile(mode="reduce-overhead")` has to keep a launch out of its CUDA graphs."""

import pytest

from tests.sources.helpers import BACKEND


@pytest.mark.skipif(BACKEND != "torch", reason="needs torch")
def test_inductor_takes_the_operation_for_unsafe_in_a_graph():
    import torch
    from torch._inductor.utils import is_cudagraph_unsafe_fx_node

    from keras_gpu_sources.compiled.launching import torch_op  # noqa: F401 (it registers the operation)

    node = torch.fx.Graph().call_function(torch.ops.keras_gpu_sources.launch.default, (0, [], []))
    assert is_cudagraph_unsafe_fx_node(node)
