"""A launch, and a loop of steps, on the active framework. `interface.py` says what each does."""

import importlib
from typing import TYPE_CHECKING

import keras

from keras_gpu_sources.compiled.backends.interface import Compiler, Launcher

if TYPE_CHECKING:  # mypy holds each module to its interface
    from keras_gpu_sources.compiled.backends import jax, tensorflow, torch

    _JAX: Compiler = jax
    _TENSORFLOW: Compiler = tensorflow
    _TORCH: Launcher = torch

# torch's trainer is a Python loop, so there a routine runs as an ordinary one does.
backend: Compiler = importlib.import_module(f"{__name__}.{keras.config.backend()}")
