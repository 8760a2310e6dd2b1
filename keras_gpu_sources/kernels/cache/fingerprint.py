"""Describes by value all that Numba reads while it compiles a function.

It follows globals, closures, defaults and modules' attributes as they are in memory, so no file's
date matters and a notebook works as a script does. Python, the compilers and this package are known
by their versions. An extension of Numba, such as an overload or an intrinsic, is Python code that
runs during compilation and may read anything, so a function that reaches the user's is uncachable.
"""

import dis
import enum
import hashlib
import inspect
import json
import os
import sys
import types
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import entrypoints

from keras_gpu_sources.kernels.numba import extensions, signatures
from keras_gpu_sources.kernels.numba.extensions import is_users, module_of, package_of

_PLAIN = (type(None), type(...), bool, int, str, bytes)
_MAX_ARRAY_BYTES = 2**24  # more than a kernel can hold, and slow to hash


class Uncachable(Exception):
    """Its message completes the sentence "The kernel is not cached, because ..."."""


class Fingerprint:
    """A graph whose nodes are functions, and attributes of the user's modules as (module, name).

    Each node has a description: nested lists of strings, and of the functions that it refers to.

    Args:
        source: A kernel, or a plain function.
        details: All else that its code depends on, such as the arguments' types.

    Raises:
        Uncachable: Something that the compiler would read cannot be described.
    """

    def __init__(self, source: Any, details: Any = ()) -> None:
        self.nodes: dict[Any, Any] = {}
        # The user's dispatchers and `@register_jitable` templates, each with its Python function.
        self.helpers: dict[Any, Any] = {}
        self._names: dict[str, None] = {}  # all that the user's code may look up in a module
        self._modules: dict[types.ModuleType, None] = {}
        self._extensions: list[extensions.Extension] = []
        if is_users(getattr(source, "py_func", source)):
            entrypoints.init_all()  # installed extensions, which compiling would load
            self._extensions = extensions.registered()
        named = (e for e in self._extensions if e.callee is not None and is_users(e.callee))
        self._extended = {id(e.callee) for e in named if not extensions.is_jitable(e.template)}
        try:
            root = _dispatcher_parts(source) if hasattr(source, "py_func") else source
            self._root = self._describe((root, details))
            self._follow()
            self._root.append(list(self._implicit_extensions()))
        except Uncachable:
            raise
        except Exception as error:  # an object may fail in any way, or contain itself
            raise Uncachable(f"a value that it refers to cannot be read ({error!r})") from None

    def digest(self) -> str:
        places = {node: place for place, node in enumerate(self.nodes)}
        text = json.dumps([self._root, *self.nodes.values()], default=places.__getitem__)
        return hashlib.sha256(text.encode()).hexdigest()

    def _follow(self) -> None:
        while pending := [node for node, found in self.nodes.items() if found is None]:
            for node in pending:
                is_attribute = isinstance(node, tuple)
                parts = (*node, getattr(*node)) if is_attribute else self._function_parts(node)
                self.nodes[node] = self._describe(parts)
            # A module can be passed to a function, so any name may be looked up in any module.
            for module in self._modules:
                for name in self._names:
                    if not name.startswith("__") and hasattr(module, name):
                        self.nodes.setdefault((module, name))

    def _function_parts(self, function: Any) -> list[Any]:
        parts = [module_of(function), function.__qualname__, function.__code__]
        parts += [extensions.closure_of(function), function.__defaults__, function.__kwdefaults__]
        if not is_users(function):
            return parts
        scope = function.__builtins__ | function.__globals__
        for code in _codes(function.__code__):
            texts = (text for text in code.co_consts if isinstance(text, str))  # for `getattr`
            self._names.update(dict.fromkeys([*code.co_names, *texts]))
            steps = dis.get_instructions(code)
            parts += [scope.get(step.argval) for step in steps if step.opname == "LOAD_GLOBAL"]
        for extension in self._extensions:
            if extension.callee is function:  # through `@register_jitable`
                self.helpers[extension.template] = function
                options = vars(extension.template)
                parts += [options["_jit_options"], options["metadata"]]
        return parts

    def _implicit_extensions(self) -> Iterator[str]:
        """Those for operators, methods and types, which apply without being named in the code."""
        reached = {package_of(node) for node in (*self.nodes, *self._modules)}
        for extension in self._extensions:
            callee = getattr(extension.callee, "_defn", extension.callee)
            if isinstance(callee, types.FunctionType | type) and is_users(callee):
                continue
            for part in extension.parts:
                if extension.kind == "registry" and part is extension.entry[0]:
                    continue  # the class that a `typeof` is for. Numba has some for other packages
                path = getattr(sys.modules.get(module_of(part)), "__file__", None) or ""
                if "-packages" not in path or package_of(part) in reached:
                    raise Uncachable(
                        f"`{module_of(part)}.{part.__qualname__}` extends an operator, a method, "
                        "a type or another package's function, which any kernel may use"
                    )
                yield f"{path} {os.path.getmtime(path)}"  # an unrelated, installed library

    def _describe(self, value: Any) -> Any:
        kind = type(value)
        if id(value) in self._extended:
            name = getattr(value, "__name__", value)
            raise Uncachable(f"it uses `{name}`, an overload or an intrinsic, which may read files")
        if kind in _PLAIN:
            return repr(value)
        if kind in (tuple, list):
            return [kind.__name__, *map(self._describe, value)]
        if inspect.ismodule(value):
            if is_users(value):
                self._modules[value] = None
            return value.__name__
        if inspect.isfunction(value):
            self.nodes.setdefault(value)
            return value
        if inspect.isclass(value):
            members = _class_parts(value) if is_users(value) else None
            return [f"{value.__module__}.{value.__qualname__}", self._describe(members)]
        if inspect.isfunction(function := getattr(value, "py_func", None)):
            if is_users(function):
                self.helpers[value] = function
            return [kind.__name__, self._describe(_dispatcher_parts(value))]
        return [self._describe(kind), self._describe(_object_parts(value))]


