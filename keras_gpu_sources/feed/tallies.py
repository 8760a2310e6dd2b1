"""How many rows `drop_nonfinite` has replaced. The host learns it without waiting for a GPU."""

from typing import NamedTuple, Protocol

import numpy as np

from keras_gpu_sources.devices.base import Ready


class Totals(Protocol):
    rows_tested: int
    rows_dropped: int


class Tally(NamedTuple):
    """Of one replica's part of one step."""

    step: int
    rows: range  # its places in the global batch
    finite: np.ndarray  # their number, once `ready` has passed
    ready: Ready


class Tallies(list[Tally]):
    """Those that have yet to be read, oldest first."""

    def settle(self, totals: Totals | None = None, *, wait: bool = False) -> None:
        """Reads those that have arrived, or all. Raises if a batch had no finite row."""
        while self and (wait or self[0].ready.has_passed()):
            step, rows, finite, ready = self.pop(0)
            if not ready.has_passed():
                ready.wait()
            if rows and not finite[0]:
                raise ValueError(
                    f"Rows {rows[0]} to {rows[-1]} of step {step} all hold NaN or infinity, so "
                    "`drop_nonfinite` has no row to put in their place. If most runs of the "
                    "routine fail, narrow its parameters or raise `batch_size`. To see which "
                    "output is at fault, run `kgs.check` on the source with drop_nonfinite=False."
                )
            if totals is not None:
                totals.rows_tested += len(rows)
                totals.rows_dropped += len(rows) - int(finite[0])
