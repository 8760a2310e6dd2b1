"""Refuses launches that would run with no error and give a wrong result."""

import contextlib
import dataclasses
import functools
import random
import re
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba.core import errors, ir

from keras_gpu_sources.kernels.c import source as c_source
from keras_gpu_sources.kernels.cpu import features, workers
from keras_gpu_sources.kernels.launch_checks import LaunchShape

_AXES = "xyz"


@dataclasses.dataclass
class Survey:
    """What a kernel's code reads, with that of all the functions that it calls."""

    unseeded: set[str] = dataclasses.field(default_factory=set)  # generators with hidden state
    axes: set[int] = dataclasses.field(default_factory=set)  # of the block's index, other than x
    adapts_to_grid: bool = False  # it asks for the grid's size, as a grid-stride loop does


_surveys: weakref.WeakKeyDictionary[Any, Survey] = weakref.WeakKeyDictionary()


def survey(kernel: Any) -> Survey:
    if not hasattr(kernel, "py_func"):
        return _survey_c(kernel.code or "", kernel.name)
    if (found := _surveys.get(kernel)) is None:
        found = _surveys[kernel] = Survey()
        workers.on_fresh_stack(functools.partial(_survey_python, kernel.py_func, found, set()))
    return found


def forget(kernel: Any) -> None:
    """For a kernel that has failed, whose device functions may be about to change."""
    _surveys.pop(kernel, None)


def check(kernel: Any, args: tuple[Any, ...], rows: int, grid: Any, shape: LaunchShape) -> None:
    """Raises a `ValueError` with all that `find` finds."""
    if messages := find(kernel, args, rows, grid, shape):
        forget(kernel)
        raise ValueError("\n".join(messages))


def find(kernel: Any, args: tuple[Any, ...], rows: int, grid: Any, shape: LaunchShape) -> list[str]:
    """What is wrong with this launch. `grid` is as the user gave it."""
    found = survey(kernel)
    if not (found.unseeded or found.axes):
        return []
    name = kernel.py_func.__name__ if hasattr(kernel, "py_func") else kernel.name
    messages = []
    if found.unseeded:
        messages.append(
            f"Kernel `{name}` calls {', '.join(sorted(found.unseeded))}, which ignores the "
            "source's seed and does not compile for a GPU. Draw with `kgs.random` and a key from "
            "`batch.new_key()`."
        )
    for axis in sorted(found.axes):
        if not found.adapts_to_grid and _is_left_out(axis, args, rows, grid, shape):
            messages.append(
                f"Kernel `{name}` reads its index along {_AXES[axis]}, but `grid` has no such "
                f"axis, so only {shape.block[axis]} thread(s) would run along it. Pass `grid` with "
                "a size for each axis, even if that is 1, or loop in steps of the grid's size. "
                f"Received: grid={grid}, block={shape.block}"
            )
    return messages


def _is_left_out(
    axis: int, args: tuple[Any, ...], rows: int, grid: Any, shape: LaunchShape
) -> bool:
    """Whether `grid` lacks the axis, and one block is too short for the batch's arrays."""
    if isinstance(grid, tuple | list) and len(grid) > axis:
        return False
    shapes = [arg.shape for arg in args if getattr(arg, "shape", ())[:1] == (rows,)]
    lengths = [lengths[axis] for lengths in shapes if len(lengths) > axis]
    threads = shape.block[axis]
    return max(lengths) > threads if lengths and (grid is None or threads == 1) else threads == 1


@functools.lru_cache(maxsize=256)
def _survey_c(code: str, name: str) -> Survey:
    code = c_source.reachable_code(code, name)
    axes = {_AXES.index(letter) for letter in re.findall(r"\bblockIdx\s*\.\s*([yz])\b", code)}
    return Survey(axes=axes, adapts_to_grid="gridDim" in code)


def _survey_python(function: Any, found: Survey, seen: set[Any]) -> None:
    seen.add(function)
    for source, known, numbers in _sources(function):
        value = features.evaluate(source, known)
        if features.is_jitted(value) and value.py_func not in seen:
            _survey_python(value.py_func, found, seen)
        elif isinstance(value, features.Feature):
            found.adapts_to_grid |= value in ("gridDim", "gridsize")
        elif isinstance(owner := getattr(value, "__self__", None), random.Random):
            found.unseeded.add(f"`random.{value.__name__}`")
        elif isinstance(owner, np.random.RandomState) or any(
            value is alias for alias in (np.random.ranf, np.random.sample)
        ):
            found.unseeded.add(f"`np.random.{value.__name__}`")
        elif isinstance(source, ir.Expr):
            _note_axes(source, known, numbers, found)


def _sources(function: Any) -> Iterator[tuple[Any, dict[str, Any], dict[str, Any]]]:
    """The right side of each assignment, with the function's globals and its literals."""
    with contextlib.suppress(errors.NumbaError, errors.UnsupportedBytecodeError):  # compiling tells
        func_ir = features.read(function)
        known, statements = features.constants(func_ir), list(features.assignments(func_ir))
        numbers = {
            s.target.name: s.value.value for s in statements if isinstance(s.value, ir.Const)
        }
        for statement in statements:
            yield statement.value, known, numbers


def _note_axes(source: Any, known: dict[str, Any], numbers: dict[str, Any], found: Survey) -> None:
    def is_feature(variable: Any, name: str) -> bool:
        return isinstance(value := known.get(variable.name), features.Feature) and value == name

    if source.op == "call" and is_feature(source.func, "grid") and source.args:
        count = {**known, **numbers}.get(source.args[0].name)
        found.axes.update(range(1, count) if count in (2, 3) else ())
    elif source.op == "getattr" and is_feature(source.value, "blockIdx") and source.attr != "x":
        found.axes.update(axis for axis, letter in enumerate(_AXES) if letter == source.attr)
