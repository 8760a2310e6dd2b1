"""Vectors of float32, and raw pointers, for Numba. LLVM splits a vector to fit the CPU at hand.

Nothing here checks a bound. A product and a sum may fuse, and NaN keeps its meaning.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

_F32, _I8, _I32, _I64 = ir.FloatType(), ir.IntType(8), ir.IntType(32), ir.IntType(64)

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
_OPTIONS |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
native = numba.njit(**_OPTIONS)
inline = numba.njit(forceinline=True, **_OPTIONS)
_with_literals = intrinsic(prefer_literal=True)


class _Vector(types.Type):
    element: Any

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"{type(self).__name__}{lanes}")


class Floats(_Vector):
    element = _F32


class Flags(_Vector):
    element = ir.IntType(1)


@register_model(Flags)
@register_model(Floats)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(kind.element, kind.lanes))


def _shuffle(builder: Any, first: Any, second: Any, order: Iterable[int]) -> Any:
    places = list(order)
    return builder.shuffle_vector(first, second, ir.VectorType(_I32, len(places))(places))


def _spread(builder: Any, value: Any, lanes: int) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, _I32(0))
    return _shuffle(builder, one, one, [0] * lanes)


def _lanewise(emit: Callable, kinds: tuple = (), result: type = Floats) -> tuple[Any, Callable]:
    """The signature and the code of `emit` on vectors. A number fills all lanes."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def vector(value: Any, kind: Any) -> Any:
            if isinstance(kind, _Vector):
                return value
            value = context.cast(builder, value, kind, types.float32)
            return _spread(builder, value, signature.return_type.lanes)

        return emit(builder, *map(vector, args, signature.args))

    lanes = [kind.lanes for kind in kinds if isinstance(kind, _Vector)]
    return result(lanes[0])(*kinds) if lanes else None, codegen


def _define(function: Callable, emit: Callable, result: type = Floats) -> None:
    @infer_global(function)
    class _Typing(AbstractTemplate):
        def generic(self, args: tuple, keywords: dict) -> Any:
            return _lanewise(emit, args, result)[0]

    for pair in ((_Vector, _Vector), (Floats, types.Number), (types.Number, Floats)):
        lower_builtin(function, *pair)(_lanewise(emit)[1])


def _arithmetic(name: str) -> Callable:
    return lambda builder, x, y: getattr(builder, name)(x, y, flags=("contract",))


def _comparison(symbol: str) -> Callable:
    return lambda builder, x, y: builder.fcmp_ordered(symbol, x, y)


