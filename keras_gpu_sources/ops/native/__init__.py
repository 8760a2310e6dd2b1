"""The image primitives of the active framework. `interface.py` says what each does."""

import importlib
from typing import TYPE_CHECKING

import keras

from keras_gpu_sources.ops.native.interface import Primitives

if TYPE_CHECKING:  # mypy holds each module to the interface
    from keras_gpu_sources.ops.native import jax, tensorflow, torch

    _JAX: Primitives = jax
    _TENSORFLOW: Primitives = tensorflow
    _TORCH: Primitives = torch

_BACKEND = keras.config.backend()
if _BACKEND not in ("tensorflow", "jax", "torch"):
    raise ImportError(
        "The image layers need Keras on TensorFlow, JAX or torch. Set KERAS_BACKEND to one of "
        f"them before importing Keras. Received: backend={_BACKEND!r}"
    )

native: Primitives = importlib.import_module(f"{__name__}.{_BACKEND}")
