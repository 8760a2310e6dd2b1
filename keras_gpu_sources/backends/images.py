"""The few image primitives that each framework does its own way, for the active one.

`ops/` is written in `keras.ops` and these. They exist where `keras.ops` would narrow a dtype,
refuse an empty tensor, add a pass over the pixels, or miss the framework's fast kernel.
"""

import importlib
from typing import Any

import keras

_BACKEND = keras.config.backend()
if _BACKEND not in ("tensorflow", "jax", "torch"):
    raise ImportError(
        "The image layers need Keras on TensorFlow, JAX or torch. Set KERAS_BACKEND to one of "
        f"them before importing Keras. Received: backend={_BACKEND!r}"
    )

native: Any = importlib.import_module(f"{__name__}_{_BACKEND}")
