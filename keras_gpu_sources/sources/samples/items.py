"""The items of a `SampleSource`: their order, their copies, and substitutes for those that fail."""

import array
import collections
import copy
import dataclasses
import enum
import functools
import itertools
import numbers
import os
import threading
import time
import types
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from typing import Any

import numpy as np

from keras_gpu_sources.feed.runtime import Runtime
from keras_gpu_sources.feed.steps import Passes
from keras_gpu_sources.handover.base import Placement
from keras_gpu_sources.sources.samples.making import Task, failure_of

_UNCHANGING = (str, bytes, numbers.Number, types.NoneType, range, slice, enum.Enum, os.PathLike)
_BUFFERS = (bytearray, array.array, set)
# Anything larger is more likely one table that all items refer to than a buffer.
_MOST_BYTES_COPIED = 64 << 20
_MOST_ATTEMPTS = 32
_SUBSTITUTE = 2  # keeps these draws apart from a seed's samples and permutations
_TF_INFINITE = -1  # tf.data.INFINITE_CARDINALITY
_MOST_SAMPLES_IN_A_BATCH = 2**20  # each is a Python call, and about a kilobyte of objects
_PATIENCE_SECONDS = 30.0
# For each step, the positions of the items that are at hand, and what gives the item at one.
_Windows = Iterator[tuple[range, Callable[[int], Any]]]


def _is_read_only(value: Any) -> bool:
    while isinstance(value, np.ndarray) and not value.flags.writeable:
        if value.base is None:
            return True
        value = value.base
    try:
        return not isinstance(value, np.ndarray) and memoryview(value).readonly
    except TypeError:
        return False


