"""What a kind of source has to say: how its steps are made."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from keras_gpu_sources.devices.base import Array
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.passes import Passes
from keras_gpu_sources.feed.runtime import Runtime
from keras_gpu_sources.feed.workspace import Workspace
from keras_gpu_sources.handover.base import Placement

if TYPE_CHECKING:
    from keras_gpu_sources.feed.reader import Reader


class Request(NamedTuple):
    """What one reading asks for."""

    steps: range  # in one pass. Nothing that lies beyond them may be made
    placement: Placement
    prefetch: int
    may_substitute: bool  # False for `predict`, whose rows have to be the user's own items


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


class Steps:
    """It refers to no source, thread, lock or device memory. The last three are the `Runtime`'s."""

    passes: Passes
    inner: Mapping[str, "Reader"] = {}  # the sources that this one is made of, by name
    has_users_routine = False  # which takes memory from the batch, and might not fill it
    rows_are_items = False  # of the user's, who will line predictions up with them
    traceable: Callable[[Batch], Any] | None = None  # the routine, if it runs in the model's step
    cached: CachedRows | None = None
    cannot_be_cached = ""  # the error, if so

    def bind(self, source: Any) -> "Steps":
        """These steps, with what may have changed in `source`, which must not keep the result."""
        return self

    def open(self, request: Request, runtime: Runtime) -> Routine:
        raise NotImplementedError

    def rows_at(self, step: int) -> int:
        return self.passes.rows_at(step)

    def rows_before(self, step: int) -> int:
        """The rows of all earlier steps."""
        return self.passes.rows_before(step)
