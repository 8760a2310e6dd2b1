"""Traces a routine, finds the compiled program for that trace, and makes sure that it is right."""

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from keras_gpu_sources.compiled.step import comparison
from keras_gpu_sources.compiled.step.in_step import InStep, NeedsTensors
from keras_gpu_sources.compiled.step.loops import loops
from keras_gpu_sources.compiled.step.step_numbers import Moment
from keras_gpu_sources.compiled.step.storage import Storage
from keras_gpu_sources.compiled.step.tickets import MOST_WORDS, Tickets
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.feed import Feed
from keras_gpu_sources.feed.runner import OutputHook
from keras_gpu_sources.handover.base import Placement, Tensor, active_handover
from keras_gpu_sources.keras_internals.stateless import NotingScope

_PROGRAMS_KEPT = 8
_STATE = (
    "With compiled=True the routine's Python is traced, and does not run at each step, so its "
    "state would stay frozen. Compute what changes from `batch.step` or `batch.epoch`, draw from "
    "`batch.new_key()`, change attributes only between epochs, or use compiled=False."
)


@dataclasses.dataclass(frozen=True)
class Trace:
    """What the routine does at each step, for as long as its Python state stays as it is."""

    log: Hashable  # its arrays, its launches and the layout of its ticket
    graph: Hashable  # if it uses `keras.ops`, all that the framework has traced
    tickets: Tickets
    residents: list[np.ndarray]
    returned: outputs.Flat  # arrays of the right shapes

    def equals(self, other: "Trace") -> bool:
        def identity(trace: Trace) -> Hashable:
            residents = tuple(map(id, trace.residents))
            return trace.log, trace.graph, trace.tickets.identity(), residents

        return identity(self) == identity(other)


class Program:
    """The compiled routine, and for each model's function the loop that holds it.

    A source keeps its programs. They refer neither to it nor to a model, so both can be freed.
    """

    def __init__(self) -> None:
        self.loops: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._traced: Callable[..., Any] | None = None
        this = weakref.proxy(self)
        self.make = loops.compiled(lambda ticket, constants: this.trace(ticket, constants))

    def trace(self, ticket: Tensor, constants: Sequence[Tensor]) -> Any:
        assert self._traced is not None
        return self._traced(ticket, constants)

    @contextlib.contextmanager
    def tracing(self, traced: Callable[..., Any]) -> Iterator[None]:
        """Within this the framework may trace `make`, as it does whenever it sees fit."""
        self._traced = traced
        try:
            yield
        finally:
            self._traced = None


