"""A callback that tells whether the model waits for its data."""

import dataclasses
import time
from typing import Any

import keras

from keras_gpu_sources.keras_internals import keras_call
from keras_gpu_sources.sources.source import Source, reader_of


class SourceStats(keras.callbacks.Callback):
    """Adds `data_wait` and `samples_per_second` to each epoch's logs.

    `data_wait` is the share of the epoch, from 0 to 1, for which the training loop was blocked on
    the source. Validation does not count. The first epoch includes compilation. A source with
    `drop_nonfinite=True`, or one that is made of such a source, also gets `nonfinite_share`: the
    share of the epoch's new rows that were replaced.

    Args:
        source: The source that `fit` trains on, or that `FillVariables` reads.
    """

    def __init__(self, source: Source) -> None:
        super().__init__()
        reader = reader_of(source)
        self._meter = reader.state.meter
        self._drops = any(each.state.drops_nonfinite for each in reader.tree())
        self._before = dataclasses.replace(self._meter)
        self._began = self._validation_began = self._validation_seconds = 0.0

    def set_params(self, params: dict[str, Any]) -> None:
        super().set_params(params)
        # A logger that stood earlier in the list would have written its line already.
        keras_call.run_first(self)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._before = dataclasses.replace(self._meter)
        self._began, self._validation_seconds = time.perf_counter(), 0.0

    def on_test_begin(self, logs: Any = None) -> None:
        self._validation_began = time.perf_counter()

    def on_test_end(self, logs: Any = None) -> None:
        self._validation_seconds += time.perf_counter() - self._validation_began

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        seconds = time.perf_counter() - self._began - self._validation_seconds
        rows = self._meter.rows - self._before.rows
        if not rows:
            raise ValueError(
                "SourceStats saw no batch from its source in this `fit`. Give it the source that "
                "`fit` trains on."
            )
        if logs is not None:
            logs["data_wait"] = (self._meter.seconds_waited - self._before.seconds_waited) / seconds
            logs["samples_per_second"] = rows / seconds
            if self._drops:
                dropped = self._meter.rows_dropped - self._before.rows_dropped
                tested = self._meter.rows_tested - self._before.rows_tested
                logs["nonfinite_share"] = dropped / max(tested, 1)