_define(operator.add, _arithmetic("fadd"))
_define(operator.sub, _arithmetic("fsub"))
_define(operator.mul, _arithmetic("fmul"))
_define(operator.truediv, _arithmetic("fdiv"))
_define(operator.lt, _comparison("<"), Flags)
_define(operator.le, _comparison("<="), Flags)
_define(operator.ge, _comparison(">="), Flags)
_define(operator.and_, ir.IRBuilder.and_, Flags)


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [x.type for x in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _unary(name: str) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        return _call(builder, f"llvm.{name}.v{x.type.count}f32", x.type, x)

    return intrinsic(lambda typing_context, x: _lanewise(emit, (x,)))


floor, magnitude = _unary("floor"), _unary("fabs")


def _limited(builder: Any, x: Any, symbol: str, bound: Any) -> Any:
    return builder.select(builder.fcmp_ordered(symbol, bound, x), bound, x)


@intrinsic
def at_least(typing_context: Any, x: Any, low: Any) -> Any:
    """NaN in `x` stays, here and in `at_most` and `clip`."""
    return _lanewise(lambda builder, x, low: _limited(builder, x, ">", low), (x, low))


@intrinsic
def at_most(typing_context: Any, x: Any, high: Any) -> Any:
    return _lanewise(lambda builder, x, high: _limited(builder, x, "<", high), (x, high))


@intrinsic
def clip(typing_context: Any, x: Any, low: Any, high: Any) -> Any:
    def emit(builder: Any, x: Any, low: Any, high: Any) -> Any:
        return _limited(builder, _limited(builder, x, ">", low), "<", high)

    return _lanewise(emit, (x, low, high))


@intrinsic
def where(typing_context: Any, flags: Any, x: Any, y: Any) -> Any:
    return _lanewise(ir.IRBuilder.select, (flags, x, y))


@_with_literals
def ramp(typing_context: Any, lanes: Any) -> Any:
    """0, 1, 2 and so on."""
    count = lanes.literal_value
    return Floats(count)(lanes), lambda *_: ir.VectorType(_F32, count)([*map(float, range(count))])


@_with_literals
def channel(typing_context: Any, pixels: Any, number: Any) -> Any:
    """One of three interleaved channels."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _shuffle(builder, args[0], args[0], range(number.literal_value, pixels.lanes, 3))

    return Floats(pixels.lanes // 3)(pixels, number), codegen


@intrinsic
def interleave(typing_context: Any, red: Any, green: Any, blue: Any) -> Any:
    count = red.lanes

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = _shuffle(builder, args[0], args[1], range(2 * count))
        second = _shuffle(builder, args[2], args[2], range(2 * count))
        return _shuffle(builder, first, second, (i // 3 + i % 3 * count for i in range(3 * count)))

    return Floats(3 * count)(red, green, blue), codegen


@intrinsic
def pointer(typing_context: Any, address: Any, dtype: Any) -> Any:
    result = types.CPointer(dtype.dtype)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(result))

    return result(types.int64, dtype), codegen


def _vector_at(builder: Any, address: Any, element: Any, lanes: int) -> Any:
    return builder.inttoptr(address, ir.VectorType(element, lanes).as_pointer())


@_with_literals
def load(typing_context: Any, address: Any, lanes: Any) -> Any:
    count = lanes.literal_value

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_vector_at(builder, args[0], _F32, count), align=1)

    return Floats(count)(types.int64, lanes), codegen


@_with_literals
def load_bytes(typing_context: Any, address: Any, lanes: Any) -> Any:
    """uint8, as floats."""
    count = lanes.literal_value

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = builder.load(_vector_at(builder, args[0], _I8, count), align=1)
        values = builder.zext(values, ir.VectorType(_I32, count))
        return builder.sitofp(values, ir.VectorType(_F32, count))

    return Floats(count)(types.int64, lanes), codegen


@intrinsic
def store(typing_context: Any, address: Any, x: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[1], _vector_at(builder, args[0], _F32, x.lanes), align=1)

    return types.none(types.int64, x), codegen


@intrinsic
def store_offsets(
    typing_context: Any, address: Any, rows: Any, stride: Any, columns: Any, step: Any
) -> Any:
    """`rows * stride + columns * step` in int32, since float32 is exact only up to 2**24."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def times(values: Any, factor: Any) -> Any:
            whole = builder.fptosi(values, ir.VectorType(_I32, rows.lanes))
            return builder.mul(whole, _spread(builder, factor, rows.lanes))

        offsets = builder.add(times(*args[1:3]), times(*args[3:]))
        builder.store(offsets, _vector_at(builder, args[0], _I32, rows.lanes), align=1)

    return types.none(types.int64, rows, types.int32, columns, types.int32), codegen


@intrinsic
def copy(typing_context: Any, target: Any, source: Any, count: Any) -> Any:
    """`count` bytes, from one address to another."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = (builder.inttoptr(address, _I8.as_pointer()) for address in args[:2])
        cgutils.raw_memcpy(builder, *addresses, args[2], 1)

    return types.none(types.int64, types.int64, types.int64), codegen


@intrinsic
def allocate(typing_context: Any, count: Any) -> Any:
    """The address of `count` bytes of zeros, or 0."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(_call(builder, "calloc", _I8.as_pointer(), args[0], _I64(1)), _I64)

    return types.int64(types.int64), codegen


@intrinsic
def release(typing_context: Any, address: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _call(builder, "free", ir.VoidType(), builder.inttoptr(args[0], _I8.as_pointer()))

    return types.none(types.int64), codegen
