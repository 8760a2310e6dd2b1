"""Faults that only the device can see. They share one counter, which the host reads late.

The counter is two int32: the code of a fault or 0, and the finite rows that `drop_nonfinite` found.
"""

from typing import Any, NamedTuple

import numpy as np

from keras_gpu_sources.devices.base import Array, Ready
from keras_gpu_sources.kernels.cache.entries import cached
from keras_gpu_sources.kernels.numba.optional_cuda import cuda
from keras_gpu_sources.kernels.random.distributions import scaling
from keras_gpu_sources.kernels.random.distributions.streams import RULES, Distribution

CODE, FINITE_ROWS = 0, 1  # the places in the counter
_WRAPPED = 100  # a distribution's code is 1 more than its `Distribution`
_MOST_DROPPED, _FEWEST_TESTED = 0.9, 256


@cached
@cuda.jit
def flag_wrapped(counter: Array, narrow: Array, wide: Array) -> None:
    """`narrow` has been converted from `wide`."""
    cell = cuda.grid(1)
    if cell < wide.shape[0] and narrow[cell] != wide[cell]:
        counter[CODE] = _WRAPPED


def wrapped(what: str) -> ValueError:
    return ValueError(
        f"{what} holds an integer that does not fit 32 bits, and JAX's 64-bit mode is off. Set "
        "JAX_ENABLE_X64=1, or map the values to a smaller range."
    )


def error_of(code: int, when: str) -> ValueError:
    if code == _WRAPPED:
        return wrapped(f"An array of {when}")
    for method, rule in scaling.RULES.items():
        if code == scaling.CODES[method]:
            return ValueError(f"`batch.{method}` could not draw a number at {when}. {rule}.")
    distribution = Distribution(code - 1)
    is_real = distribution in (Distribution.GAMMA, Distribution.BETA)
    fits = "" if is_real else ' Results beyond 32 bits need dtype="int64".'
    return ValueError(
        f"`batch.{distribution.name.lower()}` could not draw a number at {when}. "
        f"{RULES[distribution]}.{fits} `kgs.check` names the row."
    )


class FaultCount(NamedTuple):
    """The counter of one replica's part of one step."""

    step: int
    values: np.ndarray  # on the host, once `ready` has passed
    ready: Ready
    rows_tested: range  # their places in the global batch
    finite_rows_needed: int | None  # None: all of them


class FaultCounts(list[FaultCount]):
    """Those of one reading that have yet to be read, oldest first."""

    _tested = _dropped = 0

    def settle(self, meter: Any = None, *, wait: bool = False) -> None:
        """Reads those that have arrived, or all, and raises the error of the first with a fault."""
        while self and (wait or self[0].ready.has_passed()):
            step, values, ready, rows, needed = self.pop(0)
            if not ready.has_passed():
                ready.wait()
            if values[CODE]:
                raise error_of(int(values[CODE]), f"step {step}")
            dropped = len(rows) - int(values[FINITE_ROWS])
            self._tested, self._dropped = self._tested + len(rows), self._dropped + dropped
            if meter is not None:
                meter.rows_tested += len(rows)
                meter.rows_dropped += dropped
            self._require_finite(step, rows, dropped, needed)

    def _require_finite(self, step: int, rows: range, dropped: int, needed: int | None) -> None:
        advice = (
            "Narrow the routine's parameters, so that fewer of its runs fail. To see which output "
            "is at fault, run `kgs.check` on the source with drop_nonfinite=False."
        )
        if dropped and needed is None:
            raise ValueError(
                f"{dropped} of rows {rows[0]} to {rows[-1]} of step {step} hold NaN or infinity. "
                "`drop_nonfinite` would give `predict` other rows in their place. Remove those "
                "items, or predict from a source with drop_nonfinite=False."
            )
        if len(rows) - dropped < (needed or 0):
            raise ValueError(
                f"Rows {rows[0]} to {rows[-1]} of step {step} all hold NaN or infinity, so "
                f"`drop_nonfinite` has no row to put in their place. Raise `batch_size`. {advice}"
            )
        if self._tested >= _FEWEST_TESTED and self._dropped > _MOST_DROPPED * self._tested:
            raise ValueError(
                f"{self._dropped} of the {self._tested} rows up to step {step} hold NaN or "
                f"infinity. `drop_nonfinite` replaces at most {_MOST_DROPPED:.0%}, since the model "
                f"would train on copies of a few rows. {advice}"
            )
