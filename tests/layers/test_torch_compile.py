"""Under `torch.compile` a layer is one graph, and draws as it does outside."""

import numpy as np
import pytest

from tests.layers.helpers import BACKEND, make, noise, numpy, portable

if BACKEND != "torch":
    pytest.skip("needs torch", allow_module_level=True)

import torch

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("RandomFlip", {}),
        ("RandomRotation", {"p": 0.5}),
        ("RandomGaussianBlur", {}),
        ("GaussianBlur", {"kernel_size": 3}),
    ],
)
def test_there_is_no_graph_break(name, options):
    torch.compiler.reset()
    layer, twin, images = make(name, **options), make(name, **options), torch.from_numpy(noise())
    whole = torch.compile(lambda x: layer(x, training=True), backend="eager", fullgraph=True)
    for _ in range(2):
        found = numpy(whole(images))
        with portable():
            np.testing.assert_array_equal(found, numpy(twin(images)))
