"""`pytest --sample` runs a third of the cases of each test that has many."""

import collections
import math
import os
import random

import pytest

FEW = 4


def pytest_addoption(parser):
    parser.addoption(
        "--sample", action="store_true", help=f"of a test with over {FEW} cases, run a third"
    )


def _runs_whole(item):
    """The two promises, what needs no backend, and what only a GPU reaches but for layers."""
    if item.nodeid.startswith("tests/gpu/"):
        return item.path.name != "test_layers.py"
    return item.nodeid.startswith("tests/released/") or item.get_closest_marker("once")


@pytest.hookimpl(trylast=True)  # after -m and -k
def pytest_collection_modifyitems(config, items):
    if not config.getoption("sample"):
        return
    tests = collections.defaultdict(list)
    for item in items:
        if not _runs_whole(item):
            tests[item.nodeid.partition("[")[0]].append(item)
    left_out = set()
    for name, cases in tests.items():
        if len(cases) > FEW:
            # Not a stride, which in a grid of parameters would keep to one column.
            chooser = random.Random(f"{os.environ['KERAS_BACKEND']} {name}")
            left_out |= set(cases) - set(chooser.sample(cases, math.ceil(len(cases) / 3)))
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]
