"""What all sources share: their arguments, and the public face of their reader."""

import copy
from collections.abc import Iterator
from typing import Any, Self

from keras_gpu_sources import arguments
from keras_gpu_sources.devices.base import DeviceName
from keras_gpu_sources.feed.reader import Reader
from keras_gpu_sources.feed.runtime import State
from keras_gpu_sources.feed.schedule import LAST_STEP, Schedule
from keras_gpu_sources.feed.steps import ReadOptions, Steps
from keras_gpu_sources.fitting.epochs import Epoch
from keras_gpu_sources.keras_internals import epoch_iterator
from keras_gpu_sources.keras_internals.keras_call import KerasCall

_MOST_PREFETCHED = 4096


class Source(epoch_iterator.DirectDataset):
    """The base of all sources. `steps` says how a kind of source makes its steps.

    Users subclass sources, so attributes have two underscores: any other name may be one of theirs.
    """

    def __init__(
        self,
        steps: Steps,
        seed: int | None,
        device: str,
        prefetch: int,
        *,
        isolated_stream: bool,
        drop_nonfinite: bool = False,
    ) -> None:
        super().__init__()
        self.__steps, why = steps, "each batch takes memory"
        state = self.__state = State(
            Schedule(steps.passes.num_batches),
            given_seed=None if seed is None else arguments.whole_number("seed", seed, 0, 2**64),
            device=None if device == "auto" else DeviceName.parse(device),
            prefetch=arguments.size("prefetch", prefetch, _MOST_PREFETCHED, why, minimum=0),
            isolated_stream=isolated_stream,
            drops_nonfinite=arguments.flag("drop_nonfinite", drop_nonfinite),
        )
        if steps.is_compiled and state.drops_nonfinite:
            raise ValueError(
                "drop_nonfinite=True cannot be combined with compiled=True, since a compiled step "
                "could not report a batch with no finite row. Use compiled=False, or have the "
                "routine give such rows a `sample_weight` of 0 and finite values."
            )
        # Asking for the CPU must not start the framework: it can be configured only until then.
        if state.device and state.device != DeviceName("cpu"):
            state.runtime().device(state.device)  # which refuses one that cannot be used

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in ("__getitem__", "__iter__", "__len__", "at", "num_batches"):
            if getattr(cls, name) is not getattr(Source, name):
                raise TypeError(
                    f"{cls.__name__} overrides `{name}`, which training would not use. Make "
                    "batches in `generate`, and pass `num_batches` to `super().__init__`."
                )

    @property
    def batch_size(self) -> int:
        """The rows in a batch, over all replicas."""
        return self.__steps.passes.batch_size

    @property
    def num_batches(self) -> int | None:
        """The steps in a pass, or None if the source is endless."""
        return epoch_iterator.attach(self.__steps.passes.num_batches, self.__open_epoch)

    @property
    def seed(self) -> int:
        """The seed that was given or drawn."""
        return self.__state.seed

    @property
    def device(self) -> str:
        """Where batches are made, such as "cpu" or "cuda:0". Replicas are joined by commas."""
        placement = self.__state.runtime().placement or reader_of(self).placement()
        return ",".join(str(replica.device) for replica in placement.replicas)

    @property
    def epoch(self) -> int | None:
        """The current pass, or None if the source is endless. Setting it moves the source."""
        return self.num_batches and self.__state.schedule.current_pass().start // self.num_batches

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        if (length := self.num_batches) is None:
            raise ValueError(
                "An endless source has no passes. Give it `num_batches`, or use `source.at(step)`."
            )
        epoch = arguments.whole_number("epoch", epoch, 0, LAST_STEP // length)
        self.__state.schedule.move_to(epoch * length)

    def on_epoch_begin(self) -> None:
        """Called before each pass of training, and before any of its batches is made."""

    def on_epoch_end(self) -> None:
        """Called after each pass of training. If you call it yourself, it goes to the next pass."""
        self.__state.schedule.skip_pass()

    def at(self, step: int) -> Any:
        """Returns the batch of `step` as backend tensors, and leaves the source where it is."""
        step, reader = arguments.whole_number("step", step, 0, LAST_STEP), reader_of(self)
        (batch,) = reader.read(range(step, step + 1), ReadOptions(reader.placement()))
        return batch

    def __getitem__(self, index: int) -> Any:
        """Returns batch `index` of the current pass."""
        steps = self.__state.schedule.current_pass()
        index = arguments.whole_number("index", index, minimum=-LAST_STEP)
        if not -(self.num_batches or 0) <= index < len(steps):
            length = self.num_batches or "no last batch: it is endless"
            raise IndexError(f"There is no batch {index}. A pass of this source has {length}.")
        return self.at(steps[index])

    def __iter__(self) -> Iterator[Any]:
        """Reads the pass after the last loop's, and at first the current one."""
        return reader_of(self).loop()

    def __len__(self) -> int:
        if self.num_batches is None:
            raise TypeError("An endless source has no length. Give it `num_batches`.")
        return self.num_batches

    def __bool__(self) -> bool:
        return True

    def __copy__(self) -> Self:
        """A source at the same position, which shares this one's data and functions."""
        other = type(self).__new__(type(self))
        other.__dict__.update(vars(self))
        other.__state = copy.copy(self.__state)  # noqa: SLF001
        return other

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} batch_size={self.batch_size} "
            f"num_batches={self.num_batches} seed={self.seed}>"
        )

    @staticmethod
    def _reader_of(source: Any) -> Reader:
        """The reader through which the rest of the package reads a source."""
        if not isinstance(source, Source):
            raise TypeError(
                "`source` must be a DeviceSource, SampleSource, ArraySource, ImageSource, "
                f"ReplaySource or MixedSource. Received: {type(source)}"
            )
        return Reader(source.__steps.bind(source), source.__state, source)  # noqa: SLF001

    def __open_epoch(self, call: KerasCall) -> Epoch:
        validation = reader_of(call.validation_x) if isinstance(call.validation_x, Source) else None
        return Epoch(reader_of(self), call, validation)


reader_of = Source._reader_of  # noqa: SLF001
