"""Stacks the samples that a `SampleSource`'s workers make into batches."""

import collections
import functools
import warnings
from collections.abc import Iterator
from concurrent import futures
from typing import Any

import numpy as np

from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.runtime import Runtime
from keras_gpu_sources.feed.stages import upload_dtype
from keras_gpu_sources.feed.steps import Routine
from keras_gpu_sources.feed.workspace import Workspace
from keras_gpu_sources.sources.samples.making import Sample, Task
from keras_gpu_sources.sources.samples.padding import Padding
from keras_gpu_sources.sources.samples.substitutes import StepTasks
from keras_gpu_sources.sources.samples.workers import Pool

Chunks = list[tuple[list[Task], futures.Future[Any]]]


class Collator(Routine):
    """The routine of a `SampleSource`: it keeps the workers busy, and stacks what they make."""

    def __init__(
        self, pool: Pool, runtime: Runtime, tasks: Iterator[StepTasks], ahead: int, padding: Padding
    ) -> None:
        self._padding = padding if padding.is_on else None
        self._pool, self._runtime = pool, runtime
        self._tasks = tasks
        self._ahead = ahead
        self._submitted: collections.deque[tuple[StepTasks, Chunks]] = collections.deque()
        self._awaited: list[Task] = []
        self._samples: list[Sample] = []  # of this step, for the replicas that are yet to come
        self._closed: futures.Future[None] = futures.Future()  # so that one wait can cover both
        pool.readers.add(id(self))

    def close(self, error: BaseException | None) -> None:
        self._closed.set_result(None)
        self._pool.readers.discard(id(self))
        if isinstance(error, KeyboardInterrupt | SystemExit):
            self._pool.give_up()
        for _, chunks in self._submitted.copy():
            for _, future in chunks:
                future.cancel()

    def prepare(self, step: int) -> None:
        try:
            self._submit()
            tasks, chunks = self._submitted[0]
            samples = self._collect(chunks)
            self._replace_failures(tasks, samples)
        except futures.BrokenExecutor as error:
            self._pool.give_up()
            near = f" at or after item {self._awaited[0].position}" if self._awaited else ""
            raise RuntimeError(
                f"A worker process died{near}. The function may have crashed in native code or run "
                "out of memory. Run it with workers=1 to find the item, or use fewer workers."
            ) from error
        self._submitted.popleft()
        if self._padding:  # before the replicas take their rows, which must have one shape
            for sample in samples:
                _require_same_structure(samples[0], sample)
            self._padding.apply(samples)
        self._samples = samples

    def _collect(self, chunks: Chunks) -> list[Sample]:
        samples = []
        for chunk, future in chunks:
            self._awaited = chunk
            if not future.done():
                futures.wait((future, self._closed), return_when=futures.FIRST_COMPLETED)
                self._require_open()
            samples += self._pool.samples_of(future)
        self._require_open()  # once closed, the workers leave their chunks short
        self._awaited = []
        return samples

    def _replace_failures(self, tasks: StepTasks, samples: list[Sample]) -> None:
        while rows := [row for row, sample in enumerate(samples) if sample.failure]:
            for row in rows:
                warnings.warn(
                    f"SampleSource skipped {samples[row].failure}\nAnother item takes its place.",
                    stacklevel=2,
                )
                tasks[row] = tasks.substitute(tasks[row])
            made = self._collect(self._hand_out([tasks[row] for row in rows]))
            for row, sample in zip(rows, made, strict=True):
                samples[row] = sample

    def __call__(self, batch: Batch, workspace: Workspace) -> Any:
        samples, self._samples = self._samples[: batch.size], self._samples[batch.size :]
        first = samples[0]
        for sample in samples:
            _require_alike(first, sample)
        stacked = []
        for index, (name, like) in enumerate(
            zip(outputs.output_names(first.structure), first.arrays, strict=True)
        ):
            outputs.require_numeric(name, like.dtype)
            arrays = [sample.arrays[index] for sample in samples]
            dtype = upload_dtype(arrays, self._runtime, workspace.device)
            rows = batch.empty((batch.size, *like.shape), dtype)
            workspace.device.write(rows, functools.partial(np.stack, arrays, 0, casting="unsafe"))
            stacked.append(rows)
        return first.structure.unflatten(stacked)

    def _submit(self) -> None:
        while len(self._submitted) <= self._ahead and (tasks := next(self._tasks, None)):
            self._submitted.append((tasks, self._hand_out(tasks)))

    def _hand_out(self, tasks: list[Task]) -> Chunks:
        self._require_open()
        if self._padding:
            tasks = [task._replace(is_padded=True) for task in tasks]
        size = -(-len(tasks) // (2 * self._pool.count))
        chunks = [tasks[start : start + size] for start in range(0, len(tasks), size)]
        return [(c, self._pool.submit(self._runtime.seed, c, self._closed.done)) for c in chunks]

    def _require_open(self) -> None:
        if self._closed.done():
            raise futures.CancelledError  # which ends the prefetch thread, and which nobody reads


def _require_same_structure(first: Sample, other: Sample) -> None:
    if other.structure != first.structure:
        raise ValueError(
            f"Samples differ in structure: item {first.position} gave "
            f"{outputs.sketch(first.structure)}, and item {other.position} gave "
            f"{outputs.sketch(other.structure)}. Return the same structure for each."
        )


def _require_alike(first: Sample, other: Sample) -> None:
    _require_same_structure(first, other)
    for index, (a, b) in enumerate(zip(first.arrays, other.arrays, strict=True)):
        if a.shape != b.shape or a.dtype != b.dtype:
            raise ValueError(
                f"Samples of one batch differ in `{outputs.output_names(first.structure)[index]}`: "
                f"item {first.position} gave {a.dtype} of shape {a.shape}, and item "
                f"{other.position} gave {b.dtype} of shape {b.shape}. Crop, pad or cast them "
                "alike. The source pads them if it is given `pad_to`."
            )
