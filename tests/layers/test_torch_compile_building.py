"""A layer that is built under `torch.compile`, which traces all of Keras's building."""

import keras
import pytest

import keras_gpu_sources as kgs
from tests.layers.helpers import BACKEND

if BACKEND != "torch":
    pytest.skip("needs torch", allow_module_level=True)

import torch


@pytest.mark.slow
def test_a_pipeline_obeys_the_training_flag():
    """It has no weights, so it would augment if it lost the flag."""
    torch.compiler.reset()
    pipeline = kgs.layers.Pipeline([kgs.layers.RandomInvert((1, 1)), keras.layers.Rescaling(1.0)])
    call = torch.compile(lambda x, training: pipeline(x, training=training), backend="eager")
    levels = [float(call(torch.zeros(2, 4, 4, 1), flag).mean()) for flag in (False, False, True)]
    assert levels == [0, 0, 255]
