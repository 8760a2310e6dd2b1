"""Keys for `kgs.random`. Their bits are frozen: a change here changes every user's data."""

import hashlib
import struct
from typing import NamedTuple

import numpy as np


class Key(NamedTuple):
    """Names one stream of random numbers. Pass it to a kernel like any other argument."""

    # NumPy scalars, because Numba types a Python int by its value and would compile twice.
    bits: np.uint64
    offset: np.uint64


def make_key(seed: int, step: int, index: int, offset: int) -> Key:
    """Returns the key of call `index` within `step`, for a shard whose first row is `offset`."""
    if not 0 <= offset < 2**44:
        raise ValueError(f"The first row must be in [0, 2**44). Received: offset={offset}")
    return Key(np.uint64(_digest(b"kgs.key", seed, step, index)), np.uint64(offset))


def make_seed(seed: int, step: int, offset: int) -> int:
    """Returns a seed for another library: it fits an int64, and is independent of every key."""
    return _digest(b"kgs.seed", seed, step, offset) >> 1


def _digest(purpose: bytes, *numbers: int) -> int:
    try:
        message = struct.pack("<3Q", *numbers)
    except struct.error:
        raise ValueError(
            f"A seed, step or index must be an integer in [0, 2**64). Received: {numbers}"
        ) from None
    digest = hashlib.blake2b(message, digest_size=8, person=purpose).digest()
    return int.from_bytes(digest, "little")
