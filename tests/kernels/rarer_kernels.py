"""Kernels with the less common parts of Numba's CUDA target, and what each must leave behind."""

import math
import operator

import numpy as np
from llvmlite import ir
from numba import cuda, extending, float32, types
from numba.cuda import extending as cuda_extending
from numba.cuda import libdevice

ALL_LANES = 0xFFFFFFFF
HOUR = np.timedelta64(1, "h")
SETTINGS = np.dtype([("count", "i2"), ("rate", "f8"), ("weights", "f4", 2)], align=True)


@cuda.jit
def halves(out, x, scale):
    big, one = x[0], x[1]  # 2048 + 1 is no half
    out[0], out[1], out[2] = big + one - big, big + float32(one) - big, big + 1 - big
    out[3], out[4], out[5] = one / scale, -abs(-scale) * scale, scale > one
    out[6], out[7] = np.int32(x[2]), np.float16(0.1)
    out[8], out[9] = cuda.fp16.hfma(big, one, scale), cuda.fp16.hmax(one, scale)
    out[10] = math.floor(x[2]) + big + one
    tile = cuda.shared.array(2, np.float16)
    tile[0] = 1e-7
    out[11] = tile[0]


@cuda.jit
def records(out, settings):
    out[0] = settings.count * settings["rate"] + settings.weights[1]


@cuda.jit
def dates(out, day, step):
    out[0] = (day + step - day) / HOUR


@cuda.jit(device=True)
def dot(a, b):
    return a.x * b.x + a.y * b.y + a.z * b.z


@cuda.jit
def vectors(out):
    pair = cuda.float32x2(1, 0.1)
    out[0] = dot(cuda.float3(pair, 3), cuda.float32x3(2, 0, 1))
    out[1], out[2] = pair.y, cuda.uchar4(1, cuda.uint8x2(2, 3), 260).w


@cuda.jit
def matches(out, values):
    i = cuda.grid(1)
    out[i, 0] = cuda.match_any_sync(ALL_LANES, values[i])
    out[i, 1], out[i, 2] = cuda.match_all_sync(ALL_LANES, values[i])
    out[i, 3], out[i, 4] = cuda.match_all_sync(ALL_LANES, 2.5)
    out[i, 5] = cuda.lanemask_lt()


@cuda.jit
def odd_indices(out, place):
    cuda.atomic.add(out, place, 1)
    cuda.atomic.max(out, 1 if place > 0 else None, 7)
    out[0] = np.int32(-8).bit_count()


@cuda.jit
def from_libdevice(out, x):
    out[0], out[1] = libdevice.frexp(x)
    out[2], out[3] = libdevice.float2int_rd(-x), libdevice.umul24(0x1000002, 3)
    out[4], out[5] = libdevice.byte_perm(0x33221100, 0x77665544, 0x0714), libdevice.saturatef(x)


@cuda_extending.intrinsic
def swap_bytes(typing_context, x):
    return types.uint32(types.uint32), lambda context, builder, signature, args: builder.or_(
        builder.shl(args[0], ir.IntType(32)(16)), builder.lshr(args[0], ir.IntType(32)(16))
    )


def _for_gpu(name):
    """numba-cuda has its own decorators, and does not heed Numba's on a type of Numba's."""
    return getattr(cuda_extending, name, getattr(extending, name))


extending.overload_method(types.Float, "enlarged", target="cpu")(lambda x: lambda x: 10 * x)


@_for_gpu("overload_method")(types.Float, "enlarged", target="cuda")
def _(x, plus=0):
    return lambda x, plus=0: 2 * x + plus


@_for_gpu("overload_attribute")(types.Integer, "ndim", target="cuda")
def _(number):
    return lambda number: -1


@_for_gpu("overload")(operator.matmul, target="cuda")
def _(a, b):
    if isinstance(a, types.UniTuple) and a == b:
        return lambda a, b: a[0] * b[0] + a[1] * b[1]


@cuda.jit
def extended(out, x):
    out[0], out[1], out[2] = swap_bytes(0x10002), x.enlarged(), x.enlarged(plus=1)
    out[3], out[4], out[5] = len(out).ndim, out.ndim, (x, 1.0) @ (2.0, x)


def launches():
    """Maps a name to (kernel, args, block, what the first argument holds afterwards)."""
    half = np.float16
    settings = np.array([(3, 0.5, [1, 2])], SETTINGS)[0]
    day, hours = np.datetime64("2020-02-28"), np.timedelta64(25, "h")
    thirds = [sum(1 << lane for lane in range(first, 32, 3)) for first in range(3)]
    return {
        "halves": (
            halves,
            (np.zeros(12), half([2048, 1, 2.75]), half(3)),
            1,
            [0, 1, 1, half(1 / 3), -9, 1, 3, half(0.1), 2052, 3, 2052, 2.0**-23],
        ),
        "records": (records, (np.zeros(1), settings), 1, [3.5]),
        "dates": (dates, (np.zeros(1), day, hours), 1, [25]),
        "vectors": (vectors, (np.zeros(3),), 1, [5, np.float32(0.1), 4]),
        "matches": (
            matches,
            (np.zeros((32, 6), np.uint32), np.arange(32) % 3 << 40),
            32,
            [[thirds[i % 3], 0, 0, ALL_LANES, 1, 2**i - 1] for i in range(32)],
        ),
        "odd indices": (odd_indices, (np.zeros(3, np.int32), 2.7), 4, [29, 7, 4]),
        "libdevice": (from_libdevice, (np.zeros(6), 2.5), 1, [0.625, 2, -3, 6, 0x771144, 1]),
        "extended": (extended, (np.zeros(6), 3.0), 1, [0x20001, 6, 7, -1, 1, 9]),
    }
