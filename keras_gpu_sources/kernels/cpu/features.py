"""Which parts of `numba.cuda` a function uses, and what stands for each on the CPU."""

import functools
import importlib
import inspect
import types
from collections.abc import Iterator
from typing import Any

import numba
from numba.core import compiler, ir

from keras_gpu_sources.kernels.cpu import (
    arithmetic,
    atomics,
    collectives,
    half,
    libdevice,
    memory,
    overloads,
    thread,
    vectors,
)
from keras_gpu_sources.kernels.numba.optional_cuda import cuda

# Read like variables in a kernel. Each becomes a call.
REGISTERS = {
    "threadIdx": thread.thread_idx,
    "blockIdx": thread.block_idx,
    "blockDim": thread.block_dim,
    "gridDim": thread.grid_dim,
    "laneid": thread.laneid,
    "warpsize": thread.warpsize,
}
FUNCTIONS = {
    "grid": thread.grid,
    "gridsize": thread.gridsize,
    "const.array_like": memory.const_array_like,
    "threadfence": atomics.threadfence,
    "threadfence_block": atomics.threadfence,
    "threadfence_system": atomics.threadfence,
    "literal_unroll": numba.literal_unroll,
    **{f"atomic.{name}": function for name, function in atomics.OPERATIONS.items()},
    **{f"fp16.{name}": function for name, function in half.OPERATIONS.items()},
    "lanemask_lt": collectives.lanemask_lt,
    **vectors.CONSTRUCTORS,
    **arithmetic.CUDA,
    **collectives.OPERATIONS,
}
# Each place that calls one of these gets memory of its own.
LOCAL_ARRAY, SHARED_ARRAY = "local.array", "shared.array"
_NAMESPACES = ("atomic", "const", "fp16", "local", "shared")
_SUPPORTED = {*REGISTERS, *FUNCTIONS, LOCAL_ARRAY, SHARED_ARRAY}


class Feature(str):
    """A dotted name within `numba.cuda`."""

    @property
    def is_namespace(self) -> bool:
        return self in _NAMESPACES

    @property
    def is_supported(self) -> bool:
        return self in _SUPPORTED or self.is_namespace or self.function is not None

    @property
    def function(self) -> Any:
        """What stands for it on the CPU, if it is a function."""
        module, _, name = self.partition(".")
        return libdevice.find(name) if module == "libdevice" else FUNCTIONS.get(self)

    @property
    def in_words(self) -> str:
        if self.startswith("declare_device"):
            return f"linked PTX, through cuda.{self}"
        return f"a cooperative grid, through cuda.{self}" if self[:3] == "cg." else f"cuda.{self}"


def is_jitted(value: Any) -> bool:
    """Whether `value` is a `@cuda.jit` or `@njit` function. A kernel can call either."""
    return inspect.isfunction(getattr(value, "py_func", None))


def read(py_func: Any) -> Any:
    return compiler.run_frontend(py_func, inline_closures=True)


def assignments(func_ir: Any) -> Iterator[Any]:
    for block in func_ir.blocks.values():
        yield from block.find_insts(ir.Assign)


def constants(func_ir: Any) -> dict[str, Any]:
    """Maps each variable that always holds one global, or an attribute of one, to its value.

    A part of `numba.cuda` is given as a `Feature`, however the kernel's module imported it.
    """
    definitions: dict[str, list[Any]] = {}
    for statement in assignments(func_ir):
        definitions.setdefault(statement.target.name, []).append(statement.value)

    known: dict[str, Any] = {}
    pending = {name: values[0] for name, values in definitions.items() if len(values) == 1}
    while found := {
        name: value
        for name, source in pending.items()
        if (value := evaluate(source, known)) is not None
    }:
        known.update(found)
        pending = {name: source for name, source in pending.items() if name not in found}
    return known


def evaluate(source: Any, known: dict[str, Any]) -> Any:
    """Returns the constant that the right side of an assignment gives, or None."""
    if isinstance(source, ir.Global | ir.FreeVar):
        return _identify(source.value)
    if isinstance(source, ir.Var):
        value = known.get(source.name)
        # A copy of `cuda.threadIdx` is an ordinary value.
        return None if isinstance(value, Feature) and value in REGISTERS else value
    if isinstance(source, ir.Expr) and source.op == "getattr":
        owner = known.get(source.value.name)
        if isinstance(owner, Feature) and owner.is_namespace:
            return Feature(f"{owner}.{source.attr}")
        if owner is cuda and source.attr in (*_SUPPORTED, *_NAMESPACES):
            return Feature(source.attr)
        if owner is cuda and source.attr == "libdevice":  # a GPU's compiler would import it
            return importlib.import_module("numba.cuda.libdevice")
        if isinstance(owner, types.ModuleType):
            value = _identify(getattr(owner, source.attr, None))
            # Some have aliases, and an error should use the user's own word.
            return Feature(source.attr) if owner is cuda and isinstance(value, Feature) else value
    return None


def _identify(value: Any) -> Any:
    name = _feature_names().get(id(value))
    if name is not None:
        return Feature(name)
    if type(value).__name__ == "ExternFunction":
        return Feature(f"declare_device({value.name!r})")
    if inspect.isfunction(value) and overloads.is_jitable(value):
        return _as_jitted(value)
    home = getattr(value, "__module__", None) if callable(value) else None
    if isinstance(home, str) and home.startswith("numba.cuda.") and not _is_portable(value):
        return Feature(f"{home.removeprefix('numba.cuda.')}.{getattr(value, '__name__', value)}")
    return value


@functools.cache
def _as_jitted(function: Any) -> Any:
    """Left to itself, Numba would compile a `@register_jitable` function with no bounds checks."""
    return numba.njit(function)


def _is_portable(value: Any) -> bool:
    return is_jitted(value) or isinstance(value, numba.types.Type)


@functools.cache
def _feature_names() -> dict[int, str]:
    members = {
        name: value
        for name, value in vars(cuda).items()
        if callable(value) and not isinstance(value, numba.types.Type)
    }
    for namespace in _NAMESPACES:
        for name, value in inspect.getmembers(getattr(cuda, namespace, None), callable):
            if not name.startswith("_"):
                members[f"{namespace}.{name}"] = value
    return {
        id(value): name
        for name, value in members.items()
        if name in _SUPPORTED or str(getattr(value, "__module__", "")).startswith("numba.cuda")
    }
