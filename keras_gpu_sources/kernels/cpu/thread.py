"""What a simulated CUDA thread knows about itself.

Each OS thread owns one buffer: the index registers, a slot a thread for warp exchanges, and the
block's shared memory. Compiled code finds it through thread-local storage, so a device function
at any depth needs no extra argument.
"""

import ctypes
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, errors
from numba.extending import intrinsic

from keras_gpu_sources.kernels.cache import machine_code
from keras_gpu_sources.kernels.launch_checks import MAX_SHARED_BYTES, MAX_THREADS

# Indices of int32 registers. LOCALS is a pointer, and takes two.
THREAD_IDX, BLOCK_IDX, BLOCK_DIM, GRID_DIM = 0, 3, 6, 9
DYNAMIC_BYTES, TALLY, LOCALS, ACTIVE_LANES = 12, 13, 14, 16
_REGISTERS = 20
# Offsets in bytes.
SLOTS = 4 * _REGISTERS
SHARED = SLOTS + 8 * MAX_THREADS
STATE_BYTES = SHARED + MAX_SHARED_BYTES

WARP_SIZE = 32

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)

# CPython's thread-local storage is the same on every OS, and needs no GIL.
_allocate_key = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_tss_alloc", ctypes.pythonapi))
_create_key = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(
    ("PyThread_tss_create", ctypes.pythonapi)
)
_store = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(
    ("PyThread_tss_set", ctypes.pythonapi)
)
_KEY = _allocate_key()
if not _KEY or _create_key(_KEY):
    raise MemoryError("Could not allocate thread-local storage for CPU kernels.")
emit_key = machine_code.link("kgs_thread_key", _KEY)
llvmlite.binding.add_symbol(
    "kgs_thread_state", ctypes.cast(ctypes.pythonapi.PyThread_tss_get, ctypes.c_void_p).value
)


class _State(threading.local):
    def __init__(self) -> None:
        self.buffer = np.zeros(STATE_BYTES, np.uint8)
        self.registers = self.buffer[:SLOTS].view(np.int32)
        if _store(_KEY, self.buffer.ctypes.data):
            raise MemoryError("Could not set thread-local storage for CPU kernels.")


_state = _State()


def attach() -> np.ndarray:
    """Readies the calling OS thread for compiled code, and returns its registers."""
    return _state.registers


def address(builder: Any, offset: Any, item_type: Any) -> Any:
    """Emits a pointer to the byte at `offset` in the running thread's buffer."""
    lookup = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(I8.as_pointer(), [I64]), "kgs_thread_state"
    )
    # The answer never changes within a thread, so LLVM may ask once and hoist it out of loops.
    lookup.attributes.add("readnone")
    lookup.attributes.add("nounwind")
    offset = I64(offset) if isinstance(offset, int) else offset
    byte = builder.gep(builder.call(lookup, [emit_key(builder)]), [offset])
    return builder.bitcast(byte, item_type.as_pointer())


def read(builder: Any, register: int) -> Any:
    """Emits a load of one register, widened to 64 bits."""
    return builder.zext(builder.load(address(builder, 4 * register, I32)), I64)


def make_array(context: Any, builder: Any, array_type: Any, data: Any, shape: Sequence[Any]) -> Any:
    """Emits a C-contiguous array over memory that it does not own."""
    itemsize = context.get_abi_sizeof(context.get_data_type(array_type.dtype))
    array = context.make_array(array_type)(context, builder)
    context.populate_array(
        array,
        data=builder.bitcast(data, array.data.type),
        shape=[I64(size) if isinstance(size, int) else size for size in shape],
        strides=[I64(itemsize * math.prod(shape[axis + 1 :])) for axis in range(len(shape))],
        itemsize=I64(itemsize),
        meminfo=None,
    )
    return array._getvalue()


def rank_in_block(builder: Any) -> Any:
    """Emits the thread's place in its block, with x running fastest."""
    rank = read(builder, THREAD_IDX + 2)
    for axis in (1, 0):
        rank = builder.mul(rank, read(builder, BLOCK_DIM + axis))
        rank = builder.add(rank, read(builder, THREAD_IDX + axis))
    return rank


def _nullary(result: Any, emit: Callable[[Any, Any], Any]) -> Any:
    @intrinsic
    def value(typing_context: Any) -> Any:
        return result(), lambda context, builder, signature, args: emit(context, builder)

    return value


class Dim3(NamedTuple):
    x: int
    y: int
    z: int


def _dim3(first: int) -> Any:
    def emit(context: Any, builder: Any) -> Any:
        sizes = [builder.trunc(read(builder, first + axis), I32) for axis in range(3)]
        return cgutils.pack_array(builder, sizes)

    return _nullary(types.NamedUniTuple(types.int32, 3, Dim3), emit)


def _per_axis(emit: Callable[[Any, int], Any]) -> Any:
    @intrinsic(prefer_literal=True)
    def value(typing_context: Any, ndim: Any) -> Any:
        count = getattr(ndim, "literal_value", None)
        if count not in (1, 2, 3):
            raise errors.TypingError("cuda.grid and cuda.gridsize take a constant 1, 2 or 3.")

        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values = [emit(builder, axis) for axis in range(count)]
            return values[0] if count == 1 else cgutils.pack_array(builder, values)

        return (types.int64 if count == 1 else types.UniTuple(types.int64, count))(ndim), codegen

    return value


def _position(builder: Any, axis: int) -> Any:
    before = builder.mul(read(builder, BLOCK_IDX + axis), read(builder, BLOCK_DIM + axis))
    return builder.add(before, read(builder, THREAD_IDX + axis))


def _extent(builder: Any, axis: int) -> Any:
    return builder.mul(read(builder, GRID_DIM + axis), read(builder, BLOCK_DIM + axis))


def _lane(context: Any, builder: Any) -> Any:
    return builder.trunc(builder.urem(rank_in_block(builder), I64(WARP_SIZE)), I32)


def _registers(context: Any, builder: Any) -> Any:
    return make_array(context, builder, types.int32[::1], address(builder, 0, I32), [_REGISTERS])


thread_idx, block_idx = _dim3(THREAD_IDX), _dim3(BLOCK_IDX)
block_dim, grid_dim = _dim3(BLOCK_DIM), _dim3(GRID_DIM)
grid, gridsize = _per_axis(_position), _per_axis(_extent)
laneid = _nullary(types.int32, _lane)
warpsize = _nullary(types.int32, lambda context, builder: I32(WARP_SIZE))
registers = _nullary(types.int32[::1], _registers)
