"""Runs the product's CUDA code, through the real CuPy and numba-cuda, on the stand-in driver."""

import importlib.metadata
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from keras_gpu_sources.kernels import offline
from tests import processes

pytestmark = [pytest.mark.cuda_extra, pytest.mark.once]

MODULES = sorted(path.stem for path in Path(__file__).parent.glob("inside/test_*.py"))


def reason_to_skip():
    if not offline.available():
        return "needs the cu12 extra"
    if sys.platform != "linux" or not shutil.which("c++"):
        return "the stand-in driver needs Linux and a C++ compiler"
    try:
        version = importlib.metadata.version("cupy-cuda12x")
    except importlib.metadata.PackageNotFoundError:
        return "the stand-in driver plays CUDA 12"
    if tuple(map(int, version.split(".")[:2])) < (14, 3):
        return "before 14.3 CuPy calls CUDA directly, where no stand-in can get between"
    return None


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    if reason := reason_to_skip():
        pytest.skip(reason)
    report = tmp_path_factory.mktemp("stand_in") / "report.xml"
    process = processes.start("-m", "tests.stand_in", "-q", "--tb=short", f"--junitxml={report}")
    try:
        output = "\n".join(process.communicate(timeout=900))
    finally:
        process.kill()
    assert process.returncode in (0, 1) and report.exists(), output[-6000:]
    return list(ElementTree.parse(report).iter("testcase"))


@pytest.mark.parametrize("module", MODULES)
def test_on_the_stand_in(results, module):
    cases = [case for case in results if case.get("classname").endswith(f".{module}")]
    assert cases
    problems = [
        f"{case.get('name')}: {outcome.tag}\n{outcome.text}"
        for case in cases
        for outcome in case
        if outcome.tag in ("failure", "error", "skipped")
    ]
    assert not problems, "\n\n".join(problems[:5])
