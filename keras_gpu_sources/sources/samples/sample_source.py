"""A source for a CPU function that makes one sample at a time."""

from typing import Any

import loky

from keras_gpu_sources import arguments
from keras_gpu_sources.feed import limits
from keras_gpu_sources.feed.feed import ReadOptions
from keras_gpu_sources.feed.passes import Passes
from keras_gpu_sources.sources.samples.collating import Assembly
from keras_gpu_sources.sources.samples.items import Items
from keras_gpu_sources.sources.samples.making import SampleFunction
from keras_gpu_sources.sources.samples.padding import Padding
from keras_gpu_sources.sources.samples.workers import Workers
from keras_gpu_sources.sources.source import Source

_MOST_THREADS, _MOST_PROCESSES = 1024, 256


class SampleSource(Source):
    """Runs a CPU function for each sample, on several workers, while the model trains.

    The batches do not depend on the number of workers, nor on their being threads or processes.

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
        pad_to: Pads arrays at their ends, so that samples of unequal shape make a batch. "longest"
            pads to the largest in the batch, a number is the length of the first axis, and None
            pads nothing. Give one for all arrays, or a structure like a sample's: with
            `(None, 50)`, each array of `y` gets 50 rows.
        pad_value: A number, or such a structure. By default 0, and -1 for the "labels" of "boxes".
        on_error: With "skip", another item takes the place of one for which the function raises,
            and a warning names it. The choice follows from the seed.
        workers: The number of threads or processes. By default, one for each core.
        use_multiprocessing: Whether the workers are processes, which pays if the function holds
            Python's global lock.
        seed, device, prefetch, drop_nonfinite: As for `DeviceSource`.

    Examples:
        >>> def square(item, rng):
        ...     return item**2
        >>> source = kgs.SampleSource(square, range(6), batch_size=4, shuffle=False)
        >>> [keras.ops.convert_to_numpy(x).tolist() for x in source]
        [[0, 1, 4, 9], [16, 25]]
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
        pad_to: Any = None,
        pad_value: Any = None,
        on_error: str = "raise",
        workers: int | None = None,
        use_multiprocessing: bool = False,
        seed: int | None = None,
        device: str = "auto",
        prefetch: int = 2,
        drop_nonfinite: bool = False,
    ) -> None:
        arguments.function("function", function, "function(item, rng)")
        self.__skips = arguments.choice("on_error", on_error, ("raise", "skip")) == "skip"
        self.__padding = Padding(pad_to, pad_value)
        use_processes = arguments.flag("use_multiprocessing", use_multiprocessing)
        count = loky.cpu_count()
        if workers is not None:
            most = max(_MOST_PROCESSES if use_processes else _MOST_THREADS, count)
            count = limits.size("workers", workers, most, "each one takes memory")
        self.__workers = Workers(function, count, use_processes)
        batches = Passes(batch_size, num_batches, shuffle=shuffle)
        self.__items = Items(items, batches, drop_remainder)
        self.__given = function, items
        super().__init__(
            self.__items.passes,
            seed,
            device,
            prefetch,
            isolated_stream=True,  # only this package's own uploads run on the stream
            origin=(SampleSource, function, id(items)),
            drop_nonfinite=drop_nonfinite,
        )
        self.workers, self.use_multiprocessing = count, use_processes

    def __kgs_given__(self) -> tuple[Any, ...]:
        return self.__given

    def _routine_for(self, steps: range, options: ReadOptions) -> Assembly:
        if options.placement.spans_processes:
            self.__padding.require_fixed_lengths()
        tasks = self.__items.tasks(steps, self.seed, options.placement, skips=self.__skips)
        # Far enough ahead that no worker idles while a batch waits for its slowest sample.
        ahead = -(-self.__workers.count // self._batch_size) if options.prefetch else 0
        return Assembly(self.__workers.pool(), self.seed, tasks, ahead, self.__padding)
