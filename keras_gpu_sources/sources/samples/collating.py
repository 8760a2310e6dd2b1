"""Pads and stacks the samples that a `SampleSource`'s workers make."""

import collections
import dataclasses
import functools
import numbers
import warnings
from collections.abc import Callable, Mapping
from concurrent import futures
from typing import Any

import numpy as np
import optree

from keras_gpu_sources import arguments
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.runtime import Runtime
from keras_gpu_sources.feed.stages import upload_dtype
from keras_gpu_sources.feed.steps import ReadOptions, Routine, Steps
from keras_gpu_sources.feed.workspace import Workspace
from keras_gpu_sources.sources.samples import workers
from keras_gpu_sources.sources.samples.items import Items, StepTasks
from keras_gpu_sources.sources.samples.making import Sample, SampleFunction, Task

_LONGEST = "longest"
_MOST_CELLS = 2**31 - 1  # of one padded array, over a batch
_ALIKE = "The samples of a batch must be alike. Crop or cast them, or give the source `pad_to`."
Chunks = list[tuple[list[Task], futures.Future[Any]]]


class Padding:
    """`lengths` and `values` follow a sample's structure. An entry serves all that is below it."""

    def __init__(self, lengths: Any, values: Any) -> None:
        for length in optree.tree_leaves(lengths):
            if not isinstance(length, str):
                arguments.whole_number("pad_to", length, limit=_MOST_CELLS + 1)
            elif length != _LONGEST:
                arguments.refuse("pad_to", f'"{_LONGEST}", a length or a structure of them', length)
        if not all(isinstance(value, numbers.Real) for value in optree.tree_leaves(values)):
            arguments.refuse("pad_value", "a number, or a structure of numbers", values)
        if lengths is None and values is not None:
            arguments.refuse("pad_value", "given together with `pad_to`", values)
        self._lengths, self._values = lengths, values
        self.is_on = lengths is not None

    def require_fixed_lengths(self) -> None:
        if _LONGEST in optree.tree_leaves(self._lengths):
            expected = "fixed lengths here, since a process sees only its own rows of a batch"
            arguments.refuse("pad_to", expected, self._lengths)

    def apply(self, samples: list[Sample]) -> None:
        """Replaces the arrays of `samples`, which have one structure."""
        structure = samples[0].structure
        paths = structure.paths()
        for index, name in enumerate(outputs.output_names(structure)):
            length = _entry("pad_to", self._lengths, path := paths[index], paths)
            if length is None:
                continue
            of_boxes = path[-1:] if (*path[:-1], "boxes") in paths else ()
            arrays = _with_typed_empties([sample.arrays[index] for sample in samples], of_boxes)
            if len({(a.ndim, a.dtype) for a in arrays}) == 1:  # or stacking says why not
                shape = _shape(name, length, arrays, samples, of_boxes)
                value = _entry("pad_value", self._values, path, paths)
                if value is None:
                    value = -1 if of_boxes == ("labels",) else 0
                fill = _fill(name, value, arrays[0].dtype) if shape else None
                arrays = [_padded(array, shape, fill) for array in arrays]
            for sample, array in zip(samples, arrays, strict=True):
                sample.arrays[index] = array


def _entry(argument: str, spec: Any, path: tuple, paths: list[tuple]) -> Any:
    """What `spec` says of the array at `path`."""
    for depth, key in enumerate(path):
        if not isinstance(spec, Mapping | tuple | list):
            break
        spec = spec if isinstance(spec, Mapping) else dict(enumerate(spec))
        keys = {other[depth] for other in paths if other[:depth] == path[:depth]}
        if strays := [name for name in spec if name not in keys and spec[name] is not None]:
            raise ValueError(
                f"`{argument}` must follow the structure of a sample, which has "
                f"{sorted(keys, key=str)} at this level. Received: an entry for {strays}"
            )
        spec = spec.get(key)
    return spec


def _with_typed_empties(arrays: list[np.ndarray], of_boxes: tuple) -> list[np.ndarray]:
    """`[]` and `np.array([])` say nothing of a row's shape or dtype."""
    like = next((array for array in arrays if array.shape != (0,)), arrays[0])
    tail = (4,) if of_boxes == ("boxes",) and like.shape == (0,) else like.shape[1:]
    return [np.zeros((0, *tail), like.dtype) if a.shape == (0,) else a for a in arrays]


def _shape(name: str, length: Any, arrays: list, samples: list[Sample], of_boxes: tuple) -> tuple:
    longest = tuple(map(max, zip(*(array.shape for array in arrays), strict=True)))
    if isinstance(length, str):
        # A box with a coordinate too few is a mistake, and a batch with no box has one of padding.
        lengths = [max(size, 1) for size in longest[: 1 if of_boxes else None]]
    else:
        lengths = list(length) if isinstance(length, tuple | list) else [length]
        if len(lengths) > len(longest) or not all(isinstance(n, numbers.Integral) for n in lengths):
            raise ValueError(
                f"`pad_to` must give `{name}`, of shape {arrays[0].shape}, None or lengths for its "
                f"first axes. Received: {length!r}"
            )
    shape = (*lengths, *longest[len(lengths) :])
    for sample, array in zip(samples, arrays, strict=True):
        fits = all(size <= most for size, most in zip(array.shape, lengths, strict=False))
        if not fits or array.shape[len(lengths) :] != shape[len(lengths) :]:
            raise ValueError(
                f"`{name}` cannot be padded to {shape}. Raise or extend `pad_to`, or cut it in "
                f"the function. Received: shape {array.shape} for item {sample.position}"
            )
    if len(samples) * np.prod(shape, dtype=float) > _MOST_CELLS:
        arguments.refuse("pad_to", f"small enough for {_MOST_CELLS} cells in `{name}`", length)
    return shape


