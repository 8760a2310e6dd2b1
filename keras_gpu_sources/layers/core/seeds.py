"""Where a call's random numbers start, so that no thread, process or sample repeats another's."""

import hashlib
import multiprocessing
from typing import Any

from keras import ops

from keras_gpu_sources import current_sample
from keras_gpu_sources.keras_internals import stateless
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Tensor


def next_state(layer: Any) -> Tensor:
    """The two integers that this call of a random layer draws from."""
    if current_sample.get() is None or stateless.is_active():
        return native.advance(layer.generator.state)

    def for_this_call() -> Tensor:
        sample = current_sample.get()
        if sample is None:  # compiled for a sample, and now called outside a source
            return native.cast(native.advance(layer.generator.state), "int32")
        # Each worker may hold its own copy of the layer. The copies' states differ, and with
        # `seed=None` their seeds too, so neither is used. Unseeded layers share one count, which
        # keeps them apart, and a seeded one has its own, so that it depends on no other layer.
        call = sample.count_call(None if layer.seed is None else layer)
        words = _hashed(int(sample.seed), int(sample.number), layer.seed, call)
        return ops.convert_to_tensor(words, "int32")

    state = native.at_each_call(for_this_call)
    if state is None:
        raise RuntimeError(
            f"`{layer.name}` is in a compiled loop or a `Dataset.map` inside a `SampleSource`'s "
            "function, where it cannot follow the sample, so workers would repeat each other's "
            "draws. Call it outside the loop, or in the model."
        )
    return state


def parent_process() -> int | None:
    """The id of the process that started this one as a worker, if one did."""
    parent = multiprocessing.parent_process()
    return None if parent is None else parent.pid


def worker_salt(parent_when_made: int | None) -> int:
    """0 where a layer was made. In each worker that inherited a copy of it, another number."""
    if parent_process() == parent_when_made or current_sample.get() is not None:
        return 0
    # Names count up, as in "ForkPoolWorker-3", so the next epoch's workers differ too.
    return _hashed(multiprocessing.current_process().name)[0]


def _hashed(*values: Any) -> list[int]:
    digest = hashlib.blake2b(repr(values).encode(), digest_size=8).digest()
    return [int.from_bytes(digest[at : at + 4], "little", signed=True) for at in (0, 4)]
