"""Functions that Numba's CPU target lacks, or types or rounds differently from its CUDA target."""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _real_type(*operands: Any) -> Any:
    """The type that Numba's CUDA target computes in."""
    if not all(isinstance(x, types.Integer | types.Float | types.Boolean) for x in operands):
        return None
    narrow = [types.float16, types.float32]
    if len(operands) > 1:
        narrow += [types.int8, types.uint8, types.int16, types.uint16]
    return types.float32 if all(x in narrow for x in operands) else types.float64


def _real_call(name: str, *operands: Any) -> Any:
    """Types and lowers a call to an LLVM intrinsic, or to the C library."""
    real = _real_type(*operands)
    if real is None:
        return None
    if name.startswith("llvm."):
        symbol = f"{name}.f{real.bitwidth}"
    else:
        symbol = f"{name}f" if real == types.float32 else name

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        prototype = ir.FunctionType(args[0].type, [x.type for x in args])
        function = cgutils.get_or_insert_function(builder.module, prototype, symbol)
        return context.cast(builder, builder.call(function, args), real, signature.return_type)

    result = types.float16 if operands == (types.float16,) and name.startswith("llvm.") else real
    return result(*[real] * len(operands)), codegen


def _unary(name: str) -> Any:
    return intrinsic(lambda typing_context, x: _real_call(name, x))


def _binary(name: str) -> Any:
    return intrinsic(lambda typing_context, x, y: _real_call(name, x, y))


def _extreme(builtin: Callable[..., Any], name: str) -> Any:
    @intrinsic
    def extreme(typing_context: Any, x: Any, y: Any) -> Any:
        # On CUDA a NaN loses to any number, whichever side it is on.
        if isinstance(x, types.Float) and isinstance(y, types.Float):
            return _real_call(name, x, y)
        result = typing_context.unify_types(x, y)
        if result is None:
            return None

        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return context.compile_internal(builder, lambda a, b: builtin(a, b), signature, args)

        return result(result, result), codegen

    return extreme


@intrinsic
def _pow(typing_context: Any, x: Any, y: Any) -> Any:
    return _real_call("llvm.pow", x, types.float32 if y == types.int32 else y)


@intrinsic
def _modf(typing_context: Any, x: Any) -> Any:
    real = _real_type(x)
    if real is None:
        return None

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = cgutils.alloca_once(builder, args[0].type)
        prototype = ir.FunctionType(args[0].type, [args[0].type, whole.type])
        symbol = "modff" if real == types.float32 else "modf"
        modf = cgutils.get_or_insert_function(builder.module, prototype, symbol)
        fraction = builder.call(modf, [args[0], whole])
        return cgutils.pack_array(builder, [fraction, builder.load(whole)])

    return types.UniTuple(real, 2)(real), codegen


@intrinsic
def _round_to_digits(typing_context: Any, x: Any, digits: Any) -> Any:
    """CUDA scales in float64, where the CPU would scale a float32 as it is, and round twice."""
    if not (isinstance(x, types.Float | types.Integer) and isinstance(digits, types.Integer)):
        return None
    real = x if isinstance(x, types.Float) else types.float64

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.compile_internal(builder, lambda x, n: round(x, n), signature, args)

    return real(types.float64, digits), codegen


def _bit_function(emit: Callable[[Any, Any], Any]) -> Any:
    @intrinsic
    def function(typing_context: Any, x: Any) -> Any:
        if isinstance(x, types.Integer):
            return x(x), lambda context, builder, signature, args: emit(builder, args[0])
        return None

    return function


def _first_set(builder: Any, x: Any) -> Any:
    place = builder.add(builder.cttz(x, cgutils.false_bit), x.type(1))
    return builder.select(cgutils.is_null(builder, x), x, place)


@intrinsic
def _select(typing_context: Any, test: Any, a: Any, b: Any) -> Any:
    result = typing_context.unify_types(a, b)
    if result is None:
        return None
    signature = result(types.boolean, result, result)
    return signature, lambda context, builder, signature, args: builder.select(*args)


@intrinsic
def _no_sleep(typing_context: Any, nanoseconds: Any) -> Any:
    """CUDA may sleep for any time from none to twice the one asked for."""
    return types.none(types.uint32), lambda context, *_: context.get_dummy_value()


MATH: dict[Any, Any] = {
    # These three return floats on CUDA, and integers on the CPU.
    math.floor: _unary("llvm.floor"),
    math.ceil: _unary("llvm.ceil"),
    math.trunc: _unary("llvm.trunc"),
    math.log2: _unary("llvm.log2"),
    math.exp2: _unary("llvm.exp2"),
    math.fmod: _binary("fmod"),
    math.remainder: _binary("remainder"),
    math.pow: _pow,
    math.modf: _modf,
}
OF_TWO: dict[Any, Any] = {
    max: _extreme(max, "llvm.maxnum"),
    min: _extreme(min, "llvm.minnum"),
    round: _round_to_digits,
}
CUDA = {
    "fma": intrinsic(lambda typing_context, a, b, c: _real_call("llvm.fma", a, b, c)),
    "cbrt": _unary("cbrt"),
    "selp": _select,
    "nanosleep": _no_sleep,
    "popc": _bit_function(lambda builder, x: builder.ctpop(x)),
    "brev": _bit_function(lambda builder, x: builder.bitreverse(x)),
    "clz": _bit_function(lambda builder, x: builder.ctlz(x, cgutils.false_bit)),
    "ffs": _bit_function(_first_set),
}
