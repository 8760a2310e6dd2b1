"""A source for a CPU function that makes one sample at a time."""

import collections
import contextlib
import functools
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Future
from typing import Any

import loky
import numpy as np

from keras_gpu_sources.sources import arguments, outputs
from keras_gpu_sources.sources.batch import Batch
from keras_gpu_sources.sources.reader import Reader
from keras_gpu_sources.sources.sample_items import Items
from keras_gpu_sources.sources.sample_workers import Sample, SampleFunction, Task, Workers
from keras_gpu_sources.sources.source import Source


class SampleSource(Source):
    """Runs a CPU function for each sample, on several workers, while the model trains.

    The batches do not depend on the number of workers, nor on their being threads or processes.

    >>> def make(item, rng):
    ...     return item + rng.normal(size=3).astype("float32"), item
    >>> [tuple(x.shape) for x, y in SampleSource(make, range(6), batch_size=4)]
    [(4, 3), (2, 3)]

    Args:
        function: Called as `function(item, rng)`. It returns one sample, as `x`, `(x, y)` or
            `(x, y, sample_weight)`. `rng` is a NumPy generator fixed by the seed and the running
            sample number. Python's floats and integers become float32 and int32.
        items: A sequence, or something that can be iterated again, such as a `TFRecordDataset`.
            With None, `item` is the running sample number.
        batch_size: The rows in a batch, over all replicas.
        num_batches: The steps in a pass. By default a pass takes every item, and with no items
            the source is endless.
        shuffle: Whether each pass has a new order. It needs a sequence.
        drop_remainder: Whether to leave out a last batch that is short.
        workers: The number of threads or processes. By default, one for each core.
        use_multiprocessing: Whether the workers are processes, which pays if the function holds
            Python's global lock.
        seed, device, prefetch: As for `DeviceSource`.
    """

    def __init__(
        self,
        function: SampleFunction,
        items: Any = None,
        *,
        batch_size: int,
        num_batches: int | None = None,
        shuffle: bool = False,
        drop_remainder: bool = False,
        workers: int | None = None,
        use_multiprocessing: bool = False,
        seed: int | None = None,
        device: str = "auto",
        prefetch: int = 2,
    ) -> None:
        self._function = arguments.function("function", function, "function(item, rng)")
        count = loky.cpu_count() if workers is None else arguments.whole_number("workers", workers)
        use_processes = arguments.flag("use_multiprocessing", use_multiprocessing)
        self._sample_workers = Workers(function, count, use_processes)
        self._items = Items(items, batch_size, num_batches, shuffle, drop_remainder)
        super().__init__(
            batch_size=batch_size,
            num_batches=self._items.num_batches,
            seed=seed,
            device=device,
            prefetch=prefetch,
            isolated_stream=True,  # only this package's own uploads run on it
        )
        self.workers, self.use_multiprocessing = count, use_processes

    def _rows_at(self, step: int) -> int:
        return self._items.rows_at(step)

    def _is_shuffled(self) -> bool:
        return self._items.shuffle

    def _repeats(self, other: Any) -> bool:
        return (
            isinstance(other, SampleSource)
            and other.seed == self.seed
            and other._function == self._function
            and other._items.given is self._items.given
        )

    def _routine_for(self, steps: range, reader: Reader) -> contextlib.closing["_Assembly"]:
        def local_rows(step: int) -> list[int]:
            place, total = reader.placement, self._rows_at(step)
            return [row for replica in place.replicas for row in place.rows(replica, total)]

        workers = self._sample_workers
        workers.refresh()
        tasks = self._items.tasks(steps, self.seed, local_rows)
        # Far enough ahead that no worker idles while a batch waits for its slowest sample.
        ahead = -(-workers.count // self.batch_size) if reader.prefetch else 0
        return contextlib.closing(_Assembly(workers, self.seed, tasks, ahead))


class _Assembly:
    """The routine of a `SampleSource`: it keeps the workers busy, and stacks what they make."""

    def __init__(
        self, workers: Workers, seed: int, tasks: Iterator[list[Task]], ahead: int
    ) -> None:
        self._workers = workers
        self._seed = seed
        self._tasks = tasks
        self._ahead = ahead
        self._submitted: collections.deque[list[tuple[list[Task], Future[list[Sample]]]]]
        self._submitted = collections.deque()
        self._samples: list[Sample] = []  # of this step, for the replicas that are yet to come

    def __call__(self, batch: Batch) -> Any:
        if not self._samples:
            self._samples = self._next_step()
        samples, self._samples = self._samples[: batch.size], self._samples[batch.size :]
        first = samples[0]
        for sample in samples:
            _require_alike(first, sample)
        stacked = []
        for index, (name, like) in enumerate(
            zip(outputs.output_names(first.structure), first.arrays, strict=True)
        ):
            outputs.require_numeric(name, like.dtype)
            rows = batch.empty((batch.size, *like.shape), like.dtype.newbyteorder("="))
            arrays = [sample.arrays[index] for sample in samples]
            batch._device.write(rows, functools.partial(np.stack, arrays, 0))
            stacked.append(rows)
        return first.structure.unflatten(stacked)

    def _next_step(self) -> list[Sample]:
        waiting_for: list[Task] = []
        try:
            while len(self._submitted) <= self._ahead and (tasks := next(self._tasks, None)):
                size = -(-len(tasks) // (2 * self._workers.count))
                chunks = [tasks[start : start + size] for start in range(0, len(tasks), size)]
                self._submitted.append([(c, self._workers.submit(self._seed, c)) for c in chunks])
            samples = []
            for waiting_for, future in self._submitted[0]:  # noqa: B007 (the error names them)
                samples += future.result()
        except BrokenExecutor as error:
            self._workers.discard()
            near = f" at or after item {waiting_for[0].position}" if waiting_for else ""
            raise RuntimeError(
                f"A worker process died{near}. The function may have crashed in native code or run "
                "out of memory. Run it with workers=1 to find the item, or use fewer workers."
            ) from error
        self._submitted.popleft()
        return samples

    def close(self) -> None:
        for chunks in self._submitted.copy():
            for _, future in chunks:
                future.cancel()


def _require_alike(first: Sample, other: Sample) -> None:
    if other.structure != first.structure:
        raise ValueError(
            f"Samples differ in structure: item {first.position} gave "
            f"{outputs.sketch(first.structure)}, and item {other.position} gave "
            f"{outputs.sketch(other.structure)}. Return the same structure for each."
        )
    for index, (a, b) in enumerate(zip(first.arrays, other.arrays, strict=True)):
        if a.shape != b.shape or a.dtype != b.dtype:
            raise ValueError(
                f"Samples of one batch differ in `{outputs.output_names(first.structure)[index]}`: "
                f"item {first.position} gave {a.dtype} of shape {a.shape}, and item "
                f"{other.position} gave {b.dtype} of shape {b.shape}. Crop, pad or cast them alike."
            )
