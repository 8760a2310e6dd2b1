"""Barriers, votes and shuffles, written as device functions around one primitive, `wait`.

The threads of a block take turns on one core and change over only at a `wait`, so nothing here
needs to be atomic.
"""

from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from keras_gpu_sources.kernels.cpu import thread
from keras_gpu_sources.kernels.cpu.thread import (
    ACTIVE_LANES,
    I64,
    TALLY,
    WARP_SIZE,
    laneid,
    registers,
)

WHOLE_BLOCK = 0
_WHOLE_WARP = 0xFFFFFFFF
# A thread in `activemask` yields this, plus a number that rises with the place in the kernel.
CONVERGING = 1 << 32


def wait(lanes: int) -> None:
    """Pauses until the `lanes` of this warp, or the `WHOLE_BLOCK`, have arrived or exited.

    The compiler turns each call into a `yield` to the scheduler.
    """
    raise NotImplementedError("Only compiled kernels can wait.")


def converge() -> None:
    """Pauses until no other lane of this warp can go on. Those at this same place are active."""
    raise NotImplementedError("Only compiled kernels can wait.")


def _slot(builder: Any, lane: Any, item_type: Any) -> Any:
    first = builder.and_(thread.rank_in_block(builder), I64(-WARP_SIZE))
    rank = builder.add(first, builder.and_(lane, I64(WARP_SIZE - 1)))
    offset = builder.add(builder.mul(rank, I64(8)), I64(thread.SLOTS))
    return thread.address(builder, offset, item_type)


@intrinsic
def _post(typing_context: Any, lane: Any, value: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[1], _slot(builder, args[0], args[1].type))
        return context.get_dummy_value()

    if isinstance(value, types.Integer | types.Float):
        return types.none(types.int64, value), codegen
    return None


@intrinsic
def _peek(typing_context: Any, lane: Any, like: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_slot(builder, args[0], args[1].type))

    return like(types.int64, like), codegen


@numba.njit
def syncthreads() -> None:
    wait(WHOLE_BLOCK)


@numba.njit
def syncthreads_count(predicate: Any) -> Any:
    wait(WHOLE_BLOCK)
    registers()[TALLY] = 0
    wait(WHOLE_BLOCK)
    if predicate:
        registers()[TALLY] += 1
    wait(WHOLE_BLOCK)
    return registers()[TALLY]


@numba.njit
def syncthreads_and(predicate: Any) -> Any:
    return np.int32(syncthreads_count(not predicate) == 0)


@numba.njit
def syncthreads_or(predicate: Any) -> Any:
    return np.int32(syncthreads_count(predicate) != 0)


@numba.njit
def syncwarp(mask: int = _WHOLE_WARP) -> None:
    wait((np.int64(mask) & _WHOLE_WARP) | (1 << laneid()))


@numba.njit
def shfl_sync(mask: int, value: Any, src_lane: Any) -> Any:
    _post(laneid(), value)
    syncwarp(mask)
    result = _peek(src_lane, value)
    syncwarp(mask)
    # A slot is zero between exchanges, so a lane that has exited adds nothing to a ballot.
    _post(laneid(), 0)
    return result


@numba.njit
def shfl_up_sync(mask: int, value: Any, delta: int) -> Any:
    source = laneid() - np.int64(delta)
    return shfl_sync(mask, value, source if source >= 0 else laneid())


@numba.njit
def shfl_down_sync(mask: int, value: Any, delta: int) -> Any:
    source = laneid() + np.int64(delta)
    return shfl_sync(mask, value, source if source < WARP_SIZE else laneid())


@numba.njit
def shfl_xor_sync(mask: int, value: Any, lane_mask: int) -> Any:
    return shfl_sync(mask, value, laneid() ^ np.int64(lane_mask))


@numba.njit
def ballot_sync(mask: int, predicate: Any) -> Any:
    _post(laneid(), (1 << laneid()) if predicate else 0)
    syncwarp(mask)
    votes = 0
    for lane in range(WARP_SIZE):
        votes |= _peek(lane, votes) & np.int64(mask) & (1 << lane)
    syncwarp(mask)
    _post(laneid(), 0)
    return np.int32(votes)


@numba.njit
def any_sync(mask: int, predicate: Any) -> Any:
    return ballot_sync(mask, predicate) != 0


@numba.njit
def all_sync(mask: int, predicate: Any) -> Any:
    return ballot_sync(mask, not predicate) == 0


@numba.njit
def eq_sync(mask: int, predicate: Any) -> Any:
    return all_sync(mask, predicate) | all_sync(mask, not predicate)


@numba.njit
def activemask() -> Any:
    converge()
    return np.uint32(registers()[ACTIVE_LANES])


@numba.njit
def lanemask_lt() -> Any:
    return np.uint32((1 << laneid()) - 1)


@numba.njit
def match_any_sync(mask: int, value: Any) -> Any:
    present = ballot_sync(mask, True)
    _post(laneid(), value)
    syncwarp(mask)
    equal = 0
    for lane in range(WARP_SIZE):
        if _peek(lane, equal) == _peek(laneid(), equal):  # by their bits, so NaN matches NaN
            equal |= 1 << lane
    syncwarp(mask)
    _post(laneid(), 0)
    return np.int32(equal & present)


@numba.njit
def match_all_sync(mask: int, value: Any) -> Any:
    equal = match_any_sync(mask, value)
    is_same = equal == ballot_sync(mask, True)
    return np.int32(equal if is_same else 0), is_same


OPERATIONS = {
    function.__name__: function
    for function in (
        syncthreads,
        syncthreads_count,
        syncthreads_and,
        syncthreads_or,
        syncwarp,
        shfl_sync,
        shfl_up_sync,
        shfl_down_sync,
        shfl_xor_sync,
        ballot_sync,
        any_sync,
        all_sync,
        eq_sync,
        activemask,
        match_any_sync,
        match_all_sync,
    )
}
