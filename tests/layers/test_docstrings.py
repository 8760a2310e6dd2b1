"""Each docstring's example runs, prints values, and stands where the API reference needs it."""

import doctest
import inspect
import re

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs

DOCUMENTED = [
    *(getattr(kgs.layers, name) for name in kgs.layers.__all__),
    kgs.ops.gaussian_blur,
    kgs.ops.filter2d,
    kgs.ops.launch,
    kgs.random.uniform,
    kgs.random.poisson,
    kgs.random.binomial,
    kgs.Augmented,
    kgs.CudaKernel,
    kgs.preview,
]
# tests/test_package.py runs the examples of these.
SOURCES = [kgs.ArraySource, kgs.DeviceSource, kgs.MixedSource, kgs.ReplaySource, kgs.SampleSource]

ASKS_FOR_A_SIZE = re.compile(r"\.(shape|ndim)\b|\b(shape|len)\(")


def shows_values(docstring):
    steps = doctest.DocTestParser().get_examples(docstring)
    return any(step.want and not ASKS_FOR_A_SIZE.search(step.source) for step in steps)


def name_of(item):
    return item.__name__


@pytest.mark.once
@pytest.mark.parametrize("item", DOCUMENTED, ids=name_of)
def test_the_example_runs(item):
    names = {"keras": keras, "np": np, "kgs": kgs}
    example = doctest.DocTestParser().get_doctest(item.__doc__, names, item.__name__, None, 0)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted and not result.failed


@pytest.mark.once
@pytest.mark.parametrize("item", DOCUMENTED + SOURCES, ids=name_of)
def test_the_example_shows_values(item):
    assert shows_values(item.__doc__)


@pytest.mark.once
@pytest.mark.parametrize(
    "docstring",
    [
        ">>> tuple(layer(x).shape)\n(4, 8, 8, 3)",
        ">>> keras.ops.shape(y)\n(4, 2)",
        ">>> y.shape[1]\n8\n>>> [len(x) for x in source]\n[4, 2]",
        ">>> y = layer(x)",
    ],
)
def test_shapes_and_silence_are_not_values(docstring):
    assert not shows_values(docstring)


@pytest.mark.once
@pytest.mark.parametrize("item", [*DOCUMENTED, *SOURCES, kgs.ImageSource], ids=name_of)
def test_the_example_is_a_section_after_the_arguments(item):
    """mkdocstrings renders `>>>` as code only under "Examples:"."""
    before, _, after = inspect.getdoc(item).partition("\n\nExamples:\n")
    assert ">>>" not in before and "Args:" not in after
    assert after.startswith("    >>> ")
