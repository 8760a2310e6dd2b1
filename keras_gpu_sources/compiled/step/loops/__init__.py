"""The loop of steps on TensorFlow or JAX. `interface.py` says what each module does."""

import importlib
from typing import TYPE_CHECKING

import keras

from keras_gpu_sources.compiled.step.loops.interface import Loops

if TYPE_CHECKING:  # mypy holds each module to the interface
    from keras_gpu_sources.compiled.step.loops import jax, tensorflow

    _JAX: Loops = jax
    _TENSORFLOW: Loops = tensorflow

loops: Loops = importlib.import_module(f"{__name__}.{keras.config.backend()}")
