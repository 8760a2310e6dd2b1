"""`python -m tests.stand_in [pytest arguments]` runs tests/stand_in/inside on the stand-in."""

import importlib.util
import os
import sys
import tempfile
from pathlib import Path

import pytest

from tests.stand_in.install import install

if __name__ == "__main__":
    # The frameworks must keep off a real GPU, if this machine has one.
    os.environ.update(CUDA_VISIBLE_DEVICES="", JAX_PLATFORMS="cpu")
    backends = filter(importlib.util.find_spec, ("jax", "torch", "tensorflow"))
    os.environ["KERAS_BACKEND"] = next(backends)
    with tempfile.TemporaryDirectory() as cache:
        install(cache)
        status = pytest.main([str(Path(__file__).parent / "inside"), *sys.argv[1:]])
    sys.stdout.flush()
    # CuPy's destructors would call into a driver that Python has begun to take apart.
    os._exit(status)