def _dispatcher_parts(dispatcher: Any) -> Any:
    options = getattr(dispatcher, "targetoptions", None), getattr(dispatcher, "locals", None)
    return dispatcher.py_func, options, [(s.return_type, s.args) for s in signatures.of(dispatcher)]


def _class_parts(cls: Any) -> Any:
    """Numba knows three kinds of the user's classes. Any other needs an extension."""
    if issubclass(cls, enum.Enum):
        members = {name: member.value for name, member in cls.__members__.items()}
        return issubclass(cls, int), members
    if hasattr(cls, "_fields") and tuple in cls.__mro__:
        return cls._fields
    if not issubclass(cls, BaseException):
        raise Uncachable(f"it refers to the class `{cls.__name__}`, or to an object of it")
    if cls.__module__ == "__main__" or "<locals>" in cls.__qualname__:
        # The code would hold a copy of the class, which no `except` of a later run matches.
        raise Uncachable(f"its exception `{cls.__name__}` is not at the top of a module")
    return None


def _object_parts(value: Any) -> Any:
    """Simpler values, which together tell `value` from any other of its class."""
    if type(value) in (float, complex) or isinstance(value, np.ndarray | np.generic):
        return _array_parts(np.asarray(value))
    if isinstance(value, np.dtype | np.ufunc | types.BuiltinFunctionType):
        return module_of(value), repr(value)
    if isinstance(value, ir.Type | ir.Constant):
        return str(value)
    if isinstance(value, enum.Enum):
        return value.name, value.value
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, types.CodeType):
        shape = value.co_argcount, value.co_kwonlyargcount, value.co_flags
        names = value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars
        return value.co_code, value.co_consts, value.co_exceptiontable, shape, names
    if isinstance(value, numba.types.Type):
        return value.name, value.key
    if type(value).__name__ == "_Intrinsic":  # Numba's, or this package's
        return vars(value)["_defn"]
    try:
        return module_of(value), value.__reduce_ex__(4)
    except Exception:  # an object may refuse in any way
        raise Uncachable(f"it refers to a {type(value).__name__}, which has no value") from None


def _array_parts(array: np.ndarray) -> list[Any]:
    if array.dtype.hasobject:
        raise Uncachable("it refers to an array of Python objects")
    if array.nbytes > _MAX_ARRAY_BYTES:
        raise Uncachable("it refers to a global array of over 1 MB")
    layout = repr((array.dtype, array.shape, array.strides))
    if array.dtype.names:  # the bytes between a record's fields are arbitrary
        return [layout, *(_array_parts(array[name]) for name in array.dtype.names)]
    return [layout, hashlib.sha256(array.tobytes()).hexdigest()]


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)
