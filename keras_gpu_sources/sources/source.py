"""What all sources share: their arguments, and the public face of their feed."""

import contextlib
import copy
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

from keras_gpu_sources.arguments import flag, whole_number
from keras_gpu_sources.compiled import step as compiled
from keras_gpu_sources.devices.base import DeviceName
from keras_gpu_sources.feed import limits
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.feed import Feed, ReadOptions, Recipe
from keras_gpu_sources.feed.passes import Passes
from keras_gpu_sources.feed.runner import Routine
from keras_gpu_sources.feed.schedule import LAST_STEP
from keras_gpu_sources.feed.state import FeedState, Unshared
from keras_gpu_sources.fitting import epochs as for_keras
from keras_gpu_sources.keras_internals.adapter import DirectDataset
from keras_gpu_sources.keras_internals.keras_call import KerasCall
from keras_gpu_sources.keras_internals.own_function import Executions

if TYPE_CHECKING:
    from keras_gpu_sources.sources.array_source import ArraySource

_MOST_PREFETCHED = 4096
_HOOKS = ("on_epoch_begin", "on_epoch_end")


class Source(DirectDataset):
    """The base of all sources: `_routine_for` says how to make a step, `passes` how many rows.

    `origin` is equal for sources that make the same batches from one seed, or None if unknown.
    Users subclass sources, so attributes have two underscores: any other name may be one of theirs.
    An attribute that holds threads, locks or device memory is an `Unshared`.
    """

    def __init__(
        self,
        passes: Passes,
        seed: int | None,
        device: str,
        prefetch: int,
        *,
        isolated_stream: bool,
        origin: Any = None,
        drop_nonfinite: bool = False,
    ) -> None:
        super().__init__()
        self._batch_size = passes.batch_size
        self.__passes, self.__origin = passes, origin
        self.__state = FeedState(
            num_batches=passes.num_batches,
            prefetch=limits.size(
                "prefetch", prefetch, _MOST_PREFETCHED, "each batch takes memory", minimum=0
            ),
            seed=None if seed is None else whole_number("seed", seed, 0, 2**64),
            device=None if device == "auto" else DeviceName.parse(device),
            isolated_stream=isolated_stream,
            is_shuffled=passes.shuffle,
            drops_nonfinite=flag("drop_nonfinite", drop_nonfinite),
        )

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in ("__getitem__", "__iter__", "__len__", "at", "num_batches"):
            if getattr(cls, name) is not getattr(Source, name):
                raise TypeError(
                    f"{cls.__name__} overrides `{name}`, which training would not use. Make "
                    "batches in `generate`, and pass `num_batches` to `super().__init__`."
                )

    def _routine_for(
        self, steps: range, options: ReadOptions
    ) -> contextlib.AbstractContextManager[Routine]:
        """The routine that makes `steps`, which it is then given in order."""
        raise NotImplementedError

    def __kgs_traceable__(self) -> Callable[[Batch], Any] | None:
        """The routine, if it is to run inside the model's compiled step."""
        return None

    def __kgs_given__(self) -> tuple[Any, ...]:
        """The user's functions and objects that a step depends on, and that may change."""
        raise NotImplementedError

    def __kgs_inner__(self) -> tuple["Source", ...]:
        """The sources that this one is made of."""
        return ()

    def __kgs_origins__(self) -> list[tuple[int, Any]]:
        """The seed and the origin of this source, and of each that it is made of."""
        own = [(self.__state.seed, self.__origin)] if self.__origin else []
        return own + [each for inner in self.__kgs_inner__() for each in inner.__kgs_origins__()]

    def __kgs_rows_at__(self, step: int) -> int:
        return self.__passes.rows_at(step) if self.__passes.count else self._batch_size

    def __kgs_rows_before__(self, step: int) -> int:
        return self.__passes.rows_before(step) if self.__passes.count else step * self._batch_size

    @property
    def batch_size(self) -> int:
        """The rows in a batch, over all replicas."""
        return self._batch_size

    @property
    def num_batches(self) -> int | None:
        """The steps in a pass, or None if the source is endless."""
        return self.__state.num_batches

    @property
    def seed(self) -> int:
        """The seed that was given or drawn."""
        return self.__state.seed

    @property
    def device(self) -> str:
        """Where batches are made, such as "cpu" or "cuda:0". Replicas are joined by commas."""
        replicas = reader_of(self).latest_placement().replicas
        return ",".join(str(replica.device) for replica in replicas)

    @property
    def epoch(self) -> int | None:
        """The current pass, or None if the source is endless. A custom loop sets it."""
        if threading.current_thread() is not threading.main_thread():
            self.__state.routine_reads_epoch = True
        return self.num_batches and reader_of(self).current_pass().start // self.num_batches

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        if (length := self.num_batches) is None:
            raise ValueError(
                "An endless source has no passes. Give it `num_batches`, or use `source.at(step)`."
            )
        reader_of(self).move_to(whole_number("epoch", epoch, 0, LAST_STEP // length) * length)

    def on_epoch_begin(self) -> None:
        """Called before each pass of training, and before any of its batches is made."""

    def on_epoch_end(self) -> None:
        """Called after each pass of training."""

    def at(self, step: int) -> Any:
        """Returns the batch of `step` as backend tensors, and leaves the source where it is."""
        step, feed = whole_number("step", step, 0, LAST_STEP), reader_of(self)
        (batch,) = feed.read(range(step, step + 1), ReadOptions(feed.placement(), prefetch=0))
        return batch

    def cache(self, *, shuffle: bool = False, verbose: bool = True) -> "ArraySource":
        """Makes the current pass now, and returns a source that holds it on the device.

        With `validation_data=source.cache()`, the validation set is simulated once.

        Args:
            shuffle: Whether each pass of the new source has its rows in a new order.
            verbose: Whether to show the progress.
        """
        from keras_gpu_sources.sources.caching import cached

        return cached(reader_of(self), shuffle, verbose)

    def __getitem__(self, index: int) -> Any:
        """Returns batch `index` of the current pass."""
        steps = reader_of(self).current_pass()
        index = whole_number("index", index, minimum=-LAST_STEP)
        if not -(self.num_batches or 0) <= index < len(steps):
            length = self.num_batches or "no last batch: it is endless"
            raise IndexError(f"There is no batch {index}. A pass of this source has {length}.")
        return self.at(steps[index])

    def __iter__(self) -> Iterator[Any]:
        """Replays the current pass."""
        feed = reader_of(self)
        return feed.read(feed.current_pass(), ReadOptions(feed.placement(), feed.prefetch))

    def __len__(self) -> int:
        if self.num_batches is None:
            raise TypeError("An endless source has no length. Give it `num_batches`.")
        return self.num_batches

    def __bool__(self) -> bool:
        return True

    def __copy__(self) -> Self:
        """A source at the same position, which shares this one's data and functions."""
        other = type(self).__new__(type(self))
        for name, value in vars(self).items():
            other.__dict__[name] = copy.copy(value) if isinstance(value, Unshared) else value
        return other

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} batch_size={self._batch_size} "
            f"num_batches={self.num_batches} seed={self.__state.seed}>"
        )

    def __kgs_feed__(self) -> Feed:
        hooks = [getattr(getattr(self, name), "__func__", None) for name in _HOOKS]
        recipe = Recipe(
            self._routine_for,
            self.__kgs_rows_at__,
            self.__kgs_rows_before__,
            self._batch_size,
            self.__kgs_origins__(),
            hooks=self,
            has_hooks=hooks != [getattr(Source, name) for name in _HOOKS],
            inner=tuple(map(reader_of, self.__kgs_inner__())),
            traceable=self.__kgs_traceable__(),
        )
        return Feed(recipe, self.__state)

    def _batches_for(self, call: KerasCall) -> Iterator[Any]:
        return for_keras.batches(reader_of(self), call, _validation_feed(call))

    def __kgs_executions__(self, call: KerasCall) -> Executions | None:
        return for_keras.executions(reader_of(self), call, _validation_feed(call))

    def __kgs_may_run_steps__(self) -> bool:
        return self.__kgs_traceable__() is not None and compiled.HAS_LOOP

    def _epoch_trained(self, call: KerasCall) -> None:
        for_keras.note_epoch_trained(reader_of(self), call)


def _validation_feed(call: KerasCall) -> Feed | None:
    return reader_of(call.validation_x) if isinstance(call.validation_x, Source) else None


def reader_of(source: Any) -> Feed:
    """The feed of a source, through which the rest of the package reads it."""
    if not isinstance(source, Source):
        raise TypeError(
            "`source` must be a DeviceSource, SampleSource, ArraySource, ImageSource, "
            "ReplaySource or MixedSource. "
            f"Received: {type(source)}"
        )
    return source.__kgs_feed__()
