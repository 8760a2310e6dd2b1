"""What a kind of source has to say: the rows of each step, and how a step is made."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from keras_gpu_sources import arguments
from keras_gpu_sources.devices.base import Array
from keras_gpu_sources.devices.cpu import require_room
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.outputs import Flat
from keras_gpu_sources.feed.runtime import Runtime
from keras_gpu_sources.feed.sampling import cumulative_shares
from keras_gpu_sources.feed.schedule import LAST_STEP
from keras_gpu_sources.feed.workspace import Workspace
from keras_gpu_sources.handover.base import Placement

if TYPE_CHECKING:
    from keras_gpu_sources.feed.reader import Reader

# Keeps a seed's permutations apart from its samples' generators.
_PERMUTATION = 1
_MOST_SHUFFLED = 2**31  # their order takes 16 GiB


@dataclasses.dataclass
class Passes:
    """Full batches, or with a `count` of items batches of which a pass's last may be short."""

    batch_size: int
    num_batches: int | None = None
    count: int | None = None
    shuffle: bool = False
    shares: np.ndarray | None = None  # with `sampling`: the items' cumulative chances

    def __post_init__(self) -> None:
        self.batch_size = arguments.batch_size(self.batch_size)
        self.shuffle = arguments.flag("shuffle", self.shuffle)
        if self.num_batches is not None:
            self.num_batches = arguments.size(
                "num_batches", self.num_batches, LAST_STEP, "steps are numbered with 63 bits"
            )

    def over(
        self, count: int, drop_remainder: bool, sampling: Any = None, labels: Any = None
    ) -> "Passes":
        """These passes over `count` items. With no `num_batches`, each takes as many.

        `sampling` is the user's argument, and `labels` the items' classes, if they are known.
        """
        size, wanted = self.batch_size, self.num_batches
        if count == 0:
            raise ValueError("The data are empty. A source needs at least one item.")
        if self.shuffle and count > _MOST_SHUFFLED:
            raise ValueError(
                f"At most {_MOST_SHUFFLED} items can be shuffled, since their order is kept in "
                f"memory. Use fewer, or draw each one at random. Received: {count} items"
            )
        if arguments.flag("drop_remainder", drop_remainder) and count < size:
            raise ValueError(
                f"With drop_remainder=True, {count} items make no batch of {size}. Lower "
                "`batch_size`, or keep the remainder."
            )
        most = count // size if drop_remainder else -(-count // size)
        if wanted is not None and wanted > most:
            raise ValueError(
                f"The {count} items make only {most} batches. Lower `num_batches`, or leave it "
                f"out. Received: num_batches={wanted}"
            )
        shares = None if sampling is None else cumulative_shares(sampling, count, labels)
        return Passes(size, wanted or most, count, self.shuffle or shares is not None, shares)

    def places(self, step: int) -> range:
        """The places of the items of `step` within its pass; with no `count`, among all rows."""
        if self.count is None or self.num_batches is None:
            return range(step * self.batch_size, (step + 1) * self.batch_size)
        start = step % self.num_batches * self.batch_size
        return range(start, min(start + self.batch_size, self.count))

    def rows_at(self, step: int) -> int:
        return len(self.places(step))

    def is_short(self, step: int) -> bool:
        """Whether `step` is a short last batch, which follows a full one."""
        return (
            bool(self.num_batches and step % self.num_batches)
            and self.rows_at(step) < self.batch_size
        )

    def rows_before(self, step: int) -> int:
        """The rows of all earlier steps."""
        if self.count is None or self.num_batches is None:
            return step * self.batch_size
        rows_a_pass = self.places(self.num_batches - 1).stop
        return step // self.num_batches * rows_a_pass + self.places(step).start

    def order(self, runtime: Runtime, epoch: int) -> Any:
        """Which item stands at each place of a pass. The latest permutation is kept."""

        def permutation() -> np.ndarray:
            require_room(8 * (self.count or 0), "Shuffle fewer items.")
            sequence = np.random.SeedSequence(runtime.seed, spawn_key=(_PERMUTATION, epoch))
            generator = np.random.default_rng(sequence)
            if self.shares is None:
                return generator.permutation(self.count or 0)
            return self.draw(generator, self.rows_before(self.num_batches or 0))

        return runtime.keep("order", permutation, epoch) if self.shuffle else range(self.count or 0)

    def draw(self, generator: np.random.Generator, size: int | None = None) -> Any:
        """One item, or `size` with replacement, each with the chance that `sampling` gives it."""
        if self.shares is None:
            return generator.integers(self.count or 0, size=size)
        return np.searchsorted(self.shares, generator.random(size), side="right")


Make = Callable[[Batch, Workspace], Flat]  # one replica's rows
Stage = Callable[[Make, Batch, Workspace], Flat]  # which calls the one before it


class ReadOptions(NamedTuple):
    """How one consumer takes its batches."""

    placement: Placement
    prefetch: int = 0
    stages: Sequence[Stage] = ()  # its own, which come last
    batches_held: int = 1  # at once
    is_for_compiled_step: bool = False
    may_substitute: bool = True  # not for `predict`, whose rows have to be the user's own items
    # For `kgs.check`, which marks the memory itself, and gets the routine's own dtypes.
    watched_batch: Callable[..., Batch] | None = None


class Routine:
    """Makes the steps of one reading, which it is given in order."""

    def prepare(self, step: int) -> None:
        """Waits for what `step` needs. No lock is held, so a stall holds up no other reading."""

    def __call__(self, batch: Batch, workspace: Workspace) -> Any:
        """Returns one replica's rows. The source's lock is held, and the device is active."""
        raise NotImplementedError

    def close(self, error: BaseException | None) -> None:
        """Any thread may call this, also while a step is being made."""


class CachedRows(NamedTuple):
    """The seed of the source that a cache was filled from, and what that source made first."""

    seed: int
    step: int
    first_rows: list[Array]


class Steps(Routine):
    """It refers to no source, thread, lock or device memory. The last three are the `Runtime`'s."""

    passes: Passes
    inner: Mapping[str, "Reader"] = {}  # the sources that this one is made of, by name
    has_users_routine = False  # which takes memory from the batch, and might not fill it
    rows_are_items = False  # of the user's, who will line predictions up with them
    is_compiled = False  # then `fit` and `evaluate` run `traceable` in the model's step
    cached: CachedRows | None = None
    cannot_be_cached = ""  # the error, if so
    box_format: str | None = None  # of the boxes in `y`, if that is known

    def bind(self, source: Any) -> "Steps":
        """These steps, with what may have changed in `source`, which must not keep the result."""
        return self

    def open(self, steps: range, options: ReadOptions, runtime: Runtime) -> Routine:
        """`steps` lie in one pass. Nothing beyond them may be made."""
        return self

    def traceable(self, runtime: Runtime) -> Callable[[Any], Any]:
        """The routine for a batch that is being traced."""
        raise NotImplementedError
