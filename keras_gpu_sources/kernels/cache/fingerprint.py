"""Describes all that Numba could read while it compiles a function, by value.

It follows globals, closures, defaults, modules' attributes and extensions, as they are in memory.
So no file's date matters, and a notebook is served as well as a script. Python, the compilers and
this package are known by their versions, and are not looked into.
"""

import dis
import enum
import hashlib
import inspect
import itertools
import os
import sys
import types
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir

from keras_gpu_sources.kernels.numba import extensions, signatures
from keras_gpu_sources.kernels.numba.extensions import is_users, package_of

_PLAIN = (type(None), type(...), bool, int, str, bytes)
# Through these an overload or an intrinsic reads what no key can cover.
_OUTSIDE = ("os", "posix", "nt", "io", "_io", "pathlib", "subprocess", "time", "importlib")
# What Numba notes on a template as it compiles.
_MEMOS = ("_impl_cache", "_compiled_overloads", "_inline_overloads", "_overload_cache", "_abc_impl")
# A kernel cannot hold this much. Reading it all would only hold up a launch.
_MOST_VALUES, _MOST_BYTES = 200_000, 2**24
_Descriptor = types.MemberDescriptorType | types.GetSetDescriptorType


class Uncachable(Exception):
    """Its message completes the sentence "The kernel is not cached, because ..."."""


class Attribute(NamedTuple):
    module: types.ModuleType
    name: str


