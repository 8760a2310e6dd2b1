"""The target of XLA's custom call, for the CPU and for CUDA. JAX and TensorFlow share it.

Numba compiles the handlers, so they need no C++ compiler and never take the GIL. XLA's structs are
addressed by word. These places are the same in versions 0.1 to 0.4 of its `ffi/api/c_api.h`.
"""

import ctypes
import functools

import numba
import numpy as np

from keras_gpu_sources.compiled.call import calls, records
from keras_gpu_sources.compiled.call.memory import (
    address_of,
    call,
    emitting,
    fetch_add,
    linked,
    peek,
    poke,
    struct,
)
from keras_gpu_sources.kernels.cache import machine_code
from keras_gpu_sources.kernels.cpu import thread, workers
from keras_gpu_sources.kernels.cpu.workers import BLOCK, GRID

TARGET = "keras_gpu_sources_launch"

# XLA_FFI_CallFrame.
_EXTENSION, _API, _CONTEXT, _OPERANDS, _RESULTS, _ATTRIBUTES, _FUTURE = 1, 2, 3, 9, 14, 20, 21
# XLA_FFI_Buffer.
_DATA, _RANK, _DIMS = 3, 4, 5
# XLA_FFI_Api. Each function takes one struct, which starts with its own size and a null.
_NEW_ERROR, _DROP_ERROR, REGISTER, _GET_STREAM = 6, 8, 9, 10
_SCHEDULE, _COUNT_THREADS, _NEW_FUTURE, _SET_AVAILABLE, _SET_ERROR = 17, 18, 19, 20, 21
_METADATA_EXTENSION, _FITS_CUDA_GRAPHS, _INTERNAL_ERROR = 1, 1, 13

# A job is one run of a record: a plan, these, the entry's words, and room for as many again.
_RECORD, _JOB_API, _JOB_FUTURE, _PENDING, _FAILED, _SPENT, _WORDS = range(
    workers.PLAN_WORDS, workers.PLAN_WORDS + 7
)
_WORTH_SHARING_NANOSECONDS = int(workers.WORTH_SHARING_SECONDS * 1e9)

_libc, _python = ctypes.CDLL(None), ctypes.pythonapi
_malloc, _free = linked("malloc", address_of(_libc.malloc)), linked("free", address_of(_libc.free))
_clock = linked("clock", address_of(_libc.clock_gettime))
_get_state = linked("get_state", address_of(_python.PyThread_tss_get))
_set_state = linked("set_state", address_of(_python.PyThread_tss_set))
_state_key = emitting(thread.emit_key)
_cpu_table = linked("cpu_table", records.CPU_TABLE.ctypes.data)
_gpu_table = linked("gpu_table", records.GPU_TABLE.ctypes.data)
_UNKNOWN_TEXT = ctypes.create_string_buffer(
    b"This `kgs.ops.launch` was traced for another device, or in another process. Choose the "
    b"device inside the traced function, and save the model with `model.save`, not as a graph."
)
_unknown = linked("unknown", ctypes.addressof(_UNKNOWN_TEXT))

_native = numba.njit(
    _nrt=False, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
)


@_native
def _error(api: int, message: int) -> int:
    return call(peek(api, _NEW_ERROR), struct(32, 0, message, _INTERNAL_ERROR))


@_native
def _succeeded(api: int, error: int) -> bool:
    if error:
        call(peek(api, _DROP_ERROR), struct(24, 0, error))
    return not error


@_native
def _answers_query(frame: int) -> bool:
    """XLA first calls a handler only to ask for its version and its traits."""
    extension = peek(frame, _EXTENSION)
    if extension == 0 or np.int32(peek(extension, 1)) != _METADATA_EXTENSION:
        return False
    metadata = peek(extension, 3)
    poke(metadata, 1, 24)
    poke(metadata, 3, 1 << 32)  # version 0.1
    poke(metadata, 4, _FITS_CUDA_GRAPHS)
    return True


@_native
def _find(table: int, frame: int) -> int:
    number = peek(peek(peek(peek(frame, _ATTRIBUTES), 0), 1), 0)
    record = peek(table, number % records.BUCKETS)
    while record and peek(record, records.NUMBER) != number:
        record = peek(record, records.NEXT_RECORD)
    return record


