"""Real Keras on top of the stand-in. A framework on the CPU gets what the played one has read."""

import keras
import pytest

from keras_gpu_sources.__main__ import main
from keras_gpu_sources.checking import races
from tests.gpu.test_with_keras import *  # noqa: F403
from tests.stand_in import mutation


@pytest.fixture
def keras_on_gpu(framework, monkeypatch):
    import_arrays = framework.handover.import_arrays

    def read_back(*args):
        return [keras.ops.convert_to_tensor(framework.to_numpy(x)) for x in import_arrays(*args)]

    monkeypatch.setattr(framework.handover, "import_arrays", read_back)
    return framework


def test_the_self_test_passes_and_can_fail(keras_on_gpu, monkeypatch, capsys):
    # Its loops are sized to keep a real card busy.
    wrong_steps = races.wrong_steps
    monkeypatch.setattr(races, "wrong_steps", lambda device, *rounds: wrong_steps(device, 1, 0))
    assert main(["--device", "cuda"]) == 0
    assert "WRONG" not in capsys.readouterr().out

    handover = type(keras_on_gpu.handover).__name__
    word = "wait" if keras_on_gpu.name == "tensorflow" else "ordered"
    mutation.remove(monkeypatch, keras_on_gpu.module, f"{handover}.import_arrays", word)
    assert main(["--device", "cuda"]) == 1
    assert "WRONG DATA" in capsys.readouterr().out
