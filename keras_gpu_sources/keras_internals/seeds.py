"""A seed for `keras.random` that has no variable. Keras asks a `SeedGenerator` only for `next`."""

from collections.abc import Callable
from typing import Any

import keras


class KerasSeed(keras.random.SeedGenerator):
    def __init__(self, next_words: Callable[[], Any]) -> None:
        self._next_words = next_words
        self._initial_seed = 0  # with None, torch's dropout would use its global generator

    def next(self, ordered: bool = True) -> Any:
        """Two 32-bit integers, which are new at each call."""
        return self._next_words()
