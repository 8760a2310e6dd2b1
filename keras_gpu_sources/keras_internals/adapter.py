"""A `PyDataset` that Keras reads directly, with no `tf.data` or host array in between."""

import itertools
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import keras

from keras_gpu_sources.keras_internals import (
    epoch_iterator,
    jax_iterator,
    jax_state,
    keras_call,
    own_function,
)
from keras_gpu_sources.keras_internals.errors import KerasChangedError
from keras_gpu_sources.keras_internals.keras_call import KerasCall

try:
    from keras.src.trainers.data_adapters import data_adapter_utils
    from keras.src.trainers.data_adapters.data_adapter import DataAdapter
except ImportError as error:
    raise KerasChangedError("its DataAdapter class has moved") from error

_SHARED_NAMES = frozenset(("on_epoch_begin", "on_epoch_end", "num_batches"))


def epoch_length(num_batches: int | None, steps_per_epoch: int | None) -> int | None:
    """The length that Keras is told. Epochs that are not passes run on, and never out of data."""
    return num_batches if steps_per_epoch in (None, 0, num_batches) else None


class _Loader:
    def __init__(self, batches: Callable[[], Iterator[Any]]) -> None:
        self._batches = batches

    def __iter__(self) -> Iterator[Any]:
        return self._batches()


class DirectDataset(keras.utils.PyDataset, DataAdapter):
    """Keras takes a data adapter as it is, so this class is its own."""

    builtin_prefetch = True

    def _batches_for(self, call: KerasCall) -> Iterator[Any]:
        """The batches for one of Keras's iterators."""
        raise NotImplementedError

    def __kgs_executions__(self, call: KerasCall) -> own_function.Executions | None:
        """What runs the steps of that iterator itself, if anything does."""
        raise NotImplementedError

    def __kgs_may_run_steps__(self) -> bool:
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
                    keras_call.drop_negative_steps(frame)
                    epoch_iterator.extend(frame, epoch_iterator.ExplainsErrors)
                    jax_iterator.pass_batches_straight(frame)
                    if self.__kgs_may_run_steps__():
                        own_function.take_over(frame)
                    return epoch_length(self.num_batches, keras_call.training_steps_given(frame))
                if name == "on_epoch_end" and keras_call.is_end_of_epoch(frame):
                    return self.__end_of_keras_epoch
                return lambda: None
            return object.__getattribute__(self, name)

    def __end_of_keras_epoch(self) -> None:
        call = KerasCall.find()
        if call.method == "fit" and not call.is_building:
            self._epoch_trained(call)

    def __read(self, group: int | None = None) -> Iterator[Any]:
        # A generator, so nothing happens until it is read: Keras makes some that it never reads.
        call = KerasCall.find()
        try:
            batches = self._batches_for(call)
            if group is None or call.is_building:
                yield from batches
            else:
                while chunk := list(itertools.islice(batches, group)):
                    yield data_adapter_utils.PartialBatchList(chunk)  # that is, not stacked
        except GeneratorExit:
            raise
        except BaseException:
            if jax_state.takes_variables(call):
                jax_state.Variables(call).rescue()
            raise

    def get_tf_dataset(self) -> Any:
        from keras_gpu_sources.handover.tensorflow import EagerDataset

        return EagerDataset(self.__read)

    def get_jax_iterator(self, super_batch: int | None = None) -> Iterator[Any]:
        return self.__read(super_batch)

    def get_torch_dataloader(self) -> Any:
        return _Loader(self.__read)

    def get_numpy_iterator(self) -> NoReturn:
        raise NotImplementedError(
            "Keras asked for this source's batches as host arrays, which it does for "
            "ModelParallel on torch and on backends other than tensorflow, jax and torch. Use one "
            "of those backends, and on torch DataParallel."
        )