class Tracer:
    """Traces one routine, for one placement.

    `extend` adds to what the routine returns, as `on_outputs` does for an ordinary batch.
    """

    def __init__(
        self,
        feed: Feed,
        placement: Placement,
        on_outputs: OutputHook | None = None,
        extend: Callable[[Batch, Any], Any] | None = None,
    ) -> None:
        assert feed.traceable is not None
        self._feed, self._placement, self._on_outputs = feed, placement, on_outputs
        routine = self._routine = feed.traceable
        if extend is not None:
            self._routine = lambda batch: extend(batch, routine(batch))
        self._uses_tensors = False
        self.variables_read: set[int] = set()  # by id
        (first, *_), default = placement.replicas, active_handover().default_device()
        if placement.combine is None and first.device != default:
            raise ValueError(
                f"With compiled=True the routine runs where the model does, on {default}. Pass "
                f'device="auto", or compiled=False. Received: device="{first.device}"'
            )

    def begin(self, step: int) -> None:
        """Traces the routine as it is now, for the steps from `step` to the end of its pass."""
        self._step, self.rows = step, self._feed.rows_at(step)
        self.trace = self._trace()
        self.constants = [self._tensors_of(array) for array in self.trace.residents]
        programs, placement = self._feed.programs, self._placement
        key = (self.trace.log, self.trace.graph, placement.replicas, placement.shares)
        self.program = programs.pop(key, None) or self._checked(Program())
        programs[key] = self.program
        if len(programs) > _PROGRAMS_KEPT:
            del programs[next(iter(programs))]
        self.require_unchanged("from one call to the next")

    def require_unchanged(self, when: str) -> None:
        if not self.trace.equals(self._trace()):
            raise RuntimeError(f"What the routine does has changed {when}. {_STATE}")

    def tables(self, steps: range) -> list[np.ndarray]:
        """The tickets of `steps`, for each replica."""
        placement = self._placement
        offsets = [placement.rows(replica, self.rows).start for replica in placement.replicas]
        return [self.trace.tickets.table(steps, offset) for offset in offsets]

    def tracing(self, program: Program | None = None) -> contextlib.AbstractContextManager[None]:
        def traced(ticket: Tensor, constants: Sequence[Tensor]) -> Any:
            batch = self._batch(ticket, constants)
            result = self._run(batch)
            if self._log_of(batch) != self.trace.log:
                raise RuntimeError(
                    f"What the routine does has changed since it was traced. {_STATE}"
                )
            return result

        return (program or self.program).tracing(traced)

    def _trace(self) -> Trace:
        batch, graph = self._batch(), None
        if not self._uses_tensors:
            try:
                self._run(batch)  # a hundred times as fast as the framework's tracing
            except NeedsTensors:
                self._uses_tensors = True
        if self._uses_tensors:

            def traced(ticket: Tensor) -> Any:
                nonlocal batch
                batch = self._batch(ticket)
                return self._run(batch)

            graph = loops.fingerprint(traced, MOST_WORDS)
        tickets = Tickets(batch.packing, self._feed.seed)
        return Trace(self._log_of(batch), graph, tickets, batch.residents, batch.returned)

    def _log_of(self, batch: InStep) -> Hashable:
        if not self._uses_tensors:
            return tuple(batch.log)
        # How often a framework reads an array depends on its caches. Its graph tells the rest.
        residents = tuple((array.shape, array.dtype) for array in batch.residents)
        return tuple(slot[:2] for slot in batch.packing.slots), residents, batch.returned[1]

    def _run(self, batch: InStep) -> Any:
        with self._feed.lock, NotingScope(self.variables_read) as scope:
            result = batch.run(self._routine)
        if scope.state_mapping:
            raise RuntimeError(
                f"The routine changes a Keras variable, as a random layer does. {_STATE} A random "
                "layer belongs in the model, or in `kgs.Augmented`."
            )
        return result

    def _batch(self, ticket: Tensor | None = None, constants: Any = None) -> InStep:
        feed, placement, step = self._feed, self._placement, self._step
        rows = placement.rows(placement.replicas[0], self.rows)
        return InStep(
            len(rows),
            feed.num_batches and step // feed.num_batches,
            Moment(feed.seed, step, rows.start),
            is_shared=placement.shares > 1,
            device=placement.replicas[0].device,
            stamps=feed.residents.kernels,
            ticket=ticket,
            constants=constants,
        )

    def _tensors_of(self, array: np.ndarray) -> list[Tensor]:
        view = Storage.of(array.dtype.newbyteorder("="), is_resident=True).view
        devices = [replica.device for replica in self._placement.replicas]
        return [self._feed.resident_tensor(array, device, self._step, view) for device in devices]

    def _checked(self, program: Program) -> Program:
        """Compares the program's first batch with an ordinary one, on the first replica."""
        step, placement = self._step, self._placement
        first = Placement(placement.replicas[:1], placement.shares)

        def ordinary() -> dict[str, np.ndarray]:
            part = self._feed.make(step, first, on_outputs=self._on_outputs)
            with part.device.activate():
                arrays = list(map(part.device.to_host, part.arrays))
            return dict(zip(outputs.output_names(part.structure), arrays, strict=True))

        expected = ordinary()
        self.require_unchanged("from one call to the next")
        with self.tracing(program):
            ticket = self.tables(range(step, step + 1))[0][0]
            made = program.make(ticket, [tensors[0] for tensors in self.constants])
        comparison.require_alike(outputs.flatten(made)[0], expected, ordinary, step, _STATE)
        return program
