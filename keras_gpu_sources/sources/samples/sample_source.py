"""A source for a CPU function that makes one sample at a time."""

from collections.abc import Callable
from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.steps import Passes
from keras_gpu_sources.sources.array_source import CacheableSource
from keras_gpu_sources.sources.samples.collating import Padding, SampleSteps
from keras_gpu_sources.sources.samples.items import Items
from keras_gpu_sources.sources.samples.making import SampleFunction
from keras_gpu_sources.sources.samples.workers import pickled
from keras_gpu_sources.sources.thread_pool import MOST_THREADS, worker_count

_MOST_PROCESSES = 256


class SampleSource(CacheableSource):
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
        sampling: A weight for each item. A pass then draws its items with replacement.
        drop_remainder: Whether to leave out a last batch that is short.
        pad_to: Pads arrays at their ends, so that samples of unequal shape make a batch. "longest"
            pads to the largest in the batch, a number is the length of the first axis, and None
            pads nothing. Give one for all arrays, or a structure like a sample's: with
            `(None, 50)`, each array of `y` gets 50 rows.
        pad_value: A number, or such a structure. By default 0, and -1 for the "labels" of "boxes".
        on_error: With "skip", another item takes the place of one for which the function raises,
            and a warning names it. The choice follows from the seed.
        transform: A routine that is called as `transform(batch, rows)`, with the stacked samples
            on the device. What it returns is the batch.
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
        sampling: Any = None,
        drop_remainder: bool = False,
        pad_to: Any = None,
        pad_value: Any = None,
        on_error: str = "raise",
        transform: Callable[[Batch, Any], Any] | None = None,
        workers: int | None = None,
        use_multiprocessing: bool = False,
        seed: int | None = None,
        device: str = "auto",
        prefetch: int = 2,
        drop_nonfinite: bool = False,
    ) -> None:
        arguments.function("function", function, "function(item, rng)")
        if transform is not None:
            arguments.function("transform", transform, "transform(batch, rows)")
        skips = arguments.choice("on_error", on_error, ("raise", "skip")) == "skip"
        padding = Padding(pad_to, pad_value)
        use_processes = arguments.flag("use_multiprocessing", use_multiprocessing)
        count = worker_count(workers, _MOST_PROCESSES if use_processes else MOST_THREADS)
        if use_processes:
            pickled("`function`", function)  # now, rather than at the first batch
        passes = Passes(batch_size, num_batches, shuffle=shuffle)
        items = Items(items, passes, drop_remainder, sampling)
        super().__init__(
            SampleSteps(function, items, count, use_processes, padding, skips, transform),
            seed,
            device,
            prefetch,
            isolated_stream=transform is None,  # then only this package's own uploads run on it
            drop_nonfinite=drop_nonfinite,
        )
        self.workers, self.use_multiprocessing = count, use_processes
