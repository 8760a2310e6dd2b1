"""Traces a routine, finds the compiled program for that trace, and makes sure that it is right."""

import contextlib
import functools
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_gpu_sources.compiled.backends import backend
from keras_gpu_sources.compiled.step.in_step import InStep, NeedsTensors, Storage
from keras_gpu_sources.compiled.step.step_args import MOST_WORDS, ArgsLayout
from keras_gpu_sources.devices.base import Device, DeviceName, copy_to_host
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.reader import Reader
from keras_gpu_sources.feed.runtime import Constant
from keras_gpu_sources.feed.steps import ReadOptions
from keras_gpu_sources.handover.base import Placement, Tensor, active_handover
from keras_gpu_sources.keras_internals.stateless import NotingScope

# Atomics add in any order. A last bit can tip a comparison over, so a rare cell may differ by more.
_TOLERANCE, _SHARE_OF_OUTLIERS = 1e-4, 1e-3
_PROGRAMS_KEPT = 8
_STATE = (
    "With compiled=True the routine's Python is traced, and does not run at each step, so its "
    "state would stay frozen. Compute what changes from `batch.step` or `batch.epoch`, draw from "
    "`batch.new_key()`, change attributes only between epochs, or use compiled=False."
)


def _difference(got: np.ndarray, expected: np.ndarray) -> str | None:
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return f"{got.dtype} {got.shape} in place of {expected.dtype} {expected.shape}"
    if got.tobytes() == expected.tobytes():
        return None
    if got.dtype.kind in "biu":
        wrong = got != expected
    else:
        tolerance = _TOLERANCE if got.dtype.itemsize > 2 else 2**-6
        got, expected = got.astype(np.complex128), expected.astype(np.complex128)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        wrong = ~np.isclose(got, expected, rtol=0, atol=tolerance * scale, equal_nan=True)
    count, size = np.count_nonzero(wrong), wrong.size
    return f"{count} of {size} cells differ" if count > _SHARE_OF_OUTLIERS * size else None


class Trace(NamedTuple):
    """What the routine does at each step, for as long as its Python state stays as it is."""

    log: Hashable  # its arrays, its launches and the layout of its step's arguments
    graph: Hashable  # if it uses `keras.ops`, all that the framework has traced
    layout: ArgsLayout
    data: Callable[[Device], list[Constant]] | None  # that it gathers from
    residents: list[np.ndarray]
    returned: outputs.Flat  # arrays of the right shapes

    def identity(self) -> Hashable:
        return self.log, self.graph, self.layout.identity(), tuple(map(id, self.residents))


class Program:
    """The compiled routine, and for each model's function the loop that holds it.

    A source keeps its programs. They refer neither to it nor to a model, so both can be freed.
    """

    def __init__(self) -> None:
        self.loops: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self.traced: Any = None  # set while the framework may trace `make`, as it sees fit
        this = weakref.proxy(self)
        self.make = backend.compiled(lambda args, constants: this.traced(args, constants))


