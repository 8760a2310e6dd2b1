"""`python -m keras_gpu_sources`."""

import keras
import pytest

from keras_gpu_sources.__main__ import main
from keras_gpu_sources.feed.workspace import Workspace
from tests import processes


@pytest.mark.slow
def test_it_prints_versions_and_passes(capsys):
    assert main(["--device", "cpu"]) == 0
    out = capsys.readouterr().out
    assert keras.__version__ in out
    assert out.count("right data") == 3
    assert "PASSED on the CPU" in out


@pytest.mark.slow
@pytest.mark.once
def test_it_fails_when_a_buffer_is_reused_too_early(monkeypatch, capsys):
    take, first = Workspace._take, []

    def always_the_same(workspace, nbytes):
        first.append(first[0] if first else take(workspace, nbytes))
        return first[0]

    monkeypatch.setattr(Workspace, "_take", always_the_same)
    assert main(["--device", "cpu"]) == 1
    out = capsys.readouterr().out
    assert "WRONG DATA" in out
    assert "Do not train on this device" in out


@pytest.mark.once
def test_it_fails_with_advice_when_the_device_is_missing(capsys):
    assert main(["--device", "cuda:99"]) == 1
    out = capsys.readouterr().out
    assert "FAILED" in out
    assert "CUDA support" in out


@pytest.mark.slow
@pytest.mark.once
def test_it_exits_with_advice_on_a_backend_that_has_no_sources():
    out = processes.run("-m", "keras_gpu_sources", returncode=1, KERAS_BACKEND="numpy")
    assert "FAILED" in out
    assert "Set KERAS_BACKEND" in out
