"""`numba.cuda.libdevice`. A function for float32 computes in float64, and rounds the result.

Each is a device function, declared with the signature that Numba gives it on a GPU.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numba import float32, float64, int64, types, uint32, uint64
from numba.core.typing import Signature
from numba.extending import intrinsic

from keras_gpu_sources.kernels.cpu import arithmetic, rounding, special
from keras_gpu_sources.kernels.numba import signatures

_IN_C = (
    *("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "ceil", "copysign"),
    *("cos", "cosh", "erf", "erfc", "exp", "exp2", "expm1", "fabs", "fdim", "floor", "fma", "fmax"),
    *("fmin", "fmod", "hypot", "j0", "j1", "jn", "ldexp", "lgamma", "llrint", "llround", "log"),
    *("log10", "log1p", "log2", "logb", "nearbyint", "nextafter", "pow", "remainder", "rint"),
    *("round", "scalbn", "sin", "sinh", "sqrt", "tan", "tanh", "tgamma", "trunc", "y0", "y1", "yn"),
)
_IN_C_AS_FLOAT32 = ("fmaf", "nextafterf")
_popc, _clz, _ffs, _brev = (arithmetic.CUDA[name] for name in ("popc", "clz", "ffs", "brev"))
_cbrt = arithmetic.CUDA["cbrt"]


@intrinsic
def _high_product(typing_context: Any, x: Any, y: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = type(args[0].type)(2 * x.bitwidth)
        a, b = ((builder.sext if x.signed else builder.zext)(value, wide) for value in args)
        return builder.trunc(builder.lshr(builder.mul(a, b), wide(x.bitwidth)), args[0].type)

    return x(x, x), codegen


def _reinterpreting(kind: str) -> Any:
    @intrinsic
    def reinterpret(typing_context: Any, x: Any) -> Any:
        result = getattr(types, f"{kind}{x.bitwidth}")

        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.bitcast(args[0], context.get_value_type(result))

        return result(x), codegen

    return reinterpret


_bits, _real = _reinterpreting("int"), _reinterpreting("float")


def _byte_perm(x: int, y: int, selector: int) -> int:
    both, result = int64(y) << 32 | int64(uint32(x)), 0
    for place in range(4):
        result |= (both >> 8 * (selector >> 4 * place & 7) & 0xFF) << 8 * place
    return result


def _ilogb(x: float) -> int:
    if math.isinf(x):
        return 2**31 - 1
    return -(2**31) if x == 0 or math.isnan(x) else math.frexp(x)[1] - 1


def _remquo(x: float, y: float) -> tuple[float, int]:
    """The quotient's sign, and its last three bits."""
    size, step = abs(float64(x)), abs(float64(y))
    within = math.fmod(size, 8 * step)
    last_bits = round((within - math.remainder(within, step)) / step) & 7
    return math.remainder(x, y), -last_bits if (x < 0) != (y < 0) else last_bits


def _sincos(x: float) -> tuple[float, float]:
    return math.sin(float64(x)), math.cos(float64(x))