class RefilledItemError(ValueError):
    """A fault of all the items, so `on_error="skip"` does not hide it."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"`items` gave {what}, which SampleSource cannot copy. Items are fetched ahead of "
            "the workers, so if it is refilled, samples get a later item's values. Give a new "
            "object each time. If it never changes, pass a list of the items, or make the array "
            "read-only."
        )


class Snapshots:
    """Copies what can be refilled in the items of one reading, and refuses where it cannot."""

    def __init__(self) -> None:
        self._previous: Any = None  # the item, if it could not be copied
        self._large: np.ndarray | None = None

    def take(self, item: Any) -> Any:
        if isinstance(item, _UNCHANGING):
            return item
        result = self._copy(item, {})
        if item is self._previous and hasattr(item, "__dict__"):
            raise RefilledItemError(f"the same {type(item).__name__} object twice in a row")
        self._previous = item if result is item and not isinstance(item, np.ndarray) else None
        return result

    def _copy(self, value: Any, enclosing: dict[int, Any]) -> Any:
        if isinstance(value, _UNCHANGING) or id(value) in enclosing:
            return value
        if isinstance(value, np.ndarray):
            return self._copy_array(value)
        if isinstance(value, _BUFFERS):
            return copy.copy(value)
        if isinstance(value, memoryview):
            return np.array(value).data
        if hasattr(type(value), "__array__"):  # torch's and pandas's can be written to
            if hasattr(type(value), "clone") and getattr(value, "nbytes", 0) <= _MOST_BYTES_COPIED:
                return value.clone()
            return value.copy() if hasattr(type(value), "iloc") else value
        return self._copy_container(value, enclosing | {id(value): value})

    def _copy_array(self, value: np.ndarray) -> np.ndarray:
        if _is_read_only(value):
            return value
        if value.nbytes <= _MOST_BYTES_COPIED:
            return value.copy(order="K")
        if self._large is not None and np.may_share_memory(value, self._large):
            raise RefilledItemError("an array of over 64 MiB whose memory it has given before")
        self._large = value
        return value

    def _copy_container(self, value: Any, enclosing: dict[int, Any]) -> Any:
        def inner(entry: Any) -> Any:
            return self._copy(entry, enclosing)

        if type(value) in (tuple, list, collections.deque):
            return type(value)(map(inner, value))
        if isinstance(value, tuple) and hasattr(value, "_make"):
            return type(value)(*map(inner, value))
        if isinstance(value, dict):
            entries = copy.copy(value)
            entries.update({key: inner(entry) for key, entry in value.items()})
            return entries
        if isinstance(value, types.SimpleNamespace):
            names = list(vars(value))
        elif dataclasses.is_dataclass(value) and type(value).__eq__ is not object.__eq__:
            names = [field.name for field in dataclasses.fields(value)]
        else:
            return value  # its identity may matter, or it may hold a file
        record = copy.copy(value)
        for name in names:
            if hasattr(value, name):
                object.__setattr__(record, name, inner(getattr(value, name)))
        return record


def _task(fetch: Callable[[int], Any], position: int, number: int, attempt: int | None) -> Task:
    """`attempt` is None where failures are not skipped. The last attempt may not fail either."""
    may_fail = attempt is not None and attempt < _MOST_ATTEMPTS
    try:
        return Task(fetch(position), position, number, attempt or 0, may_fail)
    except Exception as error:
        if not may_fail or isinstance(error, MemoryError | RefilledItemError):
            raise
        return Task(None, position, number, attempt or 0, may_fail, failure_of(error, position))


class StepTasks(list[Task]):
    """A step's tasks, and the `spares`: positions of the items that `fetch` can give instead.

    With `sampling` the spares are the passes themselves, which draw by the items' weights.
    """

    def __init__(
        self, tasks: Iterable[Task], seed: int, spares: range | Passes, fetch: Callable[[int], Any]
    ) -> None:
        super().__init__(tasks)
        self._seed, self._spares, self._fetch = seed, spares, fetch

    def substitute(self, failed: Task) -> Task:
        attempt = failed.attempt + 1
        key = np.random.SeedSequence(self._seed, spawn_key=(_SUBSTITUTE, failed.number))
        generator, spares = np.random.default_rng(key), self._spares
        if isinstance(spares, Passes):
            position = int(spares.draw(generator, attempt)[-1])
        else:  # without replacement, so that among a few items the one good one is found
            order = generator.choice(len(spares), min(len(spares), _MOST_ATTEMPTS), replace=False)
            position = spares[int(order[failed.attempt % len(order)])]
        return _task(self._fetch, position, failed.number, attempt)


def _iterate(items: Any) -> Iterator[Any]:
    # Plain bytes and arrays from `tf.data`, so that a worker needs no TensorFlow.
    return iter(items.as_numpy_iterator() if hasattr(items, "as_numpy_iterator") else items)


def _count_through(iterator: Iterator[Any]) -> int:
    count, deadline = 0, time.monotonic() + _PATIENCE_SECONDS
    for count, _ in enumerate(iterator, 1):
        if time.monotonic() > deadline:
            deadline = float("inf")
            warnings.warn(
                f"SampleSource is still counting `items`, and has come to {count}. If they never "
                "end, pass `num_batches`. To skip the count, give them a `__len__`.",
                stacklevel=5,
            )
    return count


def _require_batch_within_limit(batch_size: int, rows: int) -> None:
    if rows > _MOST_SAMPLES_IN_A_BATCH:
        raise ValueError(
            f"A SampleSource makes at most {_MOST_SAMPLES_IN_A_BATCH} samples for a batch. Lower "
            "`batch_size`, or make whole batches with a DeviceSource. "
            f"Received: batch_size={batch_size}"
        )


def _item_at(items: list[Any], first: int, may_recur: bool, position: int) -> Any:
    """The function may write into an item, which must then not reach it a second time."""
    item = items[position - first]
    return Snapshots().take(item) if may_recur else item


class Items:
    """A sequence, something that can be iterated again, or None for the sample numbers."""

    def __init__(self, items: Any, passes: Passes, drop_remainder: bool, sampling: Any) -> None:
        # A table's groups have a length and an index, but that takes a column or a key.
        if any(base.__name__.endswith("GroupBy") for base in type(items).__mro__):
            items = list(items)
        self._given = items
        is_random = passes.shuffle or sampling is not None
        self._takes_all = passes.num_batches is None or is_random
        self._is_sequence = hasattr(items, "__getitem__") and hasattr(items, "__len__")
        if is_random and not self._is_sequence:
            name = "shuffle=True" if passes.shuffle else "`sampling`"
            raise ValueError(
                f"{name} needs `items` that can be indexed, such as a list. Pass `list(items)`, "
                f"or leave it out. Received: items of type {type(items)}"
            )
        if items is not None:
            passes = passes.over(self._count(passes), drop_remainder, sampling)
        self.passes = passes
        _require_batch_within_limit(passes.batch_size, self.passes.rows_at(0))

    def _count(self, passes: Passes) -> int:
        items = self._given
        if isinstance(items, str | bytes | Mapping | Set | Iterator) or not (
            self._is_sequence or hasattr(items, "__iter__")
        ):
            raise TypeError(
                "`items` must be a sequence, or something ordered that can be iterated once for "
                f"each pass. Pass a list. Received: items of type {type(items)}"
            )
        if hasattr(items, "toarray"):
            raise TypeError(
                f"`items` is a sparse array ({type(items).__name__}). Pass `range` of its number "
                "of rows, and have the function return `matrix[[item]].toarray()[0]`."
            )
        if self._is_sequence:
            return len(items)
        if passes.num_batches is not None:  # no need to read further than a pass does
            _require_batch_within_limit(passes.batch_size, passes.batch_size)
            wanted = min(passes.num_batches * passes.batch_size, 2**63 - 1)
            return _count_through(itertools.islice(_iterate(items), wanted))
        if hasattr(items, "cardinality") and int(items.cardinality()) == _TF_INFINITE:
            raise ValueError("`items` never ends. Remove its `repeat()`: each pass starts it anew.")
        try:
            return len(items)
        except TypeError:
            return _count_through(_iterate(items))

    def tasks(
        self, steps: range, runtime: Runtime, placement: Placement, skips: bool
    ) -> Iterator[StepTasks]:
        """For each of `steps`, which lie in one pass, the tasks for this process's rows."""
        # Items that share a file or a buffer must not be read by two readings at once.
        passes, lock = self.passes, runtime.keep("items", threading.RLock)
        epoch, attempt = steps.start // (passes.num_batches or 1), 0 if skips else None
        order, first = passes.order(runtime, epoch), epoch * (passes.count or 0)
        windows: _Windows
        if self._given is None:
            windows = ((range(max(passes.places(n).stop, _MOST_ATTEMPTS)), int) for n in steps)
        elif self._is_sequence:
            windows = self._indexed(steps, lock)
        else:
            windows = self._streamed(steps, skips)
        for places in map(passes.places, steps):
            rows = (row for part in placement.replicas for row in placement.rows(part, len(places)))
            with lock:
                spares, fetch = next(windows)
                tasks = [
                    _task(fetch, int(order[n]) if passes.shuffle else n, first + n, attempt)
                    for n in map(places.__getitem__, rows)
                ]
            yield StepTasks(tasks, runtime.seed, spares if passes.shares is None else passes, fetch)

    def _indexed(self, steps: range, lock: Any) -> _Windows:
        items, passes, snapshots = self._given, self.passes, Snapshots()
        by_position = getattr(items, "iloc", items)  # pandas indexes by label
        # These hold their items. Anything else may hand out one buffer again and again.
        holds_items = type(items) in (list, tuple, range) or hasattr(items, "__array__")

        def fetch(position: int) -> Any:
            with lock:
                item = by_position[position]
                return item if holds_items else snapshots.take(item)

        used = passes.count if self._takes_all else passes.rows_before(passes.num_batches or 0)
        for step in steps:
            self._require_count(len(items), passes.places(step).stop)
            yield range(used or 0), fetch

    def _streamed(self, steps: range, skips: bool) -> _Windows:
        """A short last batch may hold no good item, so skipping keeps the batch before at hand."""
        passes, snapshots, earlier = self.passes, Snapshots(), list[Any]()
        first = steps.start - (skips and passes.places(steps.start).start > 0)
        iterator = itertools.islice(_iterate(self._given), passes.places(first).start, None)
        for step in range(first, steps.stop):
            places = passes.places(step)
            items = list(map(snapshots.take, itertools.islice(iterator, len(places))))
            found, is_last = places.start + len(items), passes.places(step + 1).start == 0
            if found < places.stop:
                self._require_count(found, places.stop)
            if is_last and self._takes_all:  # a remainder that is dropped counts too
                rest = itertools.islice(iterator, (passes.count or 0) - found + 1)
                self._require_count(found + sum(1 for _ in rest), places.stop)
            window = range(places.start - len(earlier), places.stop)
            if step in steps:
                yield window, functools.partial(_item_at, earlier + items, window.start, skips)
            earlier = items if skips else []

    def _require_count(self, found: int, needed: int) -> None:
        """Where `num_batches` keeps only the first items, the others may come and go."""
        count = self.passes.count or 0
        if found != count and (self._takes_all or found < needed):
            raise ValueError(
                f"`items` gave {count} items when the source was made, and now gives "
                f"{'more' if found > count else 'fewer'}. A pass has a fixed length, so make a new "
                "source when their number changes."
            )
