"""The target of XLA's custom call, for the CPU and for CUDA. JAX and TensorFlow share it.

Numba compiles the handlers, so they need no C++ compiler and never take the GIL.
"""

import ctypes
import threading
from typing import Any

import numba
import numpy as np

from keras_gpu_sources.compiled.call import records, words
from keras_gpu_sources.compiled.call import xla_ffi as xla
from keras_gpu_sources.kernels.cache import machine_code
from keras_gpu_sources.kernels.cpu import thread, workers
from keras_gpu_sources.kernels.cpu.addresses import (
    address_of,
    call,
    emitting,
    fetch_add,
    linked,
    new_struct,
    on_stack,
    peek,
    poke,
    struct_at,
)
from keras_gpu_sources.kernels.cpu.workers import BLOCK, GRID

TARGET = "keras_gpu_sources_launch"
_handlers: dict[bool, int] = {}
_lock = threading.Lock()

# A job is one run of a record: a plan, these, the entry's words, and room for as many again.
_RECORD, _JOB_API, _JOB_FUTURE, _PENDING, _FAILED, _SPENT, _WORDS = range(
    workers.PLAN_WORDS, workers.PLAN_WORDS + 7
)
_WORTH_SHARING_NANOSECONDS = int(workers.WORTH_SHARING_SECONDS * 1e9)
_VERSION_BYTES = xla.Api_Version.itemsize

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
def _error(api: Any, message: int) -> int:
    args = new_struct(xla.Error_Create_Args)
    args.message, args.errc = message, xla.INTERNAL_ERROR
    return call(api.Error_Create, args)


@_native
def _succeeded(api: Any, error: int) -> bool:
    if error:
        args = new_struct(xla.Error_Destroy_Args)
        args.error = error
        call(api.Error_Destroy, args)
    return not error


@_native
def _answers_query(frame: Any) -> bool:
    """XLA first calls a handler only to ask for its version and its traits."""
    extension = struct_at(frame.extension_start, xla.Metadata_Extension)
    if not frame.extension_start or extension.extension_base.type != xla.METADATA_EXTENSION:
        return False
    metadata = struct_at(extension.metadata, xla.Metadata)
    version = metadata.api_version
    version.struct_size, version.major_version, version.minor_version = _VERSION_BYTES, 0, 1
    metadata.traits = xla.COMMAND_BUFFER_COMPATIBLE
    return True


@_native
def _find(table: int, frame: Any) -> int:
    """The record of the launch whose number is the call's only attribute, or 0."""
    number = peek(struct_at(peek(frame.attrs.attrs, 0), xla.Scalar).value, 0)
    record = peek(table, number % records.BUCKETS)
    while record and peek(record, records.NUMBER) != number:
        record = peek(record, records.NEXT_RECORD)
    return record


