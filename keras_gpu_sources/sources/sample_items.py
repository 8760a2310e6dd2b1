"""The items of a `SampleSource`, and the order in which its samples come."""

import itertools
from collections.abc import Iterator, Mapping, Set
from typing import Any

from keras_gpu_sources.handover.base import Placement
from keras_gpu_sources.sources.passes import Passes
from keras_gpu_sources.sources.sample_workers import Task

_END = object()
_TF_INFINITE = -1  # tf.data.INFINITE_CARDINALITY


def _iterate(items: Any) -> Iterator[Any]:
    # Plain bytes and arrays from `tf.data`, so that a worker needs no TensorFlow.
    return iter(items.as_numpy_iterator() if hasattr(items, "as_numpy_iterator") else items)


class Items:
    """A sequence, something that can be iterated again, or None for the sample numbers."""

    def __init__(self, items: Any, passes: Passes, drop_remainder: bool) -> None:
        self._given = items
        self._counted_all = passes.num_batches is None
        self._is_sequence = hasattr(items, "__getitem__") and hasattr(items, "__len__")
        if passes.shuffle and not self._is_sequence:
            raise ValueError(
                "shuffle=True needs `items` that can be indexed, such as a list. Pass "
                f"`list(items)`, or leave `shuffle` out. Received: items of type {type(items)}"
            )
        self.passes = passes if items is None else passes.over(self._count(passes), drop_remainder)

    def _count(self, passes: Passes) -> int:
        items = self._given
        if isinstance(items, str | bytes | Mapping | Set | Iterator) or not (
            self._is_sequence or hasattr(items, "__iter__")
        ):
            raise TypeError(
                "`items` must be a sequence, or something ordered that can be iterated once for "
                f"each pass. Pass a list. Received: items of type {type(items)}"
            )
        if self._is_sequence:
            return len(items)
        if passes.num_batches is not None:  # no need to read further than a pass does
            wanted = passes.num_batches * passes.batch_size
            return sum(1 for _ in itertools.islice(_iterate(items), wanted))
        if hasattr(items, "cardinality") and int(items.cardinality()) == _TF_INFINITE:
            raise ValueError("`items` never ends. Remove its `repeat()`: each pass starts it anew.")
        try:
            return len(items)
        except TypeError:
            return sum(1 for _ in _iterate(items))

    def tasks(self, steps: range, seed: int, placement: Placement) -> Iterator[list[Task]]:
        """For each of `steps`, which lie in one pass, the tasks for this process's rows."""

        def rows(total: int) -> list[int]:
            return [row for part in placement.replicas for row in placement.rows(part, total)]

        passes = self.passes
        if passes.count is None or passes.num_batches is None:
            for places in map(passes.places, steps):
                numbers = [places[row] for row in rows(len(places))]
                yield [Task(number, number, number) for number in numbers]
            return
        epoch = steps.start // passes.num_batches
        order = passes.permutation(seed, epoch) if passes.shuffle else range(passes.count)
        streamed = None if self._is_sequence else self._stream(steps, passes)
        by_position = getattr(self._given, "iloc", self._given)  # pandas indexes by label
        for step in steps:
            places, items = passes.places(step), next(streamed) if streamed else None
            tasks = []
            for row in rows(len(places)):
                position = int(order[places[row]])
                item = by_position[position] if items is None else items[row]
                tasks.append(Task(item, position, epoch * passes.count + places[row]))
            yield tasks

    def _stream(self, steps: range, passes: Passes) -> Iterator[list[Any]]:
        iterator = itertools.islice(_iterate(self._given), passes.places(steps.start).start, None)
        for step in steps:
            places = passes.places(step)
            items = list(itertools.islice(iterator, len(places)))
            is_longer = (
                self._counted_all
                and places.stop == passes.count
                and next(iterator, _END) is not _END
            )
            if len(items) < len(places) or is_longer:
                raise ValueError(
                    f"`items` gave {passes.count} items when the source was made, and now gives "
                    f"{'more' if is_longer else 'fewer'}. It must give as many each time that it "
                    "is iterated."
                )
            yield items
