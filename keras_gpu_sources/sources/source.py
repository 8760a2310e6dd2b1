"""What the three sources share: their place, their devices and their stream of batches."""

import contextlib
import random
import time
from collections.abc import Iterator
from typing import Any

from keras_gpu_sources.devices.base import DeviceName
from keras_gpu_sources.handover.base import Placement, Replica, active_handover
from keras_gpu_sources.keras_internals.adapter import DirectDataset
from keras_gpu_sources.keras_internals.keras_call import KerasCall
from keras_gpu_sources.sources import arguments, keras_feed
from keras_gpu_sources.sources.arguments import whole_number
from keras_gpu_sources.sources.maker import Maker, Routine
from keras_gpu_sources.sources.prefetch import prefetched
from keras_gpu_sources.sources.reader import Meter, Reader
from keras_gpu_sources.sources.schedule import LAST_STEP, Schedule


class Source(DirectDataset):
    """The base of `DeviceSource`, `SampleSource` and `ArraySource`."""

    def __init__(
        self,
        *,
        batch_size: int,
        num_batches: int | None,
        seed: int | None,
        device: str,
        prefetch: int,
        isolated_stream: bool,
    ) -> None:
        super().__init__()
        self._batch_size = arguments.batch_size(batch_size)
        self._pass_length = (
            None if num_batches is None else whole_number("num_batches", num_batches)
        )
        self._prefetch = whole_number("prefetch", prefetch, minimum=0)
        self._seed_is_drawn = seed is None
        # `keras.utils.set_random_seed` seeds this generator.
        self._seed = (
            random.getrandbits(63) if seed is None else whole_number("seed", seed, 0, 2**64)
        )
        self._chosen_device = None if device == "auto" else DeviceName.parse(device)
        self._last_placement: Placement | None = None
        self._schedule = Schedule(self._pass_length)
        self._maker = Maker(self._seed, self._pass_length, isolated_stream)
        self._meter = Meter()
        # Asking for the CPU, or for nothing, must not start the framework: it can be configured
        # only until then.
        if self._chosen_device is not None and self._chosen_device != DeviceName("cpu"):
            self._maker.device(self._chosen_device)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in ("__getitem__", "__iter__", "__len__", "at", "num_batches"):
            if getattr(cls, name) is not getattr(Source, name):
                raise TypeError(
                    f"{cls.__name__} overrides `{name}`, which training would not use. Make "
                    "batches in `generate`, and pass `num_batches` to `super().__init__`."
                )

    # What a subclass defines.

    def _routine_for(
        self, steps: range, reader: Reader
    ) -> contextlib.AbstractContextManager[Routine]:
        """The routine that makes `steps`, which it is then given in order."""
        raise NotImplementedError

    def _rows_at(self, step: int) -> int:
        """The size of the global batch."""
        return self._batch_size

    def _is_shuffled(self) -> bool:
        return False

    def _repeats(self, other: Any) -> bool:
        """Whether this source makes the very batches that `other` makes."""
        return False

    # The public interface.

    @property
    def batch_size(self) -> int:
        """The rows in a batch, over all replicas."""
        return self._batch_size

    @property
    def num_batches(self) -> int | None:
        """The steps in a pass, or None if the source is endless."""
        return self._pass_length

    @property
    def seed(self) -> int:
        """The seed that was given or drawn."""
        return self._seed

    @property
    def device(self) -> str:
        """Where batches are made, such as "cpu" or "cuda:0". Replicas are joined by commas."""
        placement = self._last_placement or self._placement()
        return ",".join(str(replica.device) for replica in placement.replicas)

    @property
    def epoch(self) -> int | None:
        """The current pass, or None if the source is endless. A custom loop sets it."""
        return self._pass_length and self._schedule.first_step // self._pass_length

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        if self._pass_length is None:
            raise ValueError(
                "An endless source has no passes. Give it `num_batches`, or use `source.at(step)`."
            )
        limit = LAST_STEP // self._pass_length
        self._schedule.move_to(whole_number("epoch", epoch, 0, limit) * self._pass_length)

    def on_epoch_begin(self) -> None:
        """Called before each pass of training, and before any of its batches is made."""

    def on_epoch_end(self) -> None:
        """Called after each pass of training."""

    def at(self, step: int) -> Any:
        """Returns the batch of `step` as backend tensors, and leaves the source where it is."""
        step = whole_number("step", step, 0, LAST_STEP)
        (batch,) = self._stream(range(step, step + 1), Reader(self._placement(), prefetch=0))
        return batch

    def __getitem__(self, index: int) -> Any:
        """Returns batch `index` of the current pass."""
        steps = self._schedule.current_pass()
        index = whole_number("index", index, minimum=-LAST_STEP)
        if not -(self._pass_length or 0) <= index < len(steps):
            length = self._pass_length or "no last batch: it is endless"
            raise IndexError(f"There is no batch {index}. A pass of this source has {length}.")
        return self.at(steps[index])

    def __iter__(self) -> Iterator[Any]:
        """Replays the current pass."""
        reader = Reader(self._placement(), self._prefetch)
        return self._stream(self._schedule.current_pass(), reader)

    def __len__(self) -> int:
        if self._pass_length is None:
            raise TypeError("An endless source has no length. Give it `num_batches`.")
        return self._pass_length

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} batch_size={self._batch_size} "
            f"num_batches={self._pass_length} seed={self._seed}>"
        )

    # The path of a batch.

    def _whole_placement(self) -> Placement:
        """The whole batch on one device, whatever distribution is active."""
        return Placement((Replica(self._chosen_device or active_handover().default_device()),))

    def _placement(self, call: KerasCall | None = None) -> Placement:
        placement = active_handover().distribution(call and call.model, self._chosen_device)
        if placement is None:
            placement = self._whole_placement()
        else:
            self._check_distribution(placement, is_training=call is None or call.method == "fit")
        for replica in placement.replicas:
            self._maker.device(replica.device)
        self._last_placement = placement
        return placement

    def _check_distribution(self, placement: Placement, is_training: bool) -> None:
        devices, shares = [replica.device for replica in placement.replicas], placement.shares
        chosen = self._chosen_device
        if chosen and devices != [chosen] and any((d.kind, 0) != chosen for d in devices):
            raise ValueError(
                f"Each replica makes its rows on its own device ({', '.join(map(str, devices))}), "
                f'so pass device="auto". Received: device="{chosen}"'
            )
        if self._batch_size % shares:
            raise ValueError(
                f"`batch_size` is the global size, and must be a multiple of the {shares} "
                f"replicas. Received: batch_size={self._batch_size}"
            )
        last = self._rows_at((self._pass_length or 1) - 1)
        # In training Keras gives each replica the same weight, whatever its number of rows.
        if last % shares and (is_training or last < shares or not placement.takes_uneven_shares):
            raise ValueError(
                f"The last batch of a pass has {last} rows, which {shares} replicas cannot share "
                "equally. Pass drop_remainder=True, or choose another `batch_size`."
            )
        if placement.spans_processes and self._is_shuffled() and self._seed_is_drawn:
            raise ValueError(
                "Every process has to shuffle alike, or some items would come twice and others "
                "never. Pass the same `seed` to this source in each process."
            )

    def _stream(self, steps: range, reader: Reader) -> Iterator[Any]:
        maker, placement, meter = self._maker, reader.placement, reader.meter or Meter()
        in_flight = reader.prefetch + 2 * reader.holds
        with self._routine_for(steps, reader) as routine:

            def make(step: int) -> Any:
                rows = self._rows_at(step)
                return rows, maker.make(
                    routine, placement, step, rows, in_flight=in_flight, finish=reader.finish
                )

            with contextlib.closing(prefetched(make, steps, reader.prefetch)) as made:
                began = time.perf_counter()
                for rows, parts in made:
                    meter.seconds_waited += time.perf_counter() - began
                    maker.lend(parts)  # this waits for the model, not for data
                    began = time.perf_counter()
                    batch = maker.hand_over(parts, placement)
                    meter.seconds_waited += time.perf_counter() - began
                    meter.rows += rows
                    yield batch
                    began = time.perf_counter()

    def _batches_for(self, call: KerasCall) -> Iterator[Any]:
        return keras_feed.batches(self, call)

    def _epoch_trained(self, call: KerasCall) -> None:
        epochs = call.epoch + 1 - call.epochs.start
        self._schedule.trained(self, epochs * (call.steps_run or 0))


def require_source(source: Any) -> Source:
    if not isinstance(source, Source):
        raise TypeError(
            "`source` must be a DeviceSource, a SampleSource or an ArraySource. "
            f"Received: {type(source)}"
        )
    return source
