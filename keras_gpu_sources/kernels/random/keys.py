"""Keys for `kgs.random`. Their bits are frozen: a change here changes every user's data."""

import hashlib
import struct
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

KEY_DTYPE = np.dtype([("bits", np.uint64), ("offset", np.uint64)])  # as in memory
_KEY = b"kgs.key"


class Key(NamedTuple):
    """Names one stream of random numbers. Pass it to a kernel like any other argument."""

    # NumPy scalars, because Numba types a Python int by its value and would compile twice.
    bits: np.uint64
    offset: np.uint64


def make_key(seed: int, step: int, index: int, offset: int) -> Key:
    """Returns the key of call `index` within `step`, for a shard whose first row is `offset`."""
    if not 0 <= offset < 2**44:
        raise ValueError(f"The first row must be in [0, 2**44). Received: offset={offset}")
    return Key(np.uint64(_digest(_KEY, seed, step, index)), np.uint64(offset))


def bits_of(seed: int, steps: range, index: int) -> np.ndarray:
    """The `bits` of `make_key` for many steps, in a fraction of the time."""
    pack, blake2b = struct.Struct("<3Q").pack, hashlib.blake2b
    digests = [
        blake2b(pack(seed, step, index), digest_size=8, person=_KEY).digest() for step in steps
    ]
    return np.frombuffer(b"".join(digests), "<u8")


def make_seed(seed: int, step: int, offset: int) -> int:
    """Returns a seed for another library: it fits an int64, and is independent of every key."""
    return _digest(b"kgs.seed", seed, step, offset) >> 1


def make_keras_seed(step_seed: int, index: int) -> int:
    """Returns 64 bits for use `index` of a Keras seed, where `make_seed` has given `step_seed`."""
    return _digest(b"kgs.keras", step_seed, index, 0)


def _digest(purpose: bytes, *numbers: int) -> int:
    try:
        message = struct.pack("<3Q", *numbers)
    except struct.error:
        raise ValueError(
            f"A seed, step or index must be an integer in [0, 2**64). Received: {numbers}"
        ) from None
    digest = hashlib.blake2b(message, digest_size=8, person=purpose).digest()
    return int.from_bytes(digest, "little")


class PerStepValue(ABC):
    """A number or a key that is another at each step."""

    @abstractmethod
    def example(self) -> Any:
        """One of its values."""
