"""Takes a source's batches past the `device_put` that Keras's JAX trainer gives every batch.

They are on their device already, and for a small model that call is a fifth of a step.
"""

from types import FrameType
from typing import Any

import keras

from keras_gpu_sources.keras_internals import epoch_iterator


def pass_batches_straight(frame: FrameType) -> None:
    """For the epoch iterator in `frame`. Keras 3.13 has no such call, nor the method named here."""
    if hasattr(frame.f_locals["self"], "_one_batch_ahead_iterator"):
        epoch_iterator.extend(frame, _Straight)


class _Straight:
    def _get_iterator(self: Any) -> Any:
        import jax

        if self.steps_per_execution > 1 or keras.distribution.distribution() is not None:
            return super()._get_iterator()  # type: ignore[misc]
        batches = self.data_adapter.get_jax_iterator()
        is_cpu = jax.default_backend() == "cpu"
        return batches if is_cpu else self._one_batch_ahead_iterator(batches)
