"""How a finite collection is cut into passes and batches."""

import dataclasses

import numpy as np

from keras_gpu_sources.sources import arguments

# Keeps a seed's permutations apart from its samples' generators.
_PERMUTATION = 1


@dataclasses.dataclass(frozen=True)
class Passes:
    """Passes over `count` items, in batches of `batch_size` of which the last may be short."""

    count: int
    batch_size: int
    num_batches: int

    @classmethod
    def over(cls, count: int, batch_size: int, drop_remainder: bool) -> "Passes":
        batch_size = arguments.batch_size(batch_size)
        if count == 0:
            raise ValueError("The data are empty. A source needs at least one item.")
        if arguments.flag("drop_remainder", drop_remainder) and count < batch_size:
            raise ValueError(
                f"With drop_remainder=True, {count} items make no batch of {batch_size}. Lower "
                "`batch_size`, or keep the remainder."
            )
        return cls(
            count, batch_size, (count + (not drop_remainder) * (batch_size - 1)) // batch_size
        )

    def places(self, step: int) -> range:
        """The places, within its pass, of the items of `step`."""
        start = step % self.num_batches * self.batch_size
        return range(start, min(start + self.batch_size, self.count))

    def permutation(self, seed: int, epoch: int) -> np.ndarray:
        """Which item stands at each place of a shuffled pass."""
        sequence = np.random.SeedSequence(seed, spawn_key=(_PERMUTATION, epoch))
        return np.random.default_rng(sequence).permutation(self.count)
