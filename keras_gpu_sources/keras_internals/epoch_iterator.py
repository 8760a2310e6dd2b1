"""Has Keras read a source directly, an epoch at a time, with no `tf.data` or host array between.

Keras takes a `DataAdapter` as it is, and its epoch iterator asks that for `num_batches` first.
`attach` answers, and gives that one iterator an adapter and a class of ours. Keras is not patched.
"""

import contextlib
import functools
import itertools
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Protocol

import keras

from keras_gpu_sources.devices import captures
from keras_gpu_sources.keras_internals import jax_state, keras_call, own_function
from keras_gpu_sources.keras_internals.errors import KerasChangedError
from keras_gpu_sources.keras_internals.keras_call import KerasCall

try:
    from keras.src.trainers.data_adapters import data_adapter_utils
    from keras.src.trainers.data_adapters.data_adapter import DataAdapter
except ImportError as error:
    raise KerasChangedError("its DataAdapter class has moved") from error

_EPOCH_ITERATOR = "keras.src.trainers.epoch_iterator"


class DirectDataset(keras.utils.PyDataset, DataAdapter):
    """A subclass's `num_batches` returns what `attach` does."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise KerasChangedError("its epoch iterator has moved")

    get_tf_dataset = get_jax_iterator = get_torch_dataloader = get_numpy_iterator = _refuse
    del _refuse


class Epoch(Protocol):
    """One epoch of `fit`, or the whole of `evaluate` or `predict`."""

    executions: own_function.Executions | None  # what runs the steps, if the model's own does not

    def batches(self) -> Iterator[Any]: ...

    def end(self) -> None:
        """Called when the model has run the last step."""


def attach(num_batches: int | None, open_epoch: Callable[[KerasCall], Epoch]) -> int | None:
    """Returns `num_batches`, unless Keras's epoch iterator has called the caller."""
    frame = sys._getframe(2)
    if frame.f_globals.get("__name__") != _EPOCH_ITERATOR:
        return num_batches
    iterator = frame.f_locals["self"]
    if not hasattr(iterator, "_enumerate_iterator"):
        raise KerasChangedError("its epoch iterator has no `_enumerate_iterator`")
    # With arrays a negative count means all the data, but Keras would only find their end too late.
    if (iterator.steps_per_epoch or 0) < 0:
        iterator.steps_per_epoch = None
    fit = keras_call.starting_fit()
    if fit and iterator.steps_per_epoch not in (None, 0, num_batches):
        num_batches = None  # epochs that are not passes run on, and never out of data
    iterator.data_adapter = _Adapter(iterator, num_batches, open_epoch, fit)
    iterator.__class__ = _reading_a_source(iterator.__class__)
    return num_batches


@functools.cache
def _reading_a_source(kind: Any) -> type:
    return type(kind.__name__, (_ReadsASource, kind), {})


class _Iterable:
    def __init__(self, batches: Callable[[], Iterator[Any]]) -> None:
        self._batches = batches

    def __iter__(self) -> Iterator[Any]:
        return self._batches()


class _Adapter:
    builtin_prefetch = True

    def __init__(
        self,
        iterator: Any,
        num_batches: int | None,
        open_epoch: Callable[[KerasCall], Epoch],
        fit: keras_call.FitArguments | None,
    ) -> None:
        self.num_batches, self._open_epoch, self._fit = num_batches, open_epoch, fit
        self._iterator = weakref.proxy(iterator)
        self._opened: tuple[KerasCall, Epoch] | None = None

    def open_epoch(self) -> tuple[KerasCall, Epoch]:
        call = KerasCall.read(self._iterator, self._fit)
        self._opened = call, self._open_epoch(call)
        return self._opened

    def on_epoch_begin(self) -> None:
        """Keras calls these two at each reset and validation too. The source's hooks fire apart."""

    def on_epoch_end(self) -> None:
        self._opened = None

    def get_tf_dataset(self) -> Any:
        from keras_gpu_sources.handover.tensorflow import EagerDataset

        return EagerDataset(self.get_jax_iterator)

    def get_torch_dataloader(self) -> Any:
        return _Iterable(self.get_jax_iterator)

    def get_jax_iterator(self, super_batch: int | None = None) -> Iterator[Any]:
        # A generator, so nothing happens until it is read: Keras makes some that it never reads.
        # To build the model, JAX's trainer comes here with no epoch begun.
        call, epoch = self._opened or self.open_epoch()
        try:
            batches = epoch.batches()
            if super_batch is None or call.is_building:
                yield from batches
            else:
                while chunk := list(itertools.islice(batches, super_batch)):
                    yield data_adapter_utils.PartialBatchList(chunk)  # that is, not stacked
        except GeneratorExit:
            raise
        except BaseException:
            jax_state.rescue(call)
            raise

    def get_numpy_iterator(self) -> NoReturn:
        raise NotImplementedError(
            "Keras asked for this source's batches as host arrays, which it does for "
            "ModelParallel on torch and on backends other than tensorflow, jax and torch. Use one "
            "of those backends, and on torch DataParallel."
        )


class _ReadsASource:
    """Goes in front of the class of Keras's epoch iterator."""

    _replaced: own_function.ReplacedFunction | None = None
    _is_in_steps = False

    def _enumerate_iterator(self: Any) -> Iterator[tuple[int, int, Any]]:
        call, epoch = self.data_adapter.open_epoch()
        self._current_iterator = None  # or Keras would go on with the last epoch's
        if epoch.executions and not self._is_in_steps:
            raise KerasChangedError("it no longer runs its steps within `catch_stop_iteration`")
        self._replaced = epoch.executions and own_function.ReplacedFunction(call, epoch.executions)
        for first, last, batches in super()._enumerate_iterator():  # type: ignore[misc]
            yield first, last, self._replaced.install() if self._replaced else batches
        try:
            epoch.end()
        except BaseException:
            jax_state.rescue(call)
            raise

    @contextlib.contextmanager
    def catch_stop_iteration(self: Any) -> Iterator[None]:
        """On TensorFlow and JAX this sees every way out of an epoch's steps."""
        self._is_in_steps = True
        try:
            with captures.explaining(), super().catch_stop_iteration():  # type: ignore[misc]
                yield
                jax_state.wait_for_the_steps()
            if self._replaced:
                self._replaced.executions.end_epoch()
        finally:
            self._is_in_steps = False
            if self._replaced:
                self._replaced.restore()

    def _get_iterator(self: Any) -> Any:
        is_plain = self.steps_per_execution == 1 and keras.distribution.distribution() is None
        if is_plain and keras.config.backend() == "jax":
            # Past the trainer's `device_put`, which for a small model is a fifth of a step.
            return self.data_adapter.get_jax_iterator()
        return super()._get_iterator()  # type: ignore[misc]

    def _one_batch_ahead_iterator(self, batches: Iterator[Any]) -> Iterator[Any]:
        """JAX's trainer would read ahead, to hide an upload that a source does not need."""
        return batches
