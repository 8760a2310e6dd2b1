"""How Keras's preprocessing layers tell that Grain is calling them."""

import sys

import keras
from keras.src.utils import backend_utils


def is_in_grain() -> bool:
    """Whether a Grain dataset or loader is on this thread's stack."""
    if "grain" not in sys.modules:
        return False
    if keras.config.backend() == "torch" and sys.modules["torch"].compiler.is_compiling():
        return False  # a look at the frames would break the graph
    return backend_utils.in_grain_data_pipeline()
