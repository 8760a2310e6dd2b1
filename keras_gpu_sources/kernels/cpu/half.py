"""float16, which Numba's CPU target knows by name only. As on CUDA it is held as 16 bits.

Each operation is done in float64 and rounded once more, which gives the correctly rounded half.
The conversions are spelled out, since LLVM's call a library that a CPU without F16C may lack.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import boxing, cgutils, datamodel, imputils, pythonapi, registry
from numba.core.typeconv import Conversion
from numba.core.typing import templates
from numba.extending import intrinsic

HALF = types.float16
_I16, _I32, _I64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)
_F32, _F64 = ir.FloatType(), ir.DoubleType()
_INFINITY, _NAN, _SIGN = 0x7C00, 0x7FFF, 0x8000

_ARITHMETIC = ("add", "sub", "mul", "truediv", "iadd", "isub", "imul", "itruediv")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# CUDA has these for halves, and those of `arithmetic.MATH`. Any other takes a float32.
_MATH = ("sin", "cos", "tanh", "log", "log10", "exp", "sqrt", "fabs")


def _call(builder: Any, name: str, value: Any) -> Any:
    prototype = ir.FunctionType(value.type, [value.type])
    function = cgutils.get_or_insert_function(builder.module, prototype, f"llvm.{name}.f64")
    return builder.call(function, [value])


def widen(builder: Any, half: Any) -> Any:
    """Emits the float32 of the same value."""
    b, bits = builder, builder.zext(half, _I32)
    size = b.and_(bits, _I32(_NAN))
    is_finite = b.icmp_unsigned("<", size, _I32(_INFINITY))
    bias = b.select(is_finite, _I32((127 - 15) << 23), _I32((255 - 31) << 23))
    tiny = b.bitcast(b.fmul(b.sitofp(size, _F32), _F32(2.0**-24)), _I32)
    is_tiny = b.icmp_unsigned("<", size, _I32(1 << 10))
    magnitude = b.select(is_tiny, tiny, b.add(b.shl(size, _I32(13)), bias))
    return b.bitcast(b.or_(magnitude, b.shl(b.and_(bits, _I32(_SIGN)), _I32(16))), _F32)


def narrow(builder: Any, double: Any) -> Any:
    """Emits the nearest half, with ties to even."""
    b, size = builder, _call(builder, "fabs", double)
    bits, dropped = b.bitcast(size, _I64), _I64(52 - 10)
    nudge = b.add(b.and_(b.lshr(bits, dropped), _I64(1)), _I64(2**41 - 1))
    result = b.sub(b.lshr(b.add(bits, nudge), dropped), _I64((1023 - 15) << 10))
    result = b.select(b.icmp_signed("<", result, _I64(_INFINITY)), result, _I64(_INFINITY))
    # Adding 2**28 leaves the multiples of 2**-24 in the last bits, rounded by the hardware.
    tiny = b.bitcast(b.fadd(size, _F64(2.0**28)), _I64)
    result = b.select(b.fcmp_ordered("<", size, _F64(2.0**-14)), tiny, result)
    result = b.select(b.fcmp_unordered("uno", size, size), _I64(_NAN), result)
    sign = b.and_(b.lshr(b.bitcast(double, _I64), _I64(48)), _I64(_SIGN))
    return b.trunc(b.or_(result, sign), _I16)


def _from_half(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    double = builder.fpext(widen(builder, value), _F64)
    if isinstance(target, types.Integer):  # CUDA rounds a half, where it cuts off other floats
        double = _call(builder, "rint", double)
    return context.cast(builder, double, types.float64, target)


def _to_half(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    return narrow(builder, context.cast(builder, value, source, types.float64))


def _in_double(function: Callable[..., Any]) -> Any:
    """The lowering of an operation on halves, given that on float64."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        doubles = [context.cast(builder, x, HALF, types.float64) for x in args]
        result = types.float64 if signature.return_type == HALF else signature.return_type
        wide = result(*[types.float64] * len(args))
        value = context.compile_internal(builder, function, wide, doubles)
        return context.cast(builder, value, result, signature.return_type)

    return codegen


