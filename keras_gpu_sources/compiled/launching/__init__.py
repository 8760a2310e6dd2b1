"""A kernel as an operation on backend tensors. `interface.py` says what each module does."""

import importlib
from typing import TYPE_CHECKING

import keras

from keras_gpu_sources.compiled.launching.interface import Launcher

if TYPE_CHECKING:  # mypy holds each module to the interface
    from keras_gpu_sources.compiled.launching import jax, tensorflow, torch

    _JAX: Launcher = jax
    _TENSORFLOW: Launcher = tensorflow
    _TORCH: Launcher = torch

launcher: Launcher = importlib.import_module(f"{__name__}.{keras.config.backend()}")