class Fingerprint:
    """A graph, whose nodes are functions, classes and the attributes of modules.

    Each node has a list of tokens: strings, and the other nodes that it refers to.
    """

    def __init__(self, *roots: Any) -> None:
        self.nodes: dict[Any, list[Any]] = {}
        self.holders: list[Any] = []  # the dispatchers and templates, which keep compiled code
        self.obstacle: Uncachable | None = None  # if there is one, the graph has gaps
        self._pending: list[Any] = []
        self._open: list[int] = []  # the objects that are being described
        self._count = itertools.count()
        self._names: dict[str, None] = {}  # all that the user's code may ask of a module
        self._modules: dict[types.ModuleType, None] = {}
        self._extensions = extensions.registered()
        self._tokens = list(self._describe(roots))
        self._follow()
        if any(inspect.isfunction(node) and is_users(node) for node in self.nodes):
            self._tokens += self._noting_obstacles(self._unnamed_extensions())
            self._follow()

    def digest(self) -> str:
        places = {node: place for place, node in enumerate(self.nodes)}
        lists = [self._tokens, *self.nodes.values()]
        text = repr([[t if isinstance(t, str) else places[t] for t in tokens] for tokens in lists])
        return hashlib.sha256(text.encode()).hexdigest()

    def _follow(self) -> None:
        while self._pending:
            while self._pending:
                node = self._pending.pop()
                self.nodes[node] += self._noting_obstacles(self._contents(node))
            # A module can be passed to a function, so any name may be asked of any module.
            for module in list(self._modules):
                for name in self._names:
                    if not name.startswith("__") and _has(module, name):
                        self._node(Attribute(module, name))

    def _noting_obstacles(self, tokens: Iterator[Any]) -> Iterator[Any]:
        """The rest is still followed, since a cached kernel may share a part of it."""
        try:
            yield from tokens
        except Uncachable as error:
            self.obstacle = self.obstacle or Uncachable(str(error))
        except Exception as error:  # an object of the user's may fail in any way
            self.obstacle = self.obstacle or Uncachable(f"a value cannot be read ({error!r})")

    def _node(self, node: Any) -> Any:
        if node not in self.nodes:
            self.nodes[node] = []
            self._pending.append(node)
        return node

    def _contents(self, node: Any) -> Iterator[Any]:
        if isinstance(node, Attribute):
            yield f"{node.module.__name__}.{node.name}"
            yield from self._describe(getattr(node.module, node.name))
            return
        yield f"{extensions.module_of(node)}.{node.__qualname__}"
        yield from self._function(node) if inspect.isfunction(node) else self._class(node)
        if is_users(node):
            yield from self._describe([e.entry for e in self._extensions if e.callee is node])

    def _function(self, function: Any) -> Iterator[Any]:
        cells = extensions.closure_of(function)
        if not is_users(function) and package_of(function) != extensions.OWN:
            cells = {name: cell for name, cell in cells.items() if not _is_compilers_state(cell)}
            yield from self._describe((function.__code__, cells))
            return
        yield from self._describe(
            (function.__code__, cells, function.__defaults__, function.__kwdefaults__)
        )
        if not is_users(function):
            return
        for code in _codes(function.__code__):
            texts = (text for text in code.co_consts if isinstance(text, str))  # for `getattr`
            self._names.update(dict.fromkeys([*code.co_names, *filter(str.isidentifier, texts)]))
            for step in dis.get_instructions(code):
                if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                    name = step.argval
                    value = function.__globals__.get(name, function.__builtins__.get(name))
                    yield from self._describe(value)
                elif step.opname == "IMPORT_NAME":
                    yield from self._noting_obstacles(self._imported(step.argval, function))

    def _imported(self, name: str, function: Any) -> Iterator[Any]:
        package = sys.modules.get(name.partition(".")[0])
        if package is None or is_users(package):
            raise Uncachable(f"`{function.__name__}` imports a module in its body")
        yield from self._describe(package)

    def _class(self, cls: type) -> Iterator[Any]:
        if issubclass(cls, BaseException) and (cls.__module__ == "__main__" or not _has_name(cls)):
            # The code would hold a copy of the class, which no `except` of a later run matches.
            raise Uncachable(f"its exception `{cls.__name__}` is not at the top of a module")
        if hasattr(cls, "_impl_cache"):
            self.holders.append(cls)
        members = {
            name: member
            for name, member in vars(cls).items()
            if inspect.isfunction(getattr(member, "__func__", member))
            or not (name.startswith("__") or name in _MEMOS or issubclass(cls, enum.Enum))
        }
        if issubclass(cls, enum.Enum):
            members |= {name: member.value for name, member in cls.__members__.items()}
        yield from self._describe((cls.__bases__, members))

    def _unnamed_extensions(self) -> Iterator[Any]:
        """Those for operators, methods, casts and types, which apply with no global to follow."""
        for extension in self._extensions:
            callee = getattr(extension.callee, "_defn", extension.callee)
            if (inspect.isfunction(callee) or inspect.isclass(callee)) and is_users(callee):
                continue
            homes = [sys.modules.get(extensions.module_of(part)) for part in extension.parts]
            paths = [getattr(home, "__file__", None) or "" for home in homes]
            if all("-packages" in path and os.path.isfile(path) for path in paths):
                # An installed library has hundreds, which reach all over it.
                yield from (f"{path} {os.path.getmtime(path)}" for path in paths)
            else:
                yield from self._describe(extension.entry)

    def _describe(self, value: Any) -> Iterator[Any]:
        if id(value) in self._open:
            yield f"again {self._open[::-1].index(id(value))}"
            return
        self._open.append(id(value))
        yield from self._noting_obstacles(self._tokens_of(value))
        self._open.pop()

    def _tokens_of(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        yield kind.__name__
        if kind in _PLAIN:
            yield repr(value)
        elif kind in (float, complex) or isinstance(value, np.ndarray | np.generic):
            yield from _numbers(np.asarray(value))
        elif isinstance(value, np.dtype | ir.Type | ir.Constant | ir.InlineAsm | _Descriptor):
            yield repr(value) if isinstance(value, np.dtype) else str(value)
        elif inspect.isfunction(value) or inspect.isclass(value) or inspect.ismodule(value):
            yield self._named(value)
        elif next(self._count) > _MOST_VALUES or len(self._open) > 100:
            raise Uncachable("it refers to too large a structure")
        elif kind in (set, frozenset):
            yield from self._describe(sorted(value, key=repr))
        elif kind in (tuple, list):
            yield str(len(value))
            for item in value:
                yield from self._describe(item)
        else:
            yield from self._describe(self._parts(value))

    def _named(self, value: Any) -> Any:
        if package_of(value) in _OUTSIDE and not is_users(value):
            raise Uncachable(f"it reads from `{package_of(value)}` while it compiles")
        if inspect.ismodule(value):
            if is_users(value):
                self._modules[value] = None
            return value.__name__
        if is_users(value) or not _has_name(value) or getattr(value, "__closure__", None):
            return self._node(value)
        return f"{value.__module__}.{value.__qualname__}"

    def _parts(self, value: Any) -> Any:
        """Simpler values, which together tell `value` from any other."""
        if inspect.isfunction(getattr(value, "py_func", None)):
            self.holders.append(value)
            options = getattr(value, "targetoptions", None), getattr(value, "locals", None)
            return value.py_func, options, [(s.return_type, s.args) for s in signatures.of(value)]
        if hasattr(value, "_defn"):  # an intrinsic
            return [getattr(value, name) for name in ("_defn", "_ctor_kwargs", "_prefer_literal")]
        if isinstance(value, numba.types.Function):
            return value.templates
        if isinstance(value, numba.types.Type):
            return type(value), value.name, value.key
        if isinstance(value, types.CodeType):
            shape = value.co_argcount, value.co_kwonlyargcount, value.co_flags
            names = value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars
            return value.co_code, value.co_consts, value.co_exceptiontable, shape, names
        if type(value) in (dict, types.MappingProxyType):
            return list(value.items())
        if isinstance(value, enum.Enum):
            return type(value), value.name, value.value
        if isinstance(value, staticmethod | classmethod | types.MethodType):
            return value.__func__, getattr(value, "__self__", None)
        if isinstance(value, property):
            return value.fget
        if hasattr(type(value), "key") and hasattr(value, "context"):  # a typing template
            return type(value)
        if isinstance(value, weakref.ref):
            return value()
        return _as_pickled(value)


def _as_pickled(value: Any) -> Any:
    try:
        parts = value.__name__ if isinstance(value, np.ufunc) else value.__reduce_ex__(4)
    except Exception:  # an object may refuse in any way
        raise Uncachable(f"it refers to a {type(value).__name__}, which has no value") from None
    if not isinstance(parts, str):
        return [list(part) if isinstance(part, Iterator) else part for part in parts]
    # It is known by name: a compiled function, or a wrapper such as `functools.cache`.
    package = sys.modules.get(package_of(value))
    if hasattr(value, "__wrapped__"):
        return value.__wrapped__
    return parts, package, str(getattr(package, "__version__", ""))


def _numbers(array: np.ndarray) -> Iterator[str]:
    if array.dtype.hasobject:
        raise Uncachable("it refers to an array of Python objects")
    if array.nbytes > _MOST_BYTES:
        raise Uncachable("it refers to a global array of over 1 MB")
    yield repr((array.dtype, array.shape, array.strides))
    if array.dtype.names:  # the bytes between a record's fields are arbitrary
        for name in array.dtype.names:
            yield from _numbers(array[name])
    else:
        yield hashlib.sha256(array.tobytes()).hexdigest()


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _has(module: types.ModuleType, name: str) -> bool:
    try:
        return hasattr(module, name)
    except Exception:  # a lazy import that fails, which Numba could not use either
        return False


def _has_name(value: Any) -> bool:
    found: Any = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value or value.__module__ == "builtins"


def _is_compilers_state(value: Any) -> bool:
    """A registry or a context, as Numba's own closures hold beside the user's function."""
    is_numbas = package_of(type(value)) == "numba" and not isinstance(value, numba.types.Type)
    return is_numbas and not callable(value)
