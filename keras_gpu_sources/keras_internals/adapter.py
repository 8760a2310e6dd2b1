"""A `PyDataset` that Keras reads directly, with no `tf.data` or host array in between."""

import itertools
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import keras

from keras_gpu_sources.keras_internals import keras_call
from keras_gpu_sources.keras_internals.keras_call import KerasCall

_SHARED_NAMES = frozenset(("on_epoch_begin", "on_epoch_end", "num_batches"))


class _Loader:
    def __init__(self, batches: Callable[[], Iterator[Any]]) -> None:
        self._batches = batches

    def __iter__(self) -> Iterator[Any]:
        return self._batches()


class DirectDataset(keras.utils.PyDataset, keras_call.DataAdapter):
    """Keras takes a data adapter as it is, so this class is its own."""

    builtin_prefetch = True

    def _batches_for(self, call: KerasCall) -> Iterator[Any]:
        """The batches for one of Keras's iterators."""
        raise NotImplementedError

    def _epoch_trained(self, call: KerasCall) -> None:
        """Called when `fit` has run the last step of an epoch."""
        raise NotImplementedError

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattribute__(self, name: str) -> Any:
            # `PyDataset` and the adapter share these names, but not their meanings. Keras calls
            # the hooks at every reset and validation too, so it must not reach a subclass's.
            if name in _SHARED_NAMES and keras_call.is_epoch_iterator(frame := sys._getframe(1)):
                if name == "num_batches":
                    return self._length_for_keras(keras_call.training_steps_given(frame))
                if name == "on_epoch_end" and keras_call.is_end_of_epoch(frame):
                    return self._end_of_keras_epoch
                return lambda: None
            return object.__getattribute__(self, name)

    def _length_for_keras(self, steps_per_epoch: int | None) -> int | None:
        # Epochs of another length run on from one pass into the next, and never out of data.
        return self.num_batches if steps_per_epoch in (None, 0, self.num_batches) else None

    def _end_of_keras_epoch(self) -> None:
        call = KerasCall.find()
        if call.method == "fit" and not call.is_look:
            self._epoch_trained(call)

    def _read(self, group: int | None = None) -> Iterator[Any]:
        # A generator, so nothing happens until it is read: Keras makes some that it never reads.
        call = KerasCall.find()
        try:
            batches = self._batches_for(call)
            if group is None or call.is_look:
                yield from batches
            else:
                while chunk := list(itertools.islice(batches, group)):
                    yield keras_call.unstacked_batches(chunk)
        except GeneratorExit:
            raise
        except BaseException:
            keras_call.restore_jax_variables(call, for_good=True)
            raise

    def get_tf_dataset(self) -> Any:
        from keras_gpu_sources.handover.tensorflow import EagerDataset

        return EagerDataset(self._read)

    def get_jax_iterator(self, super_batch: int | None = None) -> Iterator[Any]:
        return self._read(super_batch)

    def get_torch_dataloader(self) -> Any:
        return _Loader(self._read)

    def get_numpy_iterator(self) -> NoReturn:
        raise NotImplementedError(
            "Keras asked for this source's batches as host arrays, which it does for "
            "ModelParallel on torch and on backends other than tensorflow, jax and torch. Use one "
            "of those backends, and on torch DataParallel."
        )
