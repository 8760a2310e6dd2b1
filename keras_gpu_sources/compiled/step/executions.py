"""Runs one epoch's steps, an execution at a time, in the model's compiled loop."""

import contextlib
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from keras_gpu_sources.compiled.backends import backend
from keras_gpu_sources.compiled.step.tracing import Tracer
from keras_gpu_sources.devices.base import copy_to_host
from keras_gpu_sources.feed import faults
from keras_gpu_sources.feed.steps import Passes
from keras_gpu_sources.handover.base import Tensor
from keras_gpu_sources.keras_internals import jax_state, own_function
from keras_gpu_sources.keras_internals.keras_call import KerasCall

# Each length of loop is a compile. Beyond so many, a new length runs as powers of two.
_FREE_LENGTHS = 3
_UNREAD_FAULT_CODES = 64  # reading them waits for the device
_WITHIN_AN_EPOCH = "within an epoch, so the latest steps may have used old values"


def _of_one_size(runs: Iterator[range], passes: Passes) -> Iterator[range]:
    """A short last batch has a trace of its own."""
    for steps in runs:
        is_split = len(steps) > 1 and passes.is_short(steps[-1])
        yield from (steps[:-1], steps[-1:]) if is_split else (steps,)


class Executions:
    """`runs` gives the steps, in a range for each pass, and fires the source's hooks between."""

    def __init__(
        self, call: KerasCall, runs: Iterator[range], tracer: Tracer, check: Callable[..., None]
    ) -> None:
        self._call, self._tracer, self._check = call, tracer, check
        self._runs = _of_one_size(runs, tracer.reader.passes)
        self._variables = jax_state.variables_of(call)
        self._steps = range(0)  # left of this run
        self._parts_run: int | None = None  # with this trace, if it still stands
        self._fault_codes: list[tuple[range, Tensor]] = []  # that have yet to be read
        if self._variables:
            self._variables.begin()

    def run(self, stock: Callable[..., Any], state: Any) -> Any:
        left = whole = self._call.steps_per_execution
        try:
            while left and (steps := self._next_steps(left)):
                logs = self._run_part(stock, state, steps)
                left -= len(steps)
            if not self._steps or len(self._fault_codes) >= _UNREAD_FAULT_CODES:
                self._raise_faults()
        except BaseException:
            if self._variables:
                self._variables.rescue()
            raise
        if left == whole:
            raise StopIteration
        return logs if state is None else (logs, state)

    def end_epoch(self) -> None:
        """The checks that the epoch's last step would have brought, if it was cut short."""
        if self._parts_run is not None:
            variables = self._variables
            with variables.lent_after_the_steps() if variables else contextlib.nullcontext():
                self._raise_faults()
                self._tracer.require_unchanged(_WITHIN_AN_EPOCH)

    def _next_steps(self, most: int) -> range:
        if not self._steps:
            with self._lent():  # for the hooks
                self._steps = next(self._runs, range(0))
        steps, self._steps = self._steps[:most], self._steps[most:]
        if not steps:
            return steps
        is_last = not self._steps
        if self._parts_run is None:
            with self._lent():
                self._tracer.begin(steps.start)
            self._check(*self._tracer.trace.returned, steps.start)
            self._refuse_frozen_weights()
        # Ever more rarely, so that a callback which changes the routine is found early and cheaply.
        elif is_last or self._parts_run.bit_count() == 1:
            with self._lent():
                self._tracer.require_unchanged(_WITHIN_AN_EPOCH)
        self._parts_run = None if is_last else (self._parts_run or 0) + 1
        return steps

    def _refuse_frozen_weights(self) -> None:
        """With one execution in an epoch, no later trace would show that they have changed."""
        read, call = self._tracer.variables_read, self._call
        is_frozen = read and self._variables and call.method == "fit"
        if is_frozen and not read.isdisjoint(map(id, call.model.trainable_variables)):
            raise ValueError(
                "The routine reads weights of the model that is being trained. With compiled=True "
                "on JAX it would see them as they were when the epoch began. Use compiled=False "
                "with prefetch=0, or give the routine a copy of the model."
            )

    def _raise_faults(self) -> None:
        unread, self._fault_codes = self._fault_codes, []
        for steps, tensor in unread:
            if code := int(copy_to_host(tensor).max()):
                raise faults.error_of(code, f"one of steps {steps[0]} to {steps[-1]}")

    def _run_part(self, stock: Callable[..., Any], state: Any, steps: range) -> Any:
        tracer, call, began = self._tracer, self._call, time.perf_counter()
        tables = tracer.tables(steps)
        if call.method == "fit":
            meter = tracer.reader.state.meter
            meter.seconds_waited += time.perf_counter() - began
            meter.rows += len(steps) * tracer.rows
            tracer.reader.schedule.advance(len(steps))
        if (entry := tracer.program.loops.get(stock)) is None:
            model, method = weakref.proxy(call.model), call.method
            loop = backend.loop(
                call.model,
                lambda *args: own_function.step_of(model, method)(*args),
                tracer.program.make,
                tracer.placement,
            )
            entry = tracer.program.loops[stock] = loop, set[int]()
        loop, lengths = entry
        with tracer.tracing():
            while left := len(tables[0]):
                is_free = left in lengths or left == call.steps_per_execution
                is_free |= len(lengths) < _FREE_LENGTHS
                lengths.add(length := left if is_free else 1 << left.bit_length() - 1)
                logs, codes = loop(state, [table[:length] for table in tables], tracer.constants)
                self._fault_codes += [(steps, code) for code in codes]
                tables = [table[length:] for table in tables]
        return logs

    def _lent(self) -> contextlib.AbstractContextManager[None]:
        return self._variables.lent() if self._variables else contextlib.nullcontext()
