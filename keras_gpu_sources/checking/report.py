"""What `check` returns or raises."""

import dataclasses
from typing import NamedTuple


class CheckError(Exception):
    """`kgs.check` found faults. The message lists them, each with its output or kernel."""


class OutputSummary(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    minimum: float
    maximum: float


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """What a source that passed the check makes. Print it."""

    device: str
    outputs: tuple[OutputSummary, ...]
    seconds_per_batch: float
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        table = [("output", "shape", "dtype", "range")] + [
            (o.name, str(o.shape), o.dtype, f"{o.minimum:.4g} to {o.maximum:.4g}")
            for o in self.outputs
        ]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return "\n".join(
            [
                f"No fault found. A batch takes {self.seconds_per_batch * 1e3:.3g} ms on "
                f"{self.device}.",
                *("  ".join(map(str.ljust, row, widths)).rstrip() for row in table),
                *self.notes,
            ]
        )
