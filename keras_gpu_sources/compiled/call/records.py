"""The table in which the handlers look up a launch by its number in a compiled program."""

import ctypes
import hashlib
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_gpu_sources.compiled.call import cpu_entry, gpu_entry
from keras_gpu_sources.compiled.call.calls import Call, Routine
from keras_gpu_sources.compiled.call.words import Word
from keras_gpu_sources.kernels.cpu import workers

MOST_GPUS, BUCKETS = 64, 256
# A record is an int64 array that starts as a plan of workers.py does. These follow.
(
    NUMBER,
    NEXT_RECORD,  # in its bucket
    THREADS_PER_ROW,
    MESSAGE,  # if the launch fails
    ENTRY,  # on the CPU
    WHOLE_BLOCKS,
    SCRATCH_BYTES,
    NANOSECONDS,  # that the latest launch took, over all its threads
    WORD_COUNT,
    FUNCTIONS,  # one for each GPU, by CUDA's number
) = range(workers.PLAN_WORDS, workers.PLAN_WORDS + 10)
IF_NO_ROWS = FUNCTIONS + MOST_GPUS  # the same for the function that does nothing
WORDS = IF_NO_ROWS + MOST_GPUS  # a `WORD` for each of the entry's words
WORD = np.dtype([(name, np.int64) for name in ("kind", "number", "is_result", "place")])
WORD_BYTES = WORD.itemsize

CPU_TABLE, GPU_TABLE = np.zeros(BUCKETS, np.int64), np.zeros(BUCKETS, np.int64)

_numbers: dict[Call, int] = {}
_records: dict[tuple[int, bool], tuple[np.ndarray, Any]] = {}
_lock = threading.RLock()


def prepare(call: Call, gpus: Sequence[int]) -> int:
    """Compiles `call` for these GPUs, or with none for the CPU, and returns its number."""
    with _lock:
        number = _numbers[call] = _numbers.get(call) or _new_number(call)
        if (number, bool(gpus)) not in _records:
            table = GPU_TABLE if gpus else CPU_TABLE
            record, problem = _for_gpus(call, gpus) if gpus else _for_cpu(call)
            message = ctypes.create_string_buffer(f"Kernel `{call.name}` {problem}".encode())
            record[[NUMBER, MESSAGE]] = number, ctypes.addressof(message)
            record[NEXT_RECORD] = table[number % BUCKETS]
            _records[number, bool(gpus)] = record, message
            table[number % BUCKETS] = record.ctypes.data  # last, since handlers take no lock
        return number


def _new_number(call: Call) -> int:
    """The same in every run of a script, so that a cache of compiled programs can serve it."""
    kernel = call.kernel
    is_routine, function = isinstance(kernel, Routine), getattr(kernel, "py_func", None)
    code = function.__code__.co_code if function else kernel.words if is_routine else kernel.code
    text = repr((call.name, code, call.parameters, call.results, call.shape))
    number = int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest())
    while number in _numbers.values():  # closures share their code
        number += 1
    return number


def _for_cpu(call: Call) -> tuple[np.ndarray, str]:
    address, words, whole_blocks, scratch_bytes = cpu_entry.prepare(call)
    record = _record(call, words)
    record[[ENTRY, WHOLE_BLOCKS, SCRATCH_BYTES]] = address, whole_blocks, scratch_bytes
    if isinstance(call.kernel, Routine):
        return record, "got no memory for its scratch rows, or arguments for another batch size."
    return record, (
        "failed: an index is out of bounds, or it raised an error. A launch can have more threads "
        "than rows, so guard with `if i < x.shape[0]`. In an ordinary source, `batch.launch` "
        "names the thread."
    )


def _for_gpus(call: Call, gpus: Sequence[int]) -> tuple[np.ndarray, str]:
    record = _record(call, gpu_entry.load(call, gpus[0])[1])
    functions, if_no_rows = record[FUNCTIONS:IF_NO_ROWS], record[IF_NO_ROWS:WORDS]
    for gpu in gpus:
        functions[gpu] = gpu_entry.load(call, gpu)[0].ptr
        if call.threads_per_row:
            if_no_rows[gpu] = gpu_entry.load_c(gpu_entry.NOTHING, gpu).ptr
    return record, (
        "could not be launched. Its block may need more registers or shared memory than the GPU "
        "has: use a smaller `block`. Or an earlier kernel has failed."
    )


def _record(call: Call, words: list[Word]) -> np.ndarray:
    described = np.array([(word.kind, word.number, *word.buffer) for word in words], WORD)
    record, shape = np.append(np.zeros(WORDS, np.int64), described.view(np.int64)), call.shape
    record[workers.SHARED_BYTES : NUMBER] = shape.shared_memory, *shape.block, *shape.grid
    record[THREADS_PER_ROW], record[WORD_COUNT] = call.threads_per_row, len(words)
    return record