@_native
def _new_job(frame: Any, record: int) -> int:
    count = peek(record, records.WORD_COUNT)
    job = call(_malloc(), 8 * (_WORDS + 2 * count))
    for i in range(_WORDS):
        poke(job, i, peek(record, i) if i < workers.PLAN_WORDS else 0)
    for i in range(count):
        wanted = struct_at(record + 8 * records.WORDS + i * records.WORD_BYTES, records.WORD)
        kind, word = wanted.kind, wanted.number
        if kind == words.WORD_ADDRESS:
            word = job + 8 * (_WORDS + word)
        elif kind != words.LITERAL:
            buffers = frame.rets.rets if wanted.is_result else frame.args.args
            buffer = struct_at(peek(buffers, wanted.place), xla.Buffer)
            word = peek(buffer.dims, word) if kind == words.LENGTH else buffer.data + word
        poke(job, _WORDS + i, word)
    if peek(record, records.THREADS_PER_ROW):
        first = struct_at(peek(frame.rets.rets, 0), xla.Buffer)
        rows = peek(first.dims, 0) if first.rank else 1
        poke(job, GRID, -(-rows * peek(record, records.THREADS_PER_ROW) // peek(job, BLOCK)))
    poke(job, _RECORD, record)
    poke(job, _JOB_API, frame.api)
    return job


@_native
def _now() -> int:
    time = on_stack(0, 0)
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

    api, future = struct_at(peek(job, _JOB_API), xla.Api), peek(job, _JOB_FUTURE)
    error = _error(api, peek(record, records.MESSAGE)) if peek(job, _FAILED) else 0
    poke(record, records.NANOSECONDS, peek(job, _SPENT))
    call(_free(), job)
    if not future:
        return error
    if error:
        failure = new_struct(xla.Future_SetError_Args)
        failure.future, failure.error = future, error
        call(api.Future_SetError, failure)
    else:
        success = new_struct(xla.Future_SetAvailable_Args)
        success.future = future
        call(api.Future_SetAvailable, success)
    return 0


@_native
def _pool_size(api: Any, context: int) -> int:
    args = new_struct(xla.ThreadPool_NumThreads_Args)
    args.ctx, args.num_threads = context, on_stack(1)
    is_known = _succeeded(api, call(api.ThreadPool_NumThreads, args))
    return peek(args.num_threads, 0) if is_known else 1


def _help(job: int) -> int:
    return _work(job)


def _for_cpu() -> int:
    helper = linked("helper", machine_code.c_function(_help, 1))
    cores = numba.config.NUMBA_NUM_THREADS

    def handler(address: int) -> int:
        frame = struct_at(address, xla.CallFrame)
        if _answers_query(frame):
            return 0
        api, record = struct_at(frame.api, xla.Api), _find(_cpu_table(), frame)
        if not record:
            return _error(api, _unknown())
        job = _new_job(frame, record)
        total = peek(job, GRID) * peek(job, GRID + 1) * peek(job, GRID + 2)
        if not peek(record, records.WHOLE_BLOCKS):
            total *= peek(job, BLOCK) * peek(job, BLOCK + 1) * peek(job, BLOCK + 2)
        threads = 1
        if peek(record, records.NANOSECONDS) > _WORTH_SHARING_NANOSECONDS:
            threads = max(1, min(_pool_size(api, frame.ctx), cores, total))
        chunk = total // (workers.CHUNKS_PER_CORE * threads) if threads > 1 else total
        poke(job, workers.TOTAL, total)
        poke(job, workers.CHUNK, max(1, chunk))
        poke(job, _PENDING, threads)
        if threads > 1:
            # This thread is of XLA's pool too. Waiting for the others could deadlock the pool.
            created = new_struct(xla.Future_Create_Args)
            call(api.Future_Create, created)
            frame.future = created.future
            poke(job, _JOB_FUTURE, created.future)
            task = new_struct(xla.ThreadPool_Schedule_Args)
            task.ctx, task.task, task.data = frame.ctx, helper(), job
            for _ in range(threads - 1):
                if not _succeeded(api, call(api.ThreadPool_Schedule, task)):
                    fetch_add(job, _PENDING, -1)
        return _work(job)

    return machine_code.c_function(handler, 1)


def driver_functions() -> tuple[int, int]:
    driver = ctypes.CDLL("libcuda.so.1")
    return address_of(driver.cuCtxGetDevice), address_of(driver.cuLaunchKernel)


def _for_cuda() -> int:
    get_device, launch = map(linked, ("get_device", "launch"), driver_functions())

    def handler(address: int) -> int:
        frame = struct_at(address, xla.CallFrame)
        if _answers_query(frame):
            return 0
        api, record = struct_at(frame.api, xla.Api), _find(_gpu_table(), frame)
        device = on_stack(0)
        status = np.int32(call(get_device(), device))
        function = peek(record, records.FUNCTIONS + peek(device, 0)) if record else 0
        if not function:
            return _error(api, _unknown())
        query = new_struct(xla.Stream_Get_Args)
        query.ctx = frame.ctx
        error = call(api.Stream_Get, query)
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
                peek(job, workers.SHARED_BYTES), query.stream, job + 8 * (_WORDS + count), 0,
            ))  # fmt: skip
        call(_free(), job)
        return _error(api, peek(record, records.MESSAGE)) if status else 0

    return machine_code.c_function(handler, 1)


def handler(on_gpu: bool) -> int:
    """The address of the C function."""
    with _lock:  # or two threads would each load one, and XLA refuses a second address
        if on_gpu not in _handlers:
            _handlers[on_gpu] = workers.on_fresh_stack(_for_cuda if on_gpu else _for_cpu)
        return _handlers[on_gpu]
