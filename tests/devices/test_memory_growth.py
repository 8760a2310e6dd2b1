import os

import pytest

from keras_gpu_sources.devices import memory_growth

pytestmark = pytest.mark.once
TF, JAX = "TF_FORCE_GPU_ALLOW_GROWTH", "XLA_PYTHON_CLIENT_PREALLOCATE"


@pytest.mark.parametrize(
    ("has_cupy", "before", "added"),
    [
        (True, {}, {TF: "true", JAX: "false"}),
        (True, {TF: "false", "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.5"}, {}),
        (False, {}, {}),
    ],
)
def test_growth_is_asked_for_unless_the_user_chose(monkeypatch, has_cupy, before, added):
    monkeypatch.setattr(os, "environ", dict(before))
    monkeypatch.setattr("importlib.util.find_spec", lambda name: has_cupy or None)
    memory_growth.request_memory_growth()
    assert os.environ == before | added