def _operation(function: Callable[..., Any], result: Any = HALF) -> Any:
    def definition(*args: Any) -> Any:
        return result(*[HALF] * len(args)), _in_double(function)

    return intrinsic(
        {
            1: lambda context, a: definition(a),
            2: lambda context, a, b: definition(a, b),
            3: lambda context, a, b, c: definition(a, b, c),
        }[function.__code__.co_argcount]
    )


def _applying(function: Callable[..., Any], count: int) -> Callable[..., Any]:
    return (lambda a: function(a)) if count == 1 else (lambda a, b: function(a, b))


OPERATIONS = {
    **{f"h{name}": _operation(_applying(getattr(operator, name), 2)) for name in _ARITHMETIC[:3]},
    **{f"h{n}": _operation(_applying(getattr(operator, n), 2), types.b1) for n in _COMPARISONS},
    **{
        f"h{name}": _operation(_applying(getattr(np, name), 1))
        for name in (*_MATH[:-1], "log2", "exp2", "floor", "ceil", "trunc", "rint", "abs")
    },
    "hdiv": _operation(lambda a, b: np.divide(a, b)),
    "hfma": _operation(lambda a, b, c: a * b + c),
    "hmax": _operation(lambda a, b: np.fmax(a, b)),
    "hmin": _operation(lambda a, b: np.fmin(a, b)),
    "hneg": _operation(lambda a: -a),
    "hexp10": _operation(lambda a: 10.0**a),
    "hrcp": _operation(lambda a: np.divide(1.0, a)),
    "hrsqrt": _operation(lambda a: np.divide(1.0, np.sqrt(a))),
}


@functools.cache
def install() -> None:
    """Adds to the CPU's contexts, and not to Numba's registries, which numba-cuda reads too."""
    typing, lowering = templates.Registry(), imputils.Registry()
    for kind in (types.Float, types.Integer, types.Complex):
        lowering.lower_cast(HALF, kind)(_from_half)
    for kind in (types.Float, types.Integer, types.IntegerLiteral):
        lowering.lower_cast(kind, HALF)(_to_half)
    lowering.lower_constant(HALF)(lambda _, __, kind, x: _I16(int(np.float16(x).view(np.int16))))

    def define(function: Any, count: int, result: Any, like: Any = None) -> None:
        typing.register_global(function, types.Function(_template(function, count, result)))
        lowering.lower(function, *[HALF] * count)(_in_double(_applying(like or function, count)))

    for name in _ARITHMETIC:
        define(getattr(operator, name), 2, HALF, np.divide if "div" in name else None)
    for name in _COMPARISONS:
        define(getattr(operator, name), 2, types.boolean)
    for function in (operator.neg, operator.pos, abs, float, *(getattr(math, n) for n in _MATH)):
        define(function, 1, HALF)
    define(bool, 1, types.boolean)
    registry.cpu_target.typing_context.install_registry(typing)
    registry.cpu_target.target_context.install_registry(lowering)
    _install_model()


def _template(function: Any, count: int, result: Any) -> Any:
    class OnHalves(templates.AbstractTemplate):
        key = function
        metadata = {"target": "cpu"}  # noqa: RUF012 (so it comes before the float32 of any target)

        def generic(self, args: Any, kws: Any) -> Any:
            if kws or len(args) != count or HALF not in args:
                return None
            fits = (Conversion.exact, Conversion.promote, Conversion.safe)
            if all(self.context.can_convert(kind, HALF) in fits for kind in args):
                return result(*[HALF] * count)
            return None

    return OnHalves


def _install_model() -> None:
    """Numba keeps one model and one unboxer for all floats."""
    model, unbox = datamodel.models.FloatModel, boxing.unbox_float

    def any_model(manager: Any, kind: Any) -> Any:
        if kind == HALF:
            return datamodel.models.PrimitiveModel(manager, kind, _I16)
        return model(manager, kind)

    def any_unbox(kind: Any, value: Any, c: Any) -> Any:
        if kind != HALF:
            return unbox(kind, value, c)
        double = unbox(types.float64, value, c)
        return pythonapi.NativeValue(narrow(c.builder, double.value), is_error=double.is_error)

    datamodel.default_manager.register(types.Float, any_model)
    pythonapi._unboxers.functions[types.Float] = any_unbox  # noqa: SLF001
