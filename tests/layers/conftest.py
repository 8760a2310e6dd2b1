import pytest

pytest.register_assert_rewrite("tests.layers.compiled")


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Makes the layers take the ways that they take on a GPU."""
    from keras_gpu_sources.ops.cpu import choice
    from keras_gpu_sources.ops.native import native
    from tests.layers.helpers import BACKEND

    monkeypatch.setattr(choice, "enabled", False)
    if BACKEND == "tensorflow":
        monkeypatch.setattr("tensorflow.config.get_visible_devices", lambda kind: ["a GPU"])
    elif BACKEND == "torch":
        monkeypatch.setattr("torch.Tensor.is_cpu", False)
    else:
        monkeypatch.setattr(native, "by_device", lambda on_cpu, elsewhere, x: elsewhere(x))
