"""A seeded source gives the batches that each release gave, bit for bit."""

import numpy as np
import pytest

from tests.layers.helpers import once_but
from tests.released.v0_1_0 import sources_cases as v0_1_0
from tests.released.v0_2_0 import sources_cases as v0_2_0

pytestmark = [pytest.mark.colab, pytest.mark.filterwarnings("ignore:Another image takes")]


def released(release):
    """Each case's arrays."""
    cases = {}
    with np.load(release.FROZEN) as file:
        for key, array in file.items():
            cases.setdefault(key.partition(".")[0], {})[key] = array
    return cases


OF_0_1_0, OF_0_2_0 = released(v0_1_0), released(v0_2_0)


def assert_as_released(outputs, expected):
    assert outputs.keys() == expected.keys()
    for key, array in outputs.items():
        np.testing.assert_array_equal(array, expected[key], err_msg=key, strict=True)


@pytest.mark.parametrize("name", once_but(sorted(OF_0_1_0), "sample_shuffled", "array_shuffled"))
def test_the_batches_of_0_1_0(name):
    assert_as_released(v0_1_0.outputs_of(name, v0_1_0.sources()[name]), OF_0_1_0[name])


@pytest.mark.parametrize("name", once_but(sorted(OF_0_2_0), "images_training"))
def test_the_batches_of_0_2_0(name, tmp_path):
    assert_as_released(v0_2_0.outputs_of(name, v0_2_0.SOURCES[name](tmp_path)), OF_0_2_0[name])