class Tracer:
    """Traces one routine, for one placement. Of `stages`, only those with `add_traced` enter."""

    def __init__(self, reader: Reader, placement: Placement, stages: Sequence[Any] = ()) -> None:
        self.reader, self.placement, self._stages = reader, placement, stages
        self._runtime, self._routine = reader.runtime, reader.steps.traceable(reader.runtime)
        self._uses_tensors = False
        self.variables_read: set[int] = set()  # by id
        (first, *_), default = placement.replicas, active_handover().default_device()
        if placement.combine is None and first.device != default:
            raise ValueError(
                f"With compiled=True the routine runs where the model does, on {default}. Pass "
                f'device="auto", or compiled=False. Received: device="{first.device}"'
            )

    def begin(self, step: int) -> None:
        """Traces the routine as it is now, for the steps of this pass that have `step`'s rows."""
        self._step, self.rows = step, self.reader.passes.rows_at(step)
        self.trace = self._trace()
        on_each = [self._constants_on(replica.device) for replica in self.placement.replicas]
        self.constants = list(map(list, zip(*on_each, strict=True)))
        programs: dict[Hashable, Program] = self._runtime.keep("programs", dict)
        placement = self.placement
        key = (self.trace.log, self.trace.graph, placement.replicas, placement.shares)
        is_new = key not in programs
        self.program = Program() if is_new else programs.pop(key)
        if is_new:
            self._compare_with_ordinary()
        programs[key] = self.program
        if len(programs) > _PROGRAMS_KEPT:
            del programs[next(iter(programs))]
        self.require_unchanged("from one call to the next")

    def require_unchanged(self, when: str) -> None:
        if self.trace.identity() != self._trace().identity():
            raise RuntimeError(f"What the routine does has changed {when}. {_STATE}")

    def tables(self, steps: range) -> list[np.ndarray]:
        """The arguments of `steps`, a row each, for each replica."""
        placement = self.placement
        offsets = [placement.rows(replica, self.rows).start for replica in placement.replicas]
        return [self.trace.layout.table(steps, offset) for offset in offsets]

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """`program.make` may be called only within this."""

        def traced(args: Tensor, constants: Sequence[Tensor]) -> Any:
            batch = InStep(self.reader, self.placement, self._step, args, constants)
            result = self._run(batch)
            if self._log_of(batch) != self.trace.log:
                raise RuntimeError(f"What the routine does has changed since its trace. {_STATE}")
            return result

        self.program.traced = traced
        try:
            yield
        finally:
            self.program.traced = None

    def _trace(self) -> Trace:
        batch, graph = InStep(self.reader, self.placement, self._step), None
        if not self._uses_tensors:
            try:
                self._run(batch)  # a hundred times as fast as the framework's tracing
            except NeedsTensors:
                self._uses_tensors = True
        if self._uses_tensors:

            def traced(step_args: Tensor) -> Any:
                nonlocal batch
                batch = InStep(self.reader, self.placement, self._step, step_args)
                return self._run(batch)

            graph = backend.fingerprint(traced, MOST_WORDS)
        layout = ArgsLayout(batch.packing, self.reader.seed)
        return Trace(
            self._log_of(batch), graph, layout, batch.data, batch.residents, batch.returned
        )

    def _log_of(self, batch: InStep) -> Hashable:
        if not self._uses_tensors:
            return tuple(batch.log)
        # How often a framework reads an array depends on its caches. Its graph tells the rest.
        residents = tuple((array.shape, array.dtype) for array in batch.residents)
        return tuple(slot[:2] for slot in batch.packing.slots), residents, batch.returned[1]

    def _run(self, batch: InStep) -> Any:
        def routine(batch: Batch) -> Any:
            data = self._routine(batch)
            for stage in self._stages:
                data = stage.add_traced(batch, data) if hasattr(stage, "add_traced") else data
            return data

        with self._runtime.lock, NotingScope(self.variables_read) as scope:
            result = batch.run(routine)
        if scope.state_mapping:
            raise RuntimeError(
                f"The routine changes a Keras variable, as a random layer does. {_STATE} A random "
                "layer belongs in the model, or in `kgs.Augmented`."
            )
        return result

    def _constants_on(self, name: DeviceName) -> list[Tensor]:
        """On a GPU each tensor shares the memory of the device's copy."""
        trace, residents, device = self.trace, self._runtime.residents, self._runtime.device(name)
        with device.activate():
            constants = list(trace.data(device)) if trace.data else []
            constants += [residents.get(array, device, self._step) for array in trace.residents]
            for constant in (each for each in constants if each.tensor is None):
                array, dtype = constant.copy, constant.copy.dtype.newbyteorder("=")
                if device.name.kind == "cpu":  # a framework takes only aligned memory
                    array = device.view(*device.allocate(array.nbytes), array.shape, dtype)
                    device.copy(array, constant.copy)
                held, ready = Storage.of(dtype, is_resident=True).view(array), device.finish()
                (constant.tensor,) = active_handover().import_arrays([held], ready, device.name)
        return [constant.tensor for constant in constants]

    def _compare_with_ordinary(self) -> None:
        """Makes an ordinary batch, for its checks, and compares the program's first one with it."""
        step, placement = self._step, self.placement
        first = Placement(placement.replicas[:1], placement.shares)
        make = functools.partial(self.reader.make, step, ReadOptions(first, stages=self._stages))
        (shard,) = make()
        self.require_unchanged("from one call to the next")
        # XLA rounds `keras.ops` otherwise, which a long simulation can blow up to any size.
        if self._uses_tensors:
            return
        with self.tracing():
            step_args = self.tables(range(step, step + 1))[0][0]
            made, _ = self.program.make(step_args, [tensors[0] for tensors in self.constants])
        traced, names = outputs.flatten(made)[0], outputs.output_names(shard.structure)
        for n, expected in enumerate(shard.to_host()):
            if (how := _difference(copy_to_host(traced[n]), expected)) is None:
                continue
            if _difference(make()[0].to_host()[n], expected) is None:
                raise RuntimeError(
                    f"`{names[n]}` of step {step} is not the same when the routine is traced: "
                    f"{how}. A kernel may leave cells of `batch.empty` unwritten: run `kgs.check`. "
                    + _STATE
                )
            warnings.warn(
                f"`{names[n]}` differs each time that step {step} is made, so the traced routine "
                "could not be compared with the ordinary one. Run `kgs.check` on the source.",
                stacklevel=2,
            )
