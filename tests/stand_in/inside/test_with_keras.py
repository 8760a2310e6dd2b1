"""Real Keras on top of the stand-in. A framework on the CPU gets what the played one has read."""

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from keras_gpu_sources.__main__ import main
from keras_gpu_sources.checking import races
from tests.gpu import routines
from tests.gpu.routines import source_of
from tests.stand_in import mutation


@pytest.fixture
def bridged(framework, monkeypatch):
    import_arrays = framework.handover.import_arrays

    def read_back(*args):
        return [keras.ops.convert_to_tensor(framework.to_numpy(x)) for x in import_arrays(*args)]

    monkeypatch.setattr(framework.handover, "import_arrays", read_back)
    return framework


def test_the_self_test_passes_and_can_fail(bridged, monkeypatch, capsys):
    # Its loops are sized to keep a real card busy.
    wrong_steps = races.wrong_steps
    monkeypatch.setattr(races, "wrong_steps", lambda device, *rounds: wrong_steps(device, 1, 0))
    assert main(["--device", "cuda"]) == 0
    assert "WRONG" not in capsys.readouterr().out

    handover = type(bridged.handover).__name__
    word = "wait" if bridged.name == "tensorflow" else "ordered"
    mutation.remove(monkeypatch, bridged.module, f"{handover}.import_arrays", word)
    assert main(["--device", "cuda"]) == 1
    assert "WRONG DATA" in capsys.readouterr().out


def test_fit_with_class_weights_trains_as_on_the_same_arrays(bridged):
    labels = np.arange(routines.ROWS, dtype=np.int32) % 3
    weights = {0: 0.5, 2: 3.0}

    def routine(batch):
        return batch.normal((batch.size, 4)), batch.resident(labels)

    def trained(*data, **options):
        dense = keras.layers.Dense(3, "softmax", kernel_initializer="zeros")
        model = keras.Sequential([keras.Input((4,)), dense])
        model.compile("sgd", "sparse_categorical_crossentropy")
        model.fit(*data, class_weight=weights, shuffle=False, verbose=0, **options)
        return model.get_weights()[0]

    source = source_of(routine, num_batches=6, seed=0)
    x, y = (np.concatenate(parts) for parts in zip(*source, strict=True))
    expected = trained(x, y, batch_size=routines.ROWS)
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(trained(source), expected, atol=1e-6)


def test_check_reads_a_gpu_source(bridged):
    assert "cuda:0" in str(kgs.check(source_of(routines.pooled(1))))
    with pytest.raises(kgs.CheckError, match="never written"):
        kgs.check(source_of(lambda batch: batch.empty((batch.size, 2))))
