"""The native loops that call a compiled kernel once for each thread of a launch."""

from typing import Any

import numba
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from keras_gpu_sources.kernels.cpu import thread
from keras_gpu_sources.kernels.cpu.atomics import OPERATIONS
from keras_gpu_sources.kernels.cpu.collectives import CONVERGING, WHOLE_BLOCK
from keras_gpu_sources.kernels.cpu.compiler import INTERNAL, NATIVE
from keras_gpu_sources.kernels.cpu.thread import (
    ACTIVE_LANES,
    BLOCK_DIM,
    BLOCK_IDX,
    DYNAMIC_BYTES,
    GRID_DIM,
    I8,
    I64,
    SHARED,
    SLOTS,
    THREAD_IDX,
    WARP_SIZE,
    registers,
)
from keras_gpu_sources.kernels.cpu.workers import BLOCK, CHUNK, GRID, NEXT, SHARED_BYTES, TOTAL

# A paused thread's status is what it yielded, the lanes that it waits for, or one of these.
_READY, _EXITED = -1, -2
# Shared memory starts out as NaN or -1, so that reading a cell which was never set shows.
_POISON = 0xFF

_atomic_add = OPERATIONS["add"]
_internal = numba.njit(**INTERNAL)


@_internal
def _begin(plan: Any) -> None:
    for axis in range(3):
        registers()[BLOCK_DIM + axis] = plan[BLOCK + axis]
        registers()[GRID_DIM + axis] = plan[GRID + axis]
    registers()[DYNAMIC_BYTES] = plan[SHARED_BYTES]


@_internal
def _claim(plan: Any) -> tuple[int, int]:
    first = _atomic_add(plan, NEXT, plan[CHUNK])
    last = first + plan[CHUNK]
    return first, last if last < plan[TOTAL] else plan[TOTAL]


@_internal
def _unravel(rank: int, index: int, sizes: int) -> None:
    for axis in range(3):
        size = registers()[sizes + axis]
        registers()[index + axis] = rank % size
        rank //= size


