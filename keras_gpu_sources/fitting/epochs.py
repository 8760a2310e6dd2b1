"""Yields the batches for one epoch of `fit`, or for one call of `evaluate` or `predict`."""

import contextlib
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import keras

from keras_gpu_sources.compiled import step as compiled_step
from keras_gpu_sources.feed.reader import Reader
from keras_gpu_sources.feed.schedule import Around, FitStart
from keras_gpu_sources.feed.steps import ReadOptions
from keras_gpu_sources.fitting import refusals
from keras_gpu_sources.fitting.refusals import FitRules
from keras_gpu_sources.handover.base import active_handover
from keras_gpu_sources.keras_internals import jax_state, own_function
from keras_gpu_sources.keras_internals.errors import KerasChangedError
from keras_gpu_sources.keras_internals.keras_call import KerasCall


class Epoch:
    """`validation` is the reader of `fit`'s validation data, if they are a source."""

    def __init__(self, reader: Reader, call: KerasCall, validation: Reader | None) -> None:
        refusals.check_arguments(reader, call, validation)
        self._reader, self._call = reader, call
        self._rules = FitRules(_needs_targets(call), needs_rows=call.method != "predict")
        self._stages: list[Any] = [self._rules]
        if call.class_weight is not None:
            from keras_gpu_sources.fitting.class_weights import ClassWeights

            self._stages.append(ClassWeights(call.class_weight, call.model.loss))
        self._is_training = call.method == "fit" and not call.is_building
        self._placement = reader.placement(call.model, call.method == "fit")
        self._variables = jax_state.variables_of(call)
        # An epoch is a pass unless it is given another length, which Keras rounds up to executions.
        is_pass = call.data.steps in (None, 0, reader.num_batches)
        self._length = (reader.num_batches if is_pass else call.steps_run) or 0
        if self._is_training and call.fit and call.epoch == call.epochs.start:
            start = FitStart(call.fit.initial_epoch, call.epoch, call.fit.backup_dir)
            reader.schedule.begin_fit(reader.hooks, start, self._length)
            if validation is not None:
                refusals.check_validation(reader, validation, self._length * len(call.epochs))
        self.executions = self._executions()

    def batches(self) -> Iterator[Any]:
        reader, call, variables = self._reader, self._call, self._variables
        if call.is_building:
            return self._for_building()
        options = ReadOptions(
            self._placement,
            reader.prefetch,
            self._stages,
            batches_held=call.steps_per_execution,
            is_for_compiled_step=not _is_eager(call.model) and own_function.is_stock(call),
            may_substitute=call.method != "predict",
        )
        if variables is None:
            return self._read(options)
        if reader.prefetch:
            return self._beside_the_model(options, variables)
        return _lending_the_model(self._read(options), variables)

    def end(self) -> None:
        if self._is_training:
            variables = self._variables
            with variables.lent_after_the_steps() if variables else contextlib.nullcontext():
                self._reader.schedule.end_epoch(self._reader.hooks)

    def _steps_to_read(self) -> range:
        schedule, is_predicting = self._reader.schedule, self._call.method == "predict"
        steps = schedule.begin_prediction() if is_predicting else schedule.current_pass()
        return steps[: self._length]

    def _read(self, options: ReadOptions, around: Around = contextlib.nullcontext) -> Iterator[Any]:
        if self._is_training:
            return self._reader.train(self._length, options, around)
        return self._reader.read(self._steps_to_read(), options)

    def _for_building(self) -> Iterator[Any]:
        placement = active_handover().placement_for_building(self._placement)
        options = ReadOptions(placement, stages=self._stages)
        (batch,) = self._reader.read(self._reader.schedule.current_pass()[:1], options)
        # Keras may take a whole execution, and one more ahead. It trains on none of them.
        yield from itertools.repeat(batch, 2 * self._call.steps_per_execution + 1)
        raise KerasChangedError("it reads on and on to build the model")

    def _beside_the_model(
        self, options: ReadOptions, variables: jax_state.Variables
    ) -> Iterator[Any]:
        """With prefetch, only the hooks can use the model, and the routine for the first batch."""
        variables.begin()
        with variables.lent_beside_prefetch():
            self._rules.after_first = variables.require_not_run
        try:
            yield from self._read(options, variables.lent_beside_prefetch)
        except Exception as error:
            jax_state.explain(error)
            raise

    def _executions(self) -> own_function.Executions | None:
        """What takes the place of `batches` if the routine can run in the model's compiled step."""
        reader, call = self._reader, self._call
        if not (reader.steps.is_compiled and own_function.can_replace(call)):
            return None
        if _is_eager(call.model):
            warnings.warn(
                "This model runs eagerly, so the source's compiled=True gains nothing. Compile the "
                "model without `run_eagerly=True`, and on JAX without `jit_compile=False`.",
                stacklevel=2,
            )
        if _is_eager(call.model) or not compiled_step.HAS_LOOP:
            return None
        from keras_gpu_sources.compiled.step.executions import Executions
        from keras_gpu_sources.compiled.step.tracing import Tracer

        own_function.require_stock(call)
        if self._is_training:
            runs = reader.schedule.training_runs(reader.hooks, self._length, contextlib.nullcontext)
        else:
            runs = iter([self._steps_to_read()])
        tracer = Tracer(reader, self._placement, self._stages)
        return Executions(call, runs, tracer, self._rules.require)


def _is_eager(model: Any) -> bool:
    return model.run_eagerly or (keras.config.backend() == "jax" and not model.jit_compile)


def _lending_the_model(batches: Iterator[Any], variables: jax_state.Variables) -> Iterator[Any]:
    """With no prefetch, the hooks and the routine all run while the trainer waits."""
    variables.begin()
    while True:
        with variables.lent():
            batch = next(batches, None)
        if batch is None:
            return
        yield batch


def _needs_targets(call: KerasCall) -> bool:
    """Whether Keras's own step will pass `y` to a loss. A model's own step may do without."""
    step = {"fit": "train_step", "evaluate": "test_step"}.get(call.method)
    if step is None or not call.has_compiled_loss:
        return False
    methods = (getattr(call.model, step), call.model.compute_loss)
    return all(getattr(method, "__module__", "").startswith("keras.") for method in methods)
