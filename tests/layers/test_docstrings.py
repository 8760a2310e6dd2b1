import doctest

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs

DOCUMENTED = [
    *(getattr(kgs.layers, name) for name in kgs.layers.__all__),
    kgs.ops.gaussian_blur,
    kgs.ops.filter2d,
    kgs.Augmented,
    kgs.preview,
]


@pytest.mark.once
@pytest.mark.parametrize("item", DOCUMENTED, ids=lambda item: item.__name__)
def test_the_example_runs(item):
    names = {"keras": keras, "np": np, "kgs": kgs}
    example = doctest.DocTestParser().get_doctest(item.__doc__, names, item.__name__, None, 0)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted and not result.failed
