"""All that a source's routine can reach in Python, noted so that any change to it shows."""

import abc
import argparse
import collections
import contextlib
import enum
import functools
import itertools
import logging
import numbers
import operator
import pathlib
import pickle
import random
import re
import sys
import threading
import types
import typing
import zlib
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numba.core.registry import CPUDispatcher

from keras_gpu_sources.kernels.c.cuda_c import CudaKernel

_MOST_OBJECTS = 5000
_MOST_BYTES = 4 << 20  # of arrays that can be written, which are read at each look

# Their functions and classes are taken as constant. Any other package's are looked into.
_LIBRARIES = sys.stdlib_module_names | {
    *("keras_gpu_sources", "keras", "tensorflow", "jax", "torch", "numba", "numba_cuda", "cupy"),
    *("cupyx", "numpy", "scipy", "pandas", "cv2", "PIL", "skimage"),
}
_CONSTANTS = (
    *(type(None), type(...), numbers.Number, str, bytes, range, slice, enum.Enum, re.Pattern),
    *(np.generic, np.dtype, np.ufunc, type(np.sum), pathlib.PurePath, logging.Logger, CudaKernel),
    *(type(threading.Lock()), type(threading.RLock())),
)
_READER = re.compile(
    r"open|load|read|file|fromtxt|listdir|scandir|glob|memmap|connect", re.IGNORECASE
)
_SEQUENCES = (list, tuple, set, frozenset, collections.deque)
# An object is plain if each of its classes is the user's or one of these.
_PLAIN_CLASSES = {
    *(object, abc.ABC, typing.Generic, types.SimpleNamespace, *argparse.Namespace.__mro__),
    *(dict, collections.OrderedDict, collections.defaultdict, *_SEQUENCES),
}


class _HiddenError(Exception):
    """There is state that cannot be compared, such as a model's, a file's or an iterator's."""


class Reach:
    """The objects that are reachable from one, each with those that it held."""

    def __init__(self, root: object) -> None:
        self._holders: list[tuple[Any, list[Any]]] = []
        self._arrays: list[tuple[np.ndarray, int]] = []
        self._logs: set[int] = set()
        self.may_read_files = False  # whose changes cannot be seen
        self._generators: bytes | None = _global_generators()
        pending, seen, room = [root], set(), _MOST_BYTES
        while pending:
            value = pending.pop()
            if id(value) in seen or _is_constant(value):
                continue
            seen.add(id(value))
            if isinstance(value, np.ndarray):
                room -= value.nbytes
                if room < 0 or value.dtype.hasobject:
                    raise _HiddenError
                self._arrays.append((value, _checksum(value)))
                continue
            held = _held_by(value)
            self.may_read_files |= _names_a_reader(value)
            self._holders.append((value, held))
            pending += () if _are_constants(held) else held
            if len(seen) + len(pending) > _MOST_OBJECTS:
                raise _HiddenError

    @classmethod
    def of(cls, root: object) -> Self | None:
        """None if not all can be seen."""
        with contextlib.suppress(Exception):  # a user's object may also fail in any other way
            return cls(root)
        return None

    def allow_logs(self) -> None:
        """Call this when only the routine has run. Lists that it has added to may go on growing."""
        self._logs |= {
            id(value)
            for value, held in self._holders
            if type(value) is list and len(value) > len(held)
        }
        if self._generators == _global_generators():
            self._generators = None  # the routine does not draw from them, so others may

    def has_changed(self) -> bool:
        with contextlib.suppress(Exception):  # such as of a set that grows while it is read
            return self._differs()
        return True

    def _differs(self) -> bool:
        for value, held in self._holders:
            now = value[: len(held)] if id(value) in self._logs else _held_by(value)
            if len(now) != len(held) or any(map(operator.is_not, now, held)):
                return True
        if self._generators is not None and self._generators != _global_generators():
            return True
        return any(_checksum(array) != checksum for array, checksum in self._arrays)


def _global_generators() -> bytes:
    return pickle.dumps((np.random.get_state(legacy=False), random.getstate()))


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(array.tobytes())


def _is_library(module: Any) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