def independent_loop(body: Any) -> Any:
    """Returns `run(plan, *args)`, whose unit of work is one thread."""

    def run(plan: Any, *args: Any) -> int:
        _begin(plan)
        width = plan[BLOCK]
        threads = width * plan[BLOCK + 1] * plan[BLOCK + 2]
        done = 0
        first, last = _claim(plan)
        while first < last:
            _unravel(first // threads, BLOCK_IDX, GRID_DIM)
            _unravel(first % threads, THREAD_IDX, BLOCK_DIM)
            start = first % width
            count = width - start if width - start < last - first else last - first
            for x in range(start, start + count):
                if _is_stopped(plan):
                    return done
                registers()[THREAD_IDX] = x
                body(*args)
            done += count
            first += count
            if first == last:
                first, last = _claim(plan)
        return done

    return numba.njit(run, nogil=True, **NATIVE)


def cooperative_loop(body: Any, generator_bytes: int, shared_bytes: int) -> Any:
    """Returns `run(plan, frames, status, *args)`, whose unit of work is one block.

    Row `t` of `frames` holds thread `t` while it is paused: its generator, then its local arrays.
    """

    def run(plan: Any, frames: Any, status: Any, *args: Any) -> int:
        _begin(plan)
        fresh = body(*args)
        done = 0
        block, last = _claim(plan)
        while block < last and not _is_stopped(plan):
            _unravel(block, BLOCK_IDX, GRID_DIM)
            _fill(SLOTS, 8 * WARP_SIZE * -(-len(status) // WARP_SIZE), 0)
            _fill(SHARED, -(-plan[SHARED_BYTES] // 16) * 16 + shared_bytes, _POISON)
            for rank in range(len(status)):
                _start(fresh, frames[rank])
                status[rank] = _READY

            live = True
            while live:
                rank = 0
                while rank < len(status):
                    if status[rank] == _READY:
                        _become(rank)
                        status[rank] = _resume(fresh, frames[rank], generator_bytes)
                    rank = _next_rank(status, rank)
                live = _release_block(status)

            done += 1
            block += 1
            if block == last:
                block, last = _claim(plan)
        return done

    return numba.njit(run, nogil=True, **NATIVE)


@_internal
def _become(rank: int) -> None:
    if rank < registers()[BLOCK_DIM]:
        registers()[THREAD_IDX] = rank
        registers()[THREAD_IDX + 1] = registers()[THREAD_IDX + 2] = 0
    else:
        _unravel(rank, THREAD_IDX, BLOCK_DIM)


@_internal
def _next_rank(status: Any, rank: int) -> int:
    """Goes round a warp until each of its lanes has exited or waits for the whole block."""
    if (rank + 1) % WARP_SIZE and rank + 1 < len(status):
        return rank + 1
    first = rank - rank % WARP_SIZE
    return first if _release_warp(status[first : rank + 1]) else rank + 1


@_internal
def _release_warp(warp: Any) -> bool:
    released = stuck = False
    earliest = 0
    for lane in range(len(warp)):
        lanes = warp[lane]
        if lanes >= CONVERGING and (lanes < earliest or not earliest):
            earliest = lanes
        if lanes <= WHOLE_BLOCK or lanes >= CONVERGING:
            continue
        arrived = True
        for other in range(len(warp)):
            if lanes >> other & 1 and warp[other] != lanes and warp[other] != _EXITED:
                arrived = False
        if arrived:
            for other in range(len(warp)):
                if warp[other] == lanes:
                    warp[other] = _READY
        released |= arrived
        stuck |= not arrived
    if earliest and not released:  # the others go on waiting, since these may yet join them
        registers()[ACTIVE_LANES] = 0
        for lane in range(len(warp)):
            if warp[lane] == earliest:
                warp[lane] = _READY
                registers()[ACTIVE_LANES] |= 1 << lane
        return True
    if stuck and not released:
        raise RuntimeError("a warp waits for a lane that never arrives; check the masks")
    return released


@_internal
def _release_block(status: Any) -> bool:
    live = False
    for rank in range(len(status)):
        if status[rank] == WHOLE_BLOCK:
            status[rank] = _READY
            live = True
    return live


@intrinsic
def _is_stopped(typing_context: Any, plan: Any) -> Any:
    """Whether another thread has set the plan's total to 0. A plain read would be hoisted."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(plan)(context, builder, args[0]).data
        total = builder.load_atomic(builder.gep(data, [I64(TOTAL)]), "monotonic", 8)
        return cgutils.is_null(builder, total)

    return types.boolean(plan), codegen


@intrinsic
def _fill(typing_context: Any, offset: Any, size: Any, byte: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        cgutils.memset(builder, thread.address(builder, args[0], I8), args[1], args[2])
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.uint8), codegen


@intrinsic
def _start(typing_context: Any, fresh: Any, frame: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        row = context.make_array(frame)(context, builder, args[1])
        cgutils.memset(builder, row.data, row.nitems, 0)
        size = I64(context.get_abi_sizeof(context.get_data_type(fresh)))
        cgutils.raw_memcpy(builder, row.data, args[0], size, 1)
        return context.get_dummy_value()

    return types.none(fresh, frame), codegen


@intrinsic
def _resume(typing_context: Any, fresh: Any, frame: Any, locals_offset: Any) -> Any:
    """Runs the generator in `frame`, which has the type of `fresh`, up to its next `wait`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(frame)(context, builder, args[1]).data
        register = thread.address(builder, 4 * thread.LOCALS, data.type)
        builder.store(builder.gep(data, [args[2]]), register)

        advance = context.get_generator_impl(fresh)
        context.add_linking_libs(advance.libs)
        generator = builder.bitcast(data, args[0].type)
        status, lanes = advance(context, builder, fresh.yield_type(fresh), [generator])
        failed = builder.and_(status.is_error, builder.not_(status.is_stop_iteration))
        with cgutils.if_unlikely(builder, failed):
            context.call_conv.return_status_propagate(builder, status)
        return builder.select(status.is_stop_iteration, I64(_EXITED), lanes)

    return types.int64(fresh, frame, types.int64), codegen
