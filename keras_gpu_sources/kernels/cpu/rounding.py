"""libdevice's operations with a chosen rounding, such as `fadd_rd` and `float2int_ru`."""

import re
from collections.abc import Callable
from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_I32 = ir.IntType(32)
_MODES = {"rz": 0, "rn": 1, "ru": 2, "rd": 3}  # as `llvm.set.rounding` numbers them
_TO_WHOLE = {"rz": "trunc", "rn": "rint", "ru": "ceil", "rd": "floor"}
_NAME = re.compile(
    r"(?:[fd](?P<operation>add|sub|mul|div|rcp|sqrt)|(?P<fma>fma)f?"
    r"|(?P<source>u?int|u?ll|float|double)2(?P<target>u?int|u?ll|float|double))_(?P<mode>r[znud])"
)


def find(name: str, signature: Any) -> Any:
    """An intrinsic that takes its operands as one tuple, or None if `name` is no such operation."""
    if (parts := _NAME.fullmatch(name)) is None:
        return None
    operation, source, target = parts["operation"] or parts["fma"], parts["source"], parts["target"]

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        values = cgutils.unpack_tuple(builder, args[0])
        result = context.get_value_type(signature.return_type)
        if isinstance(result, ir.IntType):
            return _to_integer(builder, values[0], result, parts["mode"], target[0] != "u")
        if operation:
            return _rounded(builder, parts["mode"], values, lambda x: _apply(builder, operation, x))
        return _rounded(
            builder, parts["mode"], values, lambda x: _cast(builder, source, x[0], result)
        )

    return intrinsic(
        lambda context, x: (signature.return_type(types.Tuple(signature.args)), codegen)
    )


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    prototype = ir.FunctionType(result, [x.type for x in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), args)


def _real(builder: Any, name: str, *args: Any) -> Any:
    return _call(builder, f"llvm.{name}.{args[0].type.intrinsic_name}", args[0].type, *args)


def _to_integer(builder: Any, value: Any, result: Any, mode: str, is_signed: bool) -> Any:
    """As on CUDA, a value out of range gives the nearest integer that there is."""
    name = f"llvm.fpto{'s' if is_signed else 'u'}i.sat.{result}.{value.type.intrinsic_name}"
    return _call(builder, name, result, _real(builder, _TO_WHOLE[mode], value))


def _apply(builder: Any, operation: str, values: list[Any]) -> Any:
    if operation in ("sqrt", "fma"):
        return _real(builder, operation, *values)
    if operation == "rcp":
        return builder.fdiv(values[0].type(1), values[0])
    return getattr(builder, f"f{operation}")(*values)


def _cast(builder: Any, source: str, value: Any, result: Any) -> Any:
    if source == "double":
        return builder.fptrunc(value, result)
    if source[0] == "u":  # x86 does this by a subtraction, which gives -0 when it rounds down
        return _real(builder, "fabs", builder.uitofp(value, result))
    return builder.sitofp(value, result)


def _rounded(builder: Any, mode: str, values: list[Any], emit: Callable[[list[Any]], Any]) -> Any:
    _call(builder, "llvm.set.rounding", ir.VoidType(), _I32(_MODES[mode]))
    result = _pinned(builder, emit([_pinned(builder, value) for value in values]))
    _call(builder, "llvm.set.rounding", ir.VoidType(), _I32(_MODES["rn"]))
    return result


def _pinned(builder: Any, value: Any) -> Any:
    """LLVM takes arithmetic to be free of the rounding mode, and would fold it or move it away."""
    llvmlite.binding.initialize_native_asmparser()
    word = ir.IntType(int(value.type.intrinsic_name[1:]))
    prototype, bits = ir.FunctionType(word, [word]), builder.bitcast(value, word)
    return builder.bitcast(builder.asm(prototype, "", "=r,0", [bits], True), value.type)
