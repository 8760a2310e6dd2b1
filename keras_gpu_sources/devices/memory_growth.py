"""Keeps TensorFlow and JAX from taking the GPU memory that a source needs."""

import importlib.util
import os

ADVICE = (
    "TensorFlow and JAX take most of a GPU's memory at their first operation. Import "
    "keras_gpu_sources before that, or start Python with TF_FORCE_GPU_ALLOW_GROWTH=true "
    "(TensorFlow) or XLA_PYTHON_CLIENT_PREALLOCATE=false (JAX)."
)

_JAX_SETTINGS = (
    "XLA_PYTHON_CLIENT_PREALLOCATE",
    "XLA_PYTHON_CLIENT_MEM_FRACTION",
    "XLA_CLIENT_MEM_FRACTION",
    "XLA_PYTHON_CLIENT_ALLOCATOR",
)


def request_memory_growth() -> None:
    """Asks both frameworks to take memory as they need it, unless the user has chosen otherwise.

    This runs at import, because a script builds its model, and so starts the framework, before it
    makes a source. Without CuPy no source can use a GPU, and nothing is changed.
    """
    if importlib.util.find_spec("cupy") is None:
        return
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if not any(name in os.environ for name in _JAX_SETTINGS):
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
