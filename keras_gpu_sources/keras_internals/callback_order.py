"""A callback's place in the list that Keras runs."""

import sys
from typing import Any

import keras

from keras_gpu_sources.keras_internals.errors import KerasChangedError


def run_first(callback: Any) -> None:
    """Moves a callback to the front of the list that is calling its `set_params`."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_locals.get("self") is callback:  # a subclass's `set_params`
        frame = frame.f_back
    caller = frame.f_locals.get("self")
    callbacks = getattr(caller, "callbacks", None)
    if isinstance(caller, keras.callbacks.CallbackList) and isinstance(callbacks, list):
        callbacks.insert(0, callbacks.pop(callbacks.index(callback)))
    elif frame.f_globals.get("__name__", "").startswith("keras."):  # a user's loop has no list
        raise KerasChangedError("`set_params` no longer comes from a list in `CallbackList`")
