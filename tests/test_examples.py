"""The examples that are plain scripts learn, even at a small size."""

import re

import pytest

from tests import processes

pytestmark = pytest.mark.example
EXAMPLES = processes.ROOT / "examples"


def numbers(pattern, text):
    found = [float(number) for number in re.findall(pattern, text)]
    assert found, text
    return found


def test_new_collocation_points_solve_the_equation():
    printed = processes.run(EXAMPLES / "collocation.py", KGS_EXAMPLE_SIZE="small")
    assert numbers(r"exact solution: (\d+\.\d+)", printed)[0] < 0.05


def test_the_epidemics_posterior_is_informative_and_calibrated():
    printed = processes.run(EXAMPLES / "epidemic.py", KGS_EXAMPLE_SIZE="small")
    assert numbers(r"error is (\d+\.\d+)%", printed)[0] < 15  # half the prior's spread
    assert numbers(r"the truth in (\d+\.\d+)%", printed) == pytest.approx([50, 80, 95], abs=5)


def test_the_volumes_example_starts_to_find_the_organ():
    printed = processes.run(EXAMPLES / "volumes.py", KGS_EXAMPLE_SIZE="small")
    assert numbers(r"Dice of the organ: (\d\.\d+)", printed)[0] > 0.7


def test_the_detector_finds_boxes_and_serves_the_same():
    printed = processes.run(EXAMPLES / "detection.py", KGS_EXAMPLE_SIZE="small")
    assert numbers(r"(\d+\.\d+)% of the objects", printed)[0] > 60
    assert numbers(r"differ by (\d+\.\d+)", printed)[0] < 0.1
