"""Compiled code for the CPU, which can be saved, and loaded without Numba's compiler.

Numba's own loader will not do. It names a function by a counter that each process starts anew, and
loads all into one engine, where a kernel from one run would take the place of one from another.
"""

import ctypes
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba.core import environment, registry
from numba.core.compiler_lock import global_compiler_lock

from keras_gpu_sources.kernels.cache.entries import Entry
from keras_gpu_sources.kernels.cache.fingerprint import Uncachable

_engines: list[Any] = []  # compiled code is never freed


class Code(NamedTuple):
    address: int  # of the function in Numba's calling convention, or of a `cfunc` in C's
    call: Any  # for Python. It does not check its arguments' types
    facts: Any  # whatever else the compilation told


class _Saved(NamedTuple):
    object_file: bytes
    function: str
    wrapper: str | None
    needs: list[str]
    constants: dict[str, list[Any]]  # the Python objects of each function, by its symbol
    facts: Any


def link(name: str, address: int) -> Callable[[Any], Any]:
    """Returns what emits `address` as an int64, by a name, since it differs in the next process."""
    llvm.add_symbol(name, address)

    def emit(builder: Any) -> Any:
        symbol = builder.module.globals.get(name)
        if symbol is None:
            symbol = ir.GlobalVariable(builder.module, ir.IntType(8), name)
        return builder.ptrtoint(symbol, ir.IntType(64))

    return emit


@global_compiler_lock
def load_or_compile(source: Any, details: Any, build: Callable[[], tuple[Any, Any]]) -> Code:
    """`build` gives a dispatcher with one signature, and facts. See `Entry` for the rest."""
    entry = Entry(source, (details, registry.cpu_target.target_context.codegen().magic_tuple()))
    if (saved := entry.load()) is not None and _can_link(saved.needs):
        return _load(saved)
    dispatcher, facts = build()
    (result,) = dispatcher.overloads.values()
    _engines.append(dispatcher)
    is_for_python = not dispatcher.targetoptions.get("no_cpython_wrapper")
    names = result.fndesc
    function = names.llvm_func_name if is_for_python else names.llvm_cfunc_wrapper_name
    wrapper = names.llvm_cpython_wrapper_name if is_for_python else None
    entry.save(lambda: _saved(result.library, function, wrapper, facts))
    return Code(result.library.get_pointer_to_function(function), result.entry_point, facts)


def c_function(function: Any, count: int, details: Any = ()) -> int:
    """The address of one of the package's functions, as C's with `count` int64 arguments."""
    signature = numba.int64(*[numba.int64] * count)
    jit = numba.njit(
        signature, _nrt=False, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=False
    )
    return load_or_compile(function, details, lambda: (jit(function), None)).address


def _saved(library: Any, function: str, wrapper: str | None, facts: Any) -> _Saved:
    if library.has_dynamic_globals:
        raise Uncachable(
            "it holds an address, such as that of a global array which is over 1 MB or has gaps"
        )
    object_file, bitcode = library.serialize_using_object_code()[2]
    module = llvm.parse_bitcode(bitcode)
    symbols = [*module.functions, *module.global_variables]
    needs = [s.name for s in symbols if s.is_declaration and not s.name.startswith("llvm.")]
    if not _can_link(needs):
        raise Uncachable("it calls code that is linked as it runs, as mutual recursion is")
    constants = {
        symbol.name: list(getattr(environment.lookup_environment(symbol.name), "consts", ()))
        for symbol in symbols
        if symbol.name.startswith("_ZN08NumbaEnv")
    }
    return _Saved(object_file, function, wrapper, needs, constants, facts)


def _can_link(names: list[str]) -> bool:
    """LLVM ends the process at a symbol that it cannot find."""
    if not all(map(llvm.address_of_symbol, names)):
        registry.cpu_target.target_context.refresh()  # which takes half a second
    return all(map(llvm.address_of_symbol, names))


def _load(saved: _Saved) -> Code:
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(saved.object_file))
    engine.finalize_object()
    _engines.append((engine, saved))
    for name, constants in saved.constants.items():
        _engines.append(scope := environment.Environment({}))
        scope.consts.extend(constants)
        ctypes.c_void_p.from_address(engine.get_global_value_address(name)).value = id(scope)
    call = None
    if saved.wrapper:
        address, scope = engine.get_function_address(saved.wrapper), environment.Environment({})
        make = numba._dynfunc.make_function  # noqa: SLF001 (as Numba's dispatchers get theirs)
        call = make(sys.modules[__name__], "run", "", address, scope, None)
    return Code(engine.get_function_address(saved.function), call, saved.facts)