@_native
def _new_job(frame: int, record: int) -> int:
    count = peek(record, records.WORD_COUNT)
    job = call(_malloc(), 8 * (_WORDS + 2 * count))
    for i in range(_WORDS):
        poke(job, i, peek(record, i) if i < workers.PLAN_WORDS else 0)
    for i in range(count):
        recipe = record + 8 * (records.WORDS + 4 * i)
        kind, word = peek(recipe, 0), peek(recipe, 1)
        if kind == calls.WORD_ADDRESS:
            word = job + 8 * (_WORDS + word)
        elif kind != calls.LITERAL:
            buffer = peek(peek(frame, _RESULTS if peek(recipe, 2) else _OPERANDS), peek(recipe, 3))
            is_length = kind == calls.LENGTH
            word = peek(peek(buffer, _DIMS), word) if is_length else peek(buffer, _DATA) + word
        poke(job, _WORDS + i, word)
    if peek(record, records.THREADS_PER_ROW):
        first = peek(peek(frame, _RESULTS), 0)
        rows = peek(peek(first, _DIMS), 0) if peek(first, _RANK) else 1
        poke(job, GRID, -(-rows * peek(record, records.THREADS_PER_ROW) // peek(job, BLOCK)))
    poke(job, _RECORD, record)
    poke(job, _JOB_API, peek(frame, _API))
    return job


@_native
def _now() -> int:
    time = struct(0, 0)
    call(_clock(), 1, time)
    return peek(time, 0) * 1_000_000_000 + peek(time, 1)


@_native
def _work(job: int) -> int:
    """Does a share of `job`. The last thread to leave frees it, and reports its error or 0."""
    record, start = peek(job, _RECORD), _now()
    # XLA's threads have no state of the CPU runner's, and a Python thread must get its own back.
    state = call(_malloc(), thread.STATE_BYTES + peek(record, records.SCRATCH_BYTES))
    scratch, previous = state + thread.STATE_BYTES, call(_get_state(), _state_key())
    poke(scratch, 0, 0)
    call(_set_state(), _state_key(), state)
    call(peek(record, records.ENTRY), job, job + 8 * _WORDS, scratch)
    call(_set_state(), _state_key(), previous)
    fetch_add(job, _FAILED, peek(scratch, 0) != 0)
    call(_free(), state)
    fetch_add(job, _SPENT, _now() - start)
    if fetch_add(job, _PENDING, -1) > 1:
        return 0

    api, future = peek(job, _JOB_API), peek(job, _JOB_FUTURE)
    error = _error(api, peek(record, records.MESSAGE)) if peek(job, _FAILED) else 0
    poke(record, records.NANOSECONDS, peek(job, _SPENT))
    call(_free(), job)
    if not future:
        return error
    if error:
        call(peek(api, _SET_ERROR), struct(32, 0, future, error))
    else:
        call(peek(api, _SET_AVAILABLE), struct(24, 0, future))
    return 0


def _help(job: int) -> int:
    return _work(job)


def _for_cpu() -> int:
    helper = linked("helper", machine_code.c_function(_help, 1))
    cores = numba.config.NUMBA_NUM_THREADS

    def handler(frame: int) -> int:
        if _answers_query(frame):
            return 0
        api, context, record = peek(frame, _API), peek(frame, _CONTEXT), _find(_cpu_table(), frame)
        if not record:
            return _error(api, _unknown())
        job = _new_job(frame, record)
        total = peek(job, GRID) * peek(job, GRID + 1) * peek(job, GRID + 2)
        if not peek(record, records.WHOLE_BLOCKS):
            total *= peek(job, BLOCK) * peek(job, BLOCK + 1) * peek(job, BLOCK + 2)
        threads, available = 1, struct(1)
        if peek(record, records.NANOSECONDS) > _WORTH_SHARING_NANOSECONDS and _succeeded(
            api, call(peek(api, _COUNT_THREADS), struct(32, 0, context, available))
        ):
            threads = max(1, min(peek(available, 0), cores, total))
        chunk = total // (workers.CHUNKS_PER_CORE * threads) if threads > 1 else total
        poke(job, workers.TOTAL, total)
        poke(job, workers.CHUNK, max(1, chunk))
        poke(job, _PENDING, threads)
        if threads > 1:
            # This thread is of XLA's pool too. Waiting for the others could deadlock the pool.
            future = struct(24, 0, 0)
            call(peek(api, _NEW_FUTURE), future)
            poke(job, _JOB_FUTURE, peek(future, 2))
            poke(frame, _FUTURE, peek(future, 2))
            for _ in range(threads - 1):
                refusal = call(peek(api, _SCHEDULE), struct(40, 0, context, helper(), job))
                if not _succeeded(api, refusal):
                    fetch_add(job, _PENDING, -1)
        return _work(job)

    return machine_code.c_function(handler, 1)


def driver_functions() -> tuple[int, int]:
    driver = ctypes.CDLL("libcuda.so.1")
    return address_of(driver.cuCtxGetDevice), address_of(driver.cuLaunchKernel)


def _for_cuda() -> int:
    get_device, launch = map(linked, ("get_device", "launch"), driver_functions())

    def handler(frame: int) -> int:
        if _answers_query(frame):
            return 0
        api, record, device = peek(frame, _API), _find(_gpu_table(), frame), struct(0)
        status = np.int32(call(get_device(), device))
        function = peek(record, records.FUNCTIONS + peek(device, 0)) if record else 0
        if not function:
            return _error(api, _unknown())
        stream = struct(32, 0, peek(frame, _CONTEXT), 0)
        error = call(peek(api, _GET_STREAM), stream)
        if error:
            return error
        job, count = _new_job(frame, record), peek(record, records.WORD_COUNT)
        for i in range(count):  # CUDA takes the address of each argument
            poke(job, _WORDS + count + i, job + 8 * (_WORDS + i))
        if not peek(job, GRID):  # an older XLA refuses a graph in which nothing was launched
            function = peek(record, records.IF_NO_ROWS + peek(device, 0))
            poke(job, GRID, 1)
            poke(job, workers.SHARED_BYTES, 0)
        if not status:
            status = np.int32(call(
                launch(), function,
                peek(job, GRID), peek(job, GRID + 1), peek(job, GRID + 2),
                peek(job, BLOCK), peek(job, BLOCK + 1), peek(job, BLOCK + 2),
                peek(job, workers.SHARED_BYTES), peek(stream, 3), job + 8 * (_WORDS + count), 0,
            ))  # fmt: skip
        call(_free(), job)
        return _error(api, peek(record, records.MESSAGE)) if status else 0

    return machine_code.c_function(handler, 1)


@functools.cache
def handler(on_gpu: bool) -> int:
    """The address of the C function."""
    return workers.on_fresh_stack(_for_cuda if on_gpu else _for_cpu)
