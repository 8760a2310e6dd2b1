"""A seeded source gives the batches that the release gave, bit for bit."""

import numpy as np
import pytest

from tests.released.sources_cases import FROZEN, outputs_of, sources

pytestmark = pytest.mark.colab

with np.load(FROZEN) as file:
    RELEASED = dict(file)


@pytest.mark.parametrize("name", sorted({key.partition(".")[0] for key in RELEASED}))
def test_the_batches_are_the_released_ones(name):
    outputs = outputs_of(name, sources()[name])
    assert set(outputs) == {key for key in RELEASED if key.partition(".")[0] == name}
    for key, array in outputs.items():
        np.testing.assert_array_equal(array, RELEASED[key], err_msg=key, strict=True)
