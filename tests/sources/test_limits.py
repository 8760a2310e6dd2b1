"""Each size has a limit, which the manual states, and beyond which the refusal is immediate."""

import inspect
import itertools
import re

import pytest

import keras_gpu_sources as kgs
from keras_gpu_sources.sources.samples import items as sample_items
from tests.processes import ROOT
from tests.sources.every_source import SOURCES, make, twice
from tests.sources.helpers import on_cpu

pytestmark = pytest.mark.once
SIZES = [
    pytest.param(cls, name, id=f"{cls.__name__}-{name}")
    for cls in SOURCES
    for name, parameter in inspect.signature(cls).parameters.items()
    if re.search(r"\bint\b", str(parameter.annotation)) and name != "seed"
]


def stated_limit(name):
    """The first that the manual's table gives for `name`."""
    pages = [(ROOT / "docs" / page).read_text() for page in ("sources.md", "images-from-files.md")]
    table = "".join(page.partition("\n## Limits\n")[2] for page in pages)
    found = re.search(rf"^\| `{name}`[^|]*\| (2\^(\d+)( - 1)?|[\d,]+)", table, re.MULTILINE)
    assert found, f"The manual states no limit for `{name}`"
    return 2 ** int(found[2]) - bool(found[3]) if found[2] else int(found[1].replace(",", ""))


class Endless:
    def __iter__(self):
        return itertools.count()


@pytest.mark.parametrize(("cls", "name"), SIZES)
def test_each_size_argument_has_the_limit_that_the_manual_states(cls, name):
    limit = stated_limit(name)
    with pytest.raises(ValueError, match=rf"`{name}` must be .*\b{limit}\b.*{name}={limit + 1}"):
        make(cls, **{name: limit + 1})
    if name != "num_batches":  # which the data limit too
        make(cls, **{name: limit})


@pytest.mark.parametrize(
    "options",
    [{}, {"items": range(10**10)}, {"items": Endless(), "num_batches": 1}],
    ids=["no items", "a sequence", "an iterable"],
)
def test_the_samples_of_a_batch(options):
    with pytest.raises(ValueError, match=r"at most 1048576 samples.*batch_size=2000000000"):
        kgs.SampleSource(twice, batch_size=2 * 10**9, **options)


def test_a_huge_batch_size_may_stand_for_all_the_items():
    ((x, _),) = kgs.SampleSource(twice, range(5), batch_size=2 * 10**9)
    assert len(x) == 5


def test_the_other_limits():
    with pytest.raises(ValueError, match="`workers` must be at most"):
        kgs.SampleSource(twice, batch_size=1, workers=1000, use_multiprocessing=True)
    with pytest.raises(ValueError, match=f"At most {stated_limit('shuffle=True')} items"):
        kgs.SampleSource(twice, range(10**12), batch_size=1, shuffle=True)
    with pytest.raises(ValueError, match=f"`per_row` must be at most {stated_limit('per_row')}"):
        on_cpu(lambda batch: batch.rng_states(10**9)).at(0)


def test_a_count_that_takes_long_says_so(monkeypatch):
    monkeypatch.setattr(sample_items, "_PATIENCE_SECONDS", 0.01)
    with pytest.warns(UserWarning, match="still counting.*`num_batches`"):
        kgs.SampleSource(twice, Endless(), batch_size=1000, num_batches=1000)
