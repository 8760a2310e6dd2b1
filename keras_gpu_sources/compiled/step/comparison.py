"""Compares a batch that was made in a compiled program with the ordinary batch of that step."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np

from keras_gpu_sources.devices.base import copy_to_host
from keras_gpu_sources.handover.base import Tensor

# Atomics add in any order. A last bit can tip a comparison over, so a rare cell may differ by more.
_TOLERANCE, _SHARE_OF_OUTLIERS = 1e-4, 1e-3


def require_alike(
    traced: Sequence[Tensor],
    ordinary: dict[str, np.ndarray],
    make_again: Callable[[], dict[str, np.ndarray]],
    step: int,
    advice: str,
) -> None:
    for (name, expected), tensor in zip(ordinary.items(), traced, strict=True):
        if (how := _difference(copy_to_host(tensor), expected)) is None:
            continue
        if _difference(make_again()[name], expected) is None:
            raise RuntimeError(
                f"`{name}` of step {step} is not the same when the routine is traced: {how}. A "
                f"kernel may leave cells of `batch.empty` unwritten: run `kgs.check`. {advice}"
            )
        warnings.warn(
            f"`{name}` differs each time that step {step} is made, so the traced routine could not "
            "be compared with the ordinary one. Run `kgs.check` on the source.",
            stacklevel=2,
        )


def _difference(got: np.ndarray, expected: np.ndarray) -> str | None:
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return f"{got.dtype} {got.shape} in place of {expected.dtype} {expected.shape}"
    if got.tobytes() == expected.tobytes():
        return None
    if got.dtype.kind in "biu":
        wrong = got != expected
    else:
        tolerance = _TOLERANCE if got.dtype.itemsize > 2 else 2**-6
        got, expected = got.astype(np.complex128), expected.astype(np.complex128)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        wrong = ~np.isclose(got, expected, rtol=0, atol=tolerance * scale, equal_nan=True)
    count = np.count_nonzero(wrong)
    return (
        f"{count} of {wrong.size} cells differ" if count > _SHARE_OF_OUTLIERS * wrong.size else None
    )
