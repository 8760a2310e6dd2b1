"""Finds a distribution's parameter out of range, even if its NaN or -1 reaches no output."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_gpu_sources.devices.base import Array, Device, DeviceName
from keras_gpu_sources.kernels.c.source import CudaKernel, source_of
from keras_gpu_sources.kernels.launch import is_numba_kernel, name_of
from keras_gpu_sources.kernels.launch_checks import MAX_SHARED_BYTES
from keras_gpu_sources.kernels.random.distributions import streams
from keras_gpu_sources.kernels.random.distributions.streams import Distribution

# What was given, and what came of it.
_GIVEN = {
    Distribution.INTEGERS: ("low={:.0f} and high={:.0f}", "-1"),
    Distribution.CATEGORICAL: ("weights that go down to {:.9g} and sum to {:.9g}", "-1"),
    Distribution.POISSON: ("rate={:.9g}", "-1"),
    Distribution.BINOMIAL: ("n={:.16g} and p={:.9g}", "-1"),
    Distribution.GAMMA: ("the shape {:.9g}", "NaN"),
    Distribution.BETA: ("a={:.9g} and b={:.9g}", "NaN"),
}
# A call, or a header of the user's own that could hold one.
_MAY_DRAW = re.compile(
    rf"\b({'|'.join(each.name.lower() for each in _GIVEN)})\s*[(<]|#\s*include\s*(\"|<(?!kgs/))"
)


class ParameterWatch:
    """Adds to `faults`, once for each culprit and distribution."""

    def __init__(self, faults: list[str]) -> None:
        self._faults = faults
        self._reported: set[tuple[str | None, Distribution]] = set()
        self._gpu_records: dict[DeviceName, Array] = {}
        self._variants: dict[CudaKernel, CudaKernel] = {}
        self.forget()

    def forget(self) -> None:
        """Drops what has happened on the CPU since the last report."""
        streams.take()

    def report(self, culprit: str | None, record: np.ndarray = streams.host_record) -> None:
        """Blames `culprit`, or with None a method of the batch, for what is in the record."""
        refusal = streams.take(record)
        if refusal is not None and (culprit, refusal.distribution) not in self._reported:
            self._reported.add((culprit, refusal.distribution))
            self._faults.append(_described(culprit, refusal))

    @contextlib.contextmanager
    def launching(self, kernel: Any, device: Device, shape: dict[str, Any]) -> Iterator[Any]:
        """Gives what to launch in place of `kernel`. CUDA C keeps a record only when told where."""
        source, record = None if is_numba_kernel(kernel) else source_of(kernel), streams.host_record
        # A RawKernel may have settings that its source lacks, such as more shared memory.
        is_plain = shape.get("shared_memory", 0) <= MAX_SHARED_BYTES
        sign = "kgs" if source is kernel else "kgs/"
        if source and is_plain and sign in source.code and _MAY_DRAW.search(source.code):
            if device.stream is not None:
                if device.name not in self._gpu_records:
                    self._gpu_records[device.name] = device.keep(np.zeros_like(record))
                record = self._gpu_records[device.name]
                device.fill_bytes(record, 0)
            option = f"-DKGS_RANGE_RECORD={device.address_of(record)}ull"
            variant = dataclasses.replace(source, options=(*source.options, option))
            yield self._variants.setdefault(variant, variant)
        else:
            yield kernel
        self.report(
            f"Kernel `{name_of(kernel)}`",
            record if isinstance(record, np.ndarray) else device.to_host(record),
        )


def _described(culprit: str | None, refusal: streams.Refusal) -> str:
    name, place = refusal.distribution.name.lower(), f"at row {refusal.row}, draw {refusal.draw}"
    if refusal.is_too_large:
        return (
            f"`batch.{name}` drew {refusal.given[0]:.0f} {place}, which does not fit its dtype, "
            'and gave -1. Pass dtype="int64".'
        )
    (given, result), rule = _GIVEN[refusal.distribution], streams.RULES[refusal.distribution]
    call = f"{culprit} gave `{name}`" if culprit else f"The routine gave `batch.{name}`"
    return f"{call} {given.format(*refusal.given)} {place}, and got {result}. {rule}."
