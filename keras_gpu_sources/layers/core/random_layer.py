"""The base of layers that draw: the seed, `p`, and saving both."""

import zlib
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gpu_sources import arguments
from keras_gpu_sources.layers.core import seeds
from keras_gpu_sources.layers.core.base import ImageLayer
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.tensors import Scalar, Tensor

_SEED_STATE = "seed_state"


class RandomLayer(ImageLayer):
    """A parameter draw for each sample, followed by a pure function."""

    follows_training = True
    factor_is_chance = False  # whether `factor` is a chance of a change, or a range of them

    def __init__(self, *, seed: int | None = None, p: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.p = arguments.number("p", p, 0.0, 1.0)
        self.seed = None if seed is None else arguments.integer("seed", seed)
        # Some backends keep the state in int32.
        self.generator = keras.random.SeedGenerator(
            None if self.seed is None else self.seed % 2**31
        )
        self._class_salt = zlib.crc32(type(self).__name__.encode())
        self._parent_process = seeds.parent_process()

    def set_apart(self, taken: set[tuple[int, int]]) -> None:
        """Draw unlike the layers that have `taken` this seed and class, and join them."""
        if self.seed is None:
            return
        while (key := (self.seed % 2**31, self._class_salt)) in taken:
            self._class_salt = zlib.crc32(b"again", self._class_salt)
        taken.add(key)

    def start_draws(
        self, count: Scalar, frames: Scalar = None, kind: type[Draws] = Draws
    ) -> tuple[Draws, Tensor | None]:
        """This call's random numbers, and which samples to change: None for all of them.

        For clips, both have a sample's entry once for each of its `frames`.
        """
        chance = self.p
        if self.factor_is_chance:
            # Keras draws a chance from `factor` and then tosses a coin: one toss at the mean.
            low, high = (self.factor,) * 2 if isinstance(self.factor, int | float) else self.factor
            chance *= (low + high) / 2
        salt = self._class_salt + seeds.worker_salt(self._parent_process)
        draws = kind(seeds.next_state(self), salt, count, frames)
        changed = draws.chance(chance)  # drawn even so, so that `p` moves no other draw
        return draws, None if chance == 1 else changed

    # Keras leaves seed state out of its files, so a resumed run would repeat its augmentations.
    # The key is optional, so that files written with Keras's layers load too.

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        store[_SEED_STATE] = ops.convert_to_numpy(self.generator.state).astype("int64")

    def load_own_variables(self, store: Any) -> None:
        saved = {key: store[key] for key in store.keys()}  # noqa: SIM118 (not a dict)
        if _SEED_STATE in saved:
            state = self.generator.state
            state.assign(np.array(saved.pop(_SEED_STATE)).astype(state.dtype))
        super().load_own_variables(saved)