def _fill(name: str, value: Any, dtype: np.dtype) -> Any:
    if dtype.kind in "biu":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        holds = np.ndim(value) == 0 and low <= value <= high and value % 1 == 0
    else:
        with np.errstate(over="ignore"):
            holds = np.ndim(value) == 0 and np.isinf(np.array(value, dtype)) == np.isinf(value)
    if not holds:
        raise ValueError(
            f"`{name}` is {dtype}, which cannot hold its padding. Cast it in the function, or give "
            f"another `pad_value`. Received: pad_value={value!r}"
        )
    return value


def _padded(array: np.ndarray, shape: tuple, fill: Any) -> np.ndarray:
    if array.shape == shape:
        return array
    result = np.full(shape, fill, array.dtype)
    result[tuple(map(slice, array.shape))] = array
    return result


@dataclasses.dataclass
class SampleSteps(Steps):
    function: SampleFunction
    items: Items
    workers: int
    use_processes: bool
    padding: Padding
    skips: bool
    transform: Callable[[Batch, Any], Any] | None

    def __post_init__(self) -> None:
        self.passes, self.rows_are_items = self.items.passes, self.items.passes.count is not None
        self.has_users_routine = self.transform is not None

    def open(self, steps: range, options: ReadOptions, runtime: Runtime) -> Routine:
        return Collator(self, steps, options, runtime)


class Collator(Routine):
    """The routine of a `SampleSource`: it keeps the workers busy, and stacks what they make."""

    def __init__(
        self, source: SampleSteps, steps: range, options: ReadOptions, runtime: Runtime
    ) -> None:
        if options.placement.spans_processes:
            source.padding.require_fixed_lengths()
        self._source, self._runtime = source, runtime
        skips = source.skips and (options.may_substitute or not source.rows_are_items)
        self._tasks = source.items.tasks(steps, runtime, options.placement, skips)
        # Far enough ahead that no worker idles while a batch waits for its slowest sample.
        self._ahead = -(-source.workers // source.passes.batch_size) if options.prefetch else 0
        self._pool = workers.start(source.function, source.workers, source.use_processes, runtime)
        self._submitted: collections.deque[tuple[StepTasks, Chunks]] = collections.deque()
        self._awaited: list[Task] = []
        self._samples: list[Sample] = []  # of this step, for the replicas that are yet to come
        self._closed: futures.Future[None] = futures.Future()  # so that one wait can cover both
        self._pool.readers.add(id(self))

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
        if self._source.padding.is_on:  # before the replicas take their rows, which need one shape
            _require_alike([sample._replace(arrays=[]) for sample in samples])
            self._source.padding.apply(samples)
        self._samples = samples

    def _collect(self, chunks: Chunks) -> list[Sample]:
        samples = []
        for chunk, future in chunks:
            self._awaited = chunk
            if not future.done():
                futures.wait((future, self._closed), return_when=futures.FIRST_COMPLETED)
                self._require_open()
            samples += future.result()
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
        first, transform, stacked = samples[0], self._source.transform, []
        _require_alike(samples)
        outputs.require_all_numeric(first.arrays, first.structure)
        for index, like in enumerate(first.arrays):
            arrays = [sample.arrays[index] for sample in samples]
            dtype = like.dtype.newbyteorder("=")
            if transform is None:
                dtype = upload_dtype(arrays, workspace.device)
            rows = batch.empty((batch.size, *like.shape), dtype)
            workspace.device.write(rows, functools.partial(np.stack, arrays, 0, casting="unsafe"))
            stacked.append(rows)
        result = first.structure.unflatten(stacked)
        return result if transform is None else transform(batch, result)

    def _submit(self) -> None:
        while len(self._submitted) <= self._ahead and (tasks := next(self._tasks, None)):
            self._submitted.append((tasks, self._hand_out(tasks)))

    def _hand_out(self, tasks: list[Task]) -> Chunks:
        self._require_open()
        if self._source.padding.is_on:
            tasks = [task._replace(is_padded=True) for task in tasks]
        size = -(-len(tasks) // (2 * self._source.workers))
        chunks = [tasks[start : start + size] for start in range(0, len(tasks), size)]
        return [(c, self._pool.submit(self._runtime.seed, c, self._closed.done)) for c in chunks]

    def _require_open(self) -> None:
        if self._closed.done():
            raise futures.CancelledError  # which ends the prefetch thread, and which nobody reads


def _require_alike(samples: list[Sample]) -> None:
    def layout(sample: Sample) -> outputs.Layout:
        return outputs.Layout.of(sample.arrays, sample.structure, f"item {sample.position}")

    first = layout(samples[0])
    for sample in samples:
        kinds = [(array.shape, array.dtype) for array in sample.arrays]
        if sample.structure != first.structure or kinds != first.kinds:
            first.require_same(layout(sample), _ALIKE)
