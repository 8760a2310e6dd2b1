"""`scripts/test gpu`, with the stand-in for its card."""

import sys

import pytest

from scripts import gpu_report

pytestmark = pytest.mark.once

ON_STAND_IN = [sys.executable, "-m", "tests.stand_in"]


def report_of(tmp_path, python, *arguments):
    status = gpu_report.main([*arguments, "--quick", "--out", str(tmp_path / "r.md")], python)
    return status, (tmp_path / "r.md").read_text()


def test_it_names_the_card_and_needs_no_tensorflow(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['tensorflow'] = None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    options = ["--backends", "jax", "--benchmarks", "kernels", "-k", "very_buffer"]
    status, report = report_of(tmp_path, ON_STAND_IN, *options)
    assert status == 0, report
    assert report.startswith("# stand-in driver, ")
    for step in ("self-test", "hardware tests", "benchmark of kernels"):
        assert f"| jax | {step} | passed |" in report
    assert "1 passed" in report
    assert "source.at on the GPU" in report


def test_a_build_for_the_cpu_is_no_pass(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    status, report = report_of(tmp_path, [sys.executable], "--backends", "torch")
    assert status == 1
    assert report.startswith("# No GPU was used, ")
    assert "| torch | self-test | not tested" in report
