"""The items of a `SampleSource`, and the order in which its samples come."""

import itertools
from collections.abc import Iterator, Mapping, Set
from typing import Any

from keras_gpu_sources.sources import arguments
from keras_gpu_sources.sources.passes import Passes
from keras_gpu_sources.sources.sample_workers import Task

_END = object()
_TF_INFINITE = -1  # tf.data.INFINITE_CARDINALITY


def _iterate(items: Any) -> Iterator[Any]:
    # Plain bytes and arrays from `tf.data`, so that a worker needs no TensorFlow.
    return iter(items.as_numpy_iterator() if hasattr(items, "as_numpy_iterator") else items)


class Items:
    """A sequence, something that can be iterated again, or None for the sample numbers."""

    def __init__(
        self, items: Any, batch_size: int, num_batches: int | None, shuffle: bool, drop: bool
    ) -> None:
        self.given = items
        self.shuffle = arguments.flag("shuffle", shuffle)
        self.batch_size = arguments.batch_size(batch_size)
        if num_batches is not None:
            num_batches = arguments.whole_number("num_batches", num_batches)
        self.num_batches = num_batches
        self._counted_all = num_batches is None
        self._is_sequence = hasattr(items, "__getitem__") and hasattr(items, "__len__")
        if shuffle and not self._is_sequence:
            raise ValueError(
                "shuffle=True needs `items` that can be indexed, such as a list. Pass "
                f"`list(items)`, or leave `shuffle` out. Received: items of type {type(items)}"
            )
        self._passes = None
        if items is not None:
            whole = Passes.over(self._count(), batch_size, drop)
            if num_batches is not None and num_batches > whole.num_batches:
                raise ValueError(
                    f"The {whole.count} items make only {whole.num_batches} batches. Lower "
                    f"`num_batches`, or leave it out. Received: num_batches={num_batches}"
                )
            self.num_batches = num_batches or whole.num_batches
            self._passes = Passes(whole.count, self.batch_size, self.num_batches)

    def _count(self) -> int:
        items = self.given
        if isinstance(items, str | bytes | Mapping | Set | Iterator) or not (
            self._is_sequence or hasattr(items, "__iter__")
        ):
            raise TypeError(
                "`items` must be a sequence, or something ordered that can be iterated once for "
                f"each pass. Pass a list. Received: items of type {type(items)}"
            )
        if self._is_sequence:
            return len(items)
        if self.num_batches is not None:  # no need to read further than a pass does
            wanted = self.num_batches * self.batch_size
            return sum(1 for _ in itertools.islice(_iterate(items), wanted))
        if hasattr(items, "cardinality") and int(items.cardinality()) == _TF_INFINITE:
            raise ValueError("`items` never ends. Remove its `repeat()`: each pass starts it anew.")
        try:
            return len(items)
        except TypeError:
            return sum(1 for _ in _iterate(items))

    def rows_at(self, step: int) -> int:
        return self.batch_size if self._passes is None else len(self._passes.places(step))

    def tasks(self, steps: range, seed: int, rows: Any) -> Iterator[list[Task]]:
        """For each of `steps`, which lie in one pass, the tasks for the rows in `rows(step)`."""
        passes = self._passes
        if passes is None:
            for step in steps:
                numbers = [step * self.batch_size + row for row in rows(step)]
                yield [Task(number, number, number) for number in numbers]
            return
        epoch = steps.start // passes.num_batches
        order = passes.permutation(seed, epoch) if self.shuffle else range(passes.count)
        streamed = None if self._is_sequence else self._stream(steps, passes)
        by_position = getattr(self.given, "iloc", self.given)  # pandas indexes by label
        for step in steps:
            places, items = passes.places(step), next(streamed) if streamed else None
            tasks = []
            for row in rows(step):
                position = int(order[places[row]])
                item = by_position[position] if items is None else items[row]
                tasks.append(Task(item, position, epoch * passes.count + places[row]))
            yield tasks

    def _stream(self, steps: range, passes: Passes) -> Iterator[list[Any]]:
        iterator = itertools.islice(_iterate(self.given), passes.places(steps.start).start, None)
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