def _names_a_reader(value: Any) -> bool:
    if isinstance(value, types.FunctionType) and not _is_library(value.__globals__.get("__name__")):
        return any(map(_READER.search, _names_in(value.__code__)))
    is_function = isinstance(value, types.FunctionType | types.BuiltinFunctionType)
    return is_function and bool(_READER.search(value.__name__))


def _is_constant(value: Any) -> bool:
    if isinstance(value, np.ndarray):  # unless it can be written, itself or through its base
        is_view = isinstance(value.base, np.ndarray)
        return not value.flags.writeable and (not is_view or _is_constant(value.base))
    if isinstance(value, types.ModuleType):
        return _is_library(value.__name__)
    if isinstance(value, type):
        return _is_library(value.__module__)
    is_kernel = "py_func" in getattr(value, "__dict__", ()) and not isinstance(value, CPUDispatcher)
    return is_kernel or isinstance(value, _CONSTANTS)  # Numba freezes what a kernel reads


def _are_constants(values: list[Any]) -> bool:
    """Quick for a long list of items, such as paths, or pairs of a path and a label."""
    kinds = set(map(type, values))
    if kinds == {tuple}:
        return _are_constants(list(itertools.chain.from_iterable(values)))
    return all(issubclass(kind, _CONSTANTS) for kind in kinds)


def _held_by(value: Any) -> list[Any]:
    """The same objects at each call, for as long as nothing changes."""
    if isinstance(value, types.FunctionType):
        return list(_read_by(value))
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.BuiltinFunctionType):
        return [value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, CPUDispatcher):
        if value.targetoptions.get("parallel"):
            raise _HiddenError  # Numba's own threads may abort if validation uses them meanwhile
        return [value.py_func]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, type):
        return [*value.__bases__, *(v for k, v in vars(value).items() if not _is_machinery(k, v))]
    return _attributes(value)


def _is_machinery(name: str, value: Any) -> bool:
    """Whether Python itself has put this into a class."""
    is_field = hasattr(value, "__set__") and not isinstance(value, property)
    is_special = name.startswith("__") or name == "_abc_impl"
    return not isinstance(value, types.FunctionType) and (is_field or is_special)


def _attributes(value: Any) -> list[Any]:
    classes, attributes = type(value).__mro__, dict(getattr(value, "__dict__", {}))
    ours = [cls for cls in classes if _is_library(cls.__module__)]
    held: list[Any] = [type(value)]
    if hasattr(type(value), "__kgs_given__"):  # a source, which tells what counts of its own parts
        private = tuple(f"_{cls.__name__.lstrip('_')}__" for cls in ours)
        attributes = {k: v for k, v in attributes.items() if not k.startswith(private)}
        held += value.__kgs_given__()
    elif not _PLAIN_CLASSES.issuperset(ours):
        raise _HiddenError
    elif isinstance(value, dict):
        held += itertools.chain.from_iterable(list(value.items()))
    elif isinstance(value, _SEQUENCES):
        if type(value) in _SEQUENCES:
            return list(value)
        held += value
    for cls in set(classes).difference(ours):
        if isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType):  # written in C
            raise _HiddenError
        slots = (v for v in vars(cls).values() if isinstance(v, types.MemberDescriptorType))
        held += (getattr(value, slot.__name__, None) for slot in slots)
    return [*held, *attributes.values()]


def _read_by(function: types.FunctionType) -> Iterator[Any]:
    """Its defaults, its closure, and what its code names in its own module and in others."""
    values = [function.__defaults__, function.__kwdefaults__, *vars(function).values()]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it is empty
            values.append(cell.cell_contents)
    if _is_library(function.__globals__.get("__name__")):
        yield from values
        return
    names, modules = _names_in(function.__code__), set()
    values += (function.__globals__.get(name) for name in names)
    values += (sys.modules.get(name) for name in names if not _is_library(name))  # `import x`
    for value in values:  # which grow meanwhile
        if not isinstance(value, types.ModuleType) or _is_constant(value):
            yield value
        elif value not in modules:
            modules.add(value)
            values += (vars(value).get(name) for name in names)


@functools.lru_cache(maxsize=256)
def _names_in(code: types.CodeType) -> tuple[str, ...]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return (*code.co_names, *itertools.chain.from_iterable(map(_names_in, inner)))