# A name for float64 also serves the one with an `f` at its end, and `fast_` at its start.
_IN_PYTHON: dict[str, Callable[..., Any]] = {
    "sinpi": lambda x: special.sinpi(float64(x)),
    "cospi": lambda x: special.cospi(float64(x)),
    "sincospi": lambda x: (special.sinpi(float64(x)), special.cospi(float64(x))),
    "erfcx": lambda x: special.erfcx(float64(x)),
    "erfinv": lambda x: special.erfinv(float64(x)),
    "erfcinv": lambda x: special.erfcinv(float64(x)),
    "normcdf": lambda x: math.erfc(-x / math.sqrt(2.0)) / 2,
    "normcdfinv": lambda p: -math.sqrt(2.0) * special.erfcinv(2.0 * p),
    "sincos": _sincos,
    "exp10": lambda x: math.pow(10.0, float64(x)),
    "powi": lambda x, n: math.pow(float64(x), float64(n)),
    "rcbrt": lambda x: 1 / _cbrt(float64(x)),
    **dict.fromkeys(("rsqrt", "frsqrt_rn"), lambda x: 1 / math.sqrt(float64(x))),
    "fdivide": lambda x, y: x / y,
    "saturate": lambda x: min(max(x, 0.0), 1.0),
    "frexp": lambda x: math.frexp(x),
    "modf": lambda x: math.modf(x),
    "remquo": _remquo,
    "ilogb": _ilogb,
    **dict.fromkeys(("isfinited", "finitef"), lambda x: math.isfinite(x)),
    **dict.fromkeys(("isinfd", "isinff"), lambda x: math.isinf(x)),
    **dict.fromkeys(("isnand", "isnanf"), lambda x: math.isnan(x)),
    **dict.fromkeys(("signbitd", "signbitf"), lambda x: math.copysign(1.0, x) < 0),
    **dict.fromkeys(("float_as_int", "double_as_longlong", "double2loint"), lambda x: _bits(x)),
    **dict.fromkeys(("int_as_float", "longlong_as_double", "half2float"), lambda x: _real(x)),
    "double2hiint": lambda x: _bits(x) >> 32,
    "hiloint2double": lambda x, y: _real(int64(x) << 32 | int64(uint32(y))),
    "float2half_rn": lambda x: _bits(np.float16(x)),
    **dict.fromkeys(("abs", "llabs"), lambda x: abs(x)),
    **dict.fromkeys(("max", "llmax"), lambda x, y: max(x, y)),
    **dict.fromkeys(("min", "llmin"), lambda x, y: min(x, y)),
    **dict.fromkeys(("umax", "ullmax"), lambda x, y: x if uint64(x) > uint64(y) else y),
    **dict.fromkeys(("umin", "ullmin"), lambda x, y: x if uint64(x) < uint64(y) else y),
    **dict.fromkeys(("popc", "popcll"), lambda x: _popc(x)),
    **dict.fromkeys(("clz", "clzll"), lambda x: _clz(x)),
    **dict.fromkeys(("ffs", "ffsll"), lambda x: _ffs(x)),
    **dict.fromkeys(("brev", "brevll"), lambda x: _brev(x)),
    **dict.fromkeys(("mulhi", "mul64hi"), lambda x, y: _high_product(x, y)),
    "umulhi": lambda x, y: _high_product(uint32(x), uint32(y)),
    "umul64hi": lambda x, y: _high_product(uint64(x), uint64(y)),
    "mul24": lambda x, y: (int64(x) << 40 >> 40) * (int64(y) << 40 >> 40),
    "umul24": lambda x, y: (x & 0xFFFFFF) * (y & 0xFFFFFF),
    "hadd": lambda x, y: (int64(x) + y) >> 1,
    "rhadd": lambda x, y: (int64(x) + y + 1) >> 1,
    "uhadd": lambda x, y: (int64(uint32(x)) + int64(uint32(y))) >> 1,
    "urhadd": lambda x, y: (int64(uint32(x)) + int64(uint32(y)) + 1) >> 1,
    "sad": lambda x, y, z: abs(int64(x) - y) + z,
    "usad": lambda x, y, z: abs(int64(uint32(x)) - int64(uint32(y))) + z,
    "byte_perm": _byte_perm,
}


@functools.cache
def find(name: str) -> Any:
    """The device function for `libdevice.<name>`, or None."""
    from numba.cuda import libdevicefuncs

    if (described := libdevicefuncs.functions.get(f"__nv_{name}")) is None:
        return None
    made = libdevicefuncs.create_signature(*described)
    signature = Signature(made.return_type, made.args, None)  # numba-cuda has a class of its own
    body = _body(name, signature)
    return body and signatures.declare(numba.njit(body), [signature])


def _body(name: str, signature: Any) -> Callable[..., Any] | None:
    count = len(signature.args)
    if (exact := rounding.find(name, signature)) is not None:
        packing = (
            lambda x: exact((x,)),
            lambda x, y: exact((x, y)),
            lambda x, y, z: exact((x, y, z)),
        )
        return packing[count - 1]
    plain = name.removeprefix("fast_")
    if plain not in (*_IN_PYTHON, *_IN_C, *_IN_C_AS_FLOAT32):
        plain = plain.removesuffix("f")
    if plain in _IN_PYTHON:
        return _IN_PYTHON[plain]
    if not llvmlite.binding.address_of_symbol(plain):
        return None
    kinds = [signature.return_type, *signature.args]
    if plain not in _IN_C_AS_FLOAT32:
        kinds = [float64 if kind == float32 else kind for kind in kinds]
    in_c = types.ExternalFunction(plain, kinds[0](*kinds[1:]))
    return (lambda x: in_c(x), lambda x, y: in_c(x, y), lambda x, y, z: in_c(x, y, z))[count - 1]
