"""Keeps numba-cuda working beside NumPy and Numba releases that are newer than it is."""

import importlib.metadata
import importlib.util
import re
import warnings

import numpy as np

# The first numba-cuda that can be imported beside this Numba, or a later one.
_NUMBA_CUDA_NEEDED, _FROM_NUMBA = (0, 30, 4), (0, 68)


def prepare_numba_cuda() -> None:
    """Runs when the package is imported, since a script may use Numba before any source does."""
    if importlib.util.find_spec("numba_cuda") is None:
        return
    # numba-cuda registers this alias, which NumPy 2.5 removed, before it compiles any kernel.
    # A cap on NumPy would not reach an environment that has both already.
    vars(np).setdefault("row_stack", np.vstack)
    if _release("numba") >= _FROM_NUMBA and () < _release("numba-cuda") < _NUMBA_CUDA_NEEDED:
        # The script's own `from numba import cuda` will fail with no hint of the cause.
        warnings.warn(import_advice(), stacklevel=3)


def import_advice() -> str:
    """What to tell a user for whom `from numba import cuda` fails."""
    numba, numba_cuda = _version("numba"), _version("numba-cuda")
    if numba_cuda is None:
        return (
            f"Numba {numba} gives no working `numba.cuda`, so `@cuda.jit` kernels cannot be used. "
            "Install this package's cu12 or cu13 extra, which brings numba-cuda."
        )
    return (
        f"numba-cuda {numba_cuda} cannot be imported beside Numba {numba}, so `@cuda.jit` kernels "
        "cannot be used. Run `pip install --upgrade numba-cuda`, or go back to the Numba that it "
        "was released with."
    )


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _release(package: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", _version(package) or "")[:3]))
