"""Runs the steps that Keras asks for, an execution at a time, in the model's compiled loop."""

import contextlib
import time
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from keras_gpu_sources.compiled.step.loops import loops
from keras_gpu_sources.compiled.step.tracing import Tracer
from keras_gpu_sources.feed.feed import Feed
from keras_gpu_sources.feed.fit_rules import FitRules
from keras_gpu_sources.handover.base import Placement
from keras_gpu_sources.keras_internals import jax_state, own_function
from keras_gpu_sources.keras_internals.keras_call import KerasCall

# Each length of loop is a compile. Beyond so many, a new length runs as powers of two.
_FREE_LENGTHS = 3
_WITHIN_AN_EPOCH = "within an epoch, so the latest steps may have used old values"


class Executions:
    """`runs` gives the steps, in a range for each pass, and fires the source's hooks between."""

    def __init__(
        self,
        feed: Feed,
        call: KerasCall,
        placement: Placement,
        runs: Iterator[range],
        tracer: Tracer,
        rules: FitRules,
    ) -> None:
        self._feed, self._call, self._placement = feed, call, placement
        self._runs, self._tracer, self._rules = runs, tracer, rules
        self._variables = jax_state.Variables(call) if jax_state.takes_variables(call) else None
        self._steps = range(0)  # left of this pass
        self._parts_run: int | None = None  # with this trace, if it still stands
        self._left_in_epoch = call.steps_run
        if self._variables:
            self._variables.begin()

    def run(self, stock: Callable[..., Any], state: Any) -> Any:
        left = whole = self._call.steps_per_execution
        try:
            while left and (steps := self._next_steps(left)):
                logs = self._run_part(stock, state, steps)
                left -= len(steps)
        except BaseException:
            if self._variables:
                self._variables.rescue()
            raise
        if left == whole:
            raise StopIteration
        return logs if state is None else (logs, state)

    def end_epoch(self) -> None:
        """A callback may now change the routine, so the next epoch traces it anew."""
        is_cut_short, self._parts_run = self._parts_run is not None, None
        self._left_in_epoch = self._call.steps_run
        if is_cut_short:
            variables = self._variables
            with variables.lent_after_the_steps() if variables else contextlib.nullcontext():
                self._tracer.require_unchanged(_WITHIN_AN_EPOCH)

    def _next_steps(self, most: int) -> range:
        if not self._steps:
            with self._lent():  # for the hooks
                self._steps = next(self._runs, range(0))
        steps, self._steps = self._steps[:most], self._steps[most:]
        if not steps:
            return steps
        if self._left_in_epoch is not None:
            self._left_in_epoch -= len(steps)
        is_last = not self._steps or self._left_in_epoch == 0
        if self._parts_run is None:
            with self._lent():
                self._tracer.begin(steps.start)
            self._rules.require(*self._tracer.trace.returned, steps.start)
            self._warn_of_frozen_weights()
        # Ever more rarely, so that a callback which changes the routine is found early and cheaply.
        elif is_last or self._parts_run.bit_count() == 1:
            with self._lent():
                self._tracer.require_unchanged(_WITHIN_AN_EPOCH)
        self._parts_run = None if is_last else (self._parts_run or 0) + 1
        return steps

    def _warn_of_frozen_weights(self) -> None:
        """With one execution in an epoch, no later trace would show that they have changed."""
        read, call = self._tracer.variables_read, self._call
        is_frozen = read and self._variables and call.method == "fit"
        if is_frozen and not read.isdisjoint(map(id, call.model.trainable_variables)):
            warnings.warn(
                "The routine reads weights of the model that is being trained. With compiled=True "
                "on JAX it sees them as they were when the epoch began. Use compiled=False with "
                "prefetch=0 to see each step's.",
                stacklevel=2,
            )

    def _run_part(self, stock: Callable[..., Any], state: Any, steps: range) -> Any:
        tracer, call, began = self._tracer, self._call, time.perf_counter()
        tables = tracer.tables(steps)
        if call.method == "fit":
            self._feed.note_made(steps, time.perf_counter() - began)
        if (entry := tracer.program.loops.get(stock)) is None:
            model, method = weakref.proxy(call.model), call.method
            loop = loops.loop(
                call.model,
                lambda *args: own_function.step_of(model, method)(*args),
                tracer.program.make,
                self._placement,
            )
            entry = tracer.program.loops[stock] = loop, set[int]()
        loop, lengths = entry
        with tracer.tracing():
            while left := len(tables[0]):
                is_free = left in lengths or left == call.steps_per_execution
                length = (
                    left if is_free or len(lengths) < _FREE_LENGTHS else 1 << left.bit_length() - 1
                )
                lengths.add(length)
                logs = loop(state, [table[:length] for table in tables], tracer.constants)
                tables = [table[length:] for table in tables]
        return logs

    def _lent(self) -> contextlib.AbstractContextManager[None]:
        return self._variables.lent() if self._variables else contextlib.nullcontext()
