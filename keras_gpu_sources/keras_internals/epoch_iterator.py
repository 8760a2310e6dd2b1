"""Adds behaviour to the epoch iterator that Keras has made for a source."""

import contextlib
import functools
from collections.abc import Iterator
from types import FrameType
from typing import Any

import keras

from keras_gpu_sources.devices import captures
from keras_gpu_sources.keras_internals.keras_call import trainer_frames


def extend(frame: FrameType, mixin: type) -> None:
    """Puts `mixin` in front of the class of the epoch iterator in `frame`."""
    iterator = frame.f_locals["self"]
    if not isinstance(iterator, mixin):
        iterator.__class__ = _with(mixin, iterator.__class__)


@functools.cache
def _with(mixin: type, kind: Any) -> type:
    return type(kind.__name__, (mixin, kind), {})


class ExplainsErrors:
    """Keras runs all steps within this method, so it sees the errors of the model's own step."""

    @contextlib.contextmanager
    def catch_stop_iteration(self) -> Iterator[None]:
        with captures.explaining(), super().catch_stop_iteration():  # type: ignore[misc]
            yield
            if keras.config.backend() == "jax":
                import jax

                # A step that fails on JAX raises only when its result is read, and Keras ignores
                # an error in reading the logs: `fit` would return, with unreadable weights.
                jax.block_until_ready(next(trainer_frames()).f_locals.get("logs"))
