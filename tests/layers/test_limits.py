"""Each size argument has a limit, and is refused beyond it before any work is done."""

import inspect

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from keras_gpu_sources.ops.draws import Draws
from tests.layers.helpers import ALL, OWN, make, noise

pytestmark = pytest.mark.once

# Any value of these costs the same time and memory.
NOT_SIZES = {"seed", "fill_value", "mask_fill_value", "pixel_target_fill_value", "alpha", "spacing"}


@pytest.mark.parametrize("name", sorted(set(ALL) - set(OWN)))
def test_no_argument_takes_a_huge_number(name):
    for argument in inspect.signature(type(make(name))).parameters.keys() - NOT_SIZES:
        if argument in ("kwargs", "name") or (name, argument) == ("RandomGaussianBlur", "sigma"):
            continue  # that layer's work is set by its `kernel_size`
        with pytest.raises(ValueError, match=f"`{argument}` must be"):
            make(name, **{argument: 10**9 + 1})


@pytest.mark.parametrize(
    ("name", "at_the_limit", "beyond"),
    [
        ("GaussianBlur", {"sigma": 500}, {"sigma": (1, 501)}),
        ("GaussianBlur", {"sigma": 1e6, "kernel_size": 4001}, {"kernel_size": (3, 4003)}),
        ("RandomGaussianBlur", {"kernel_size": 4001}, {"kernel_size": 100001}),
        ("GaussianBlur3D", {"sigma": 500}, {"sigma": (1, 1, 501)}),
        ("RandomCrop3D", {"size": (2**8, 2**10, 2**10)}, {"size": (257, 2**10, 2**10)}),
        ("RandAugment", {"num_ops": 100}, {"num_ops": 101}),
        ("AugMix", {"num_chains": 100, "chain_depth": 100}, {"num_chains": 101}),
        ("TrivialAugment", {"num_magnitude_bins": 2**16}, {"num_magnitude_bins": 2**16 + 1}),
        ("MaxNumBoundingBoxes", {"max_number": 2**16}, {"max_number": 2**16 + 1}),
        ("Resizing", {"height": 2**14, "width": 2**14}, {"height": 2**14, "width": 2**14 + 1}),
        ("RandomCrop", {"height": 2**14, "width": 2**14}, {"height": 2**14, "width": 2**14 + 1}),
        ("RandomResizedCrop", {"height": 1, "width": 2**23}, {"height": 1, "width": 2**23 + 1}),
        ("Filter2D", {"kernel": np.ones((1024, 1024))}, {"kernel": np.ones((1024, 1025))}),
        ("Filter2D", {"kernel": np.ones((1, 4001))}, {"kernel": np.ones((1, 4002))}),
    ],
)
def test_the_limits_of_the_manual(name, at_the_limit, beyond):
    make(name, **at_the_limit)
    with pytest.raises(ValueError, match=r"must be (a number )?(at most|from \d+ to) \d+"):
        make(name, **beyond)


def test_the_functions_have_the_same_limits():
    images, draws = noise()[:2], Draws(keras.ops.zeros(2, "int32"), 0, 16)
    for call in (
        lambda: kgs.ops.gaussian_blur(images, 1e6),
        lambda: kgs.ops.gaussian_blur(images, keras.ops.array([1.0, 1e6])),
        lambda: kgs.ops.gaussian_blur(images, 1.0, kernel_size=100001),
        lambda: kgs.ops.filter2d(images, keras.ops.ones((1, 100001))),
        lambda: draws.normal(shape=(2**14, 2**13)),
    ):
        with pytest.raises(ValueError, match="at most"):
            call()
