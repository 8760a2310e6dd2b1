"""A C function `entry(plan, words, scratch)` that does a share of a launch on the CPU.

It runs the very machine code that `batch.launch` runs. If the kernel fails, the first word of
`scratch` is no longer 0.
"""

import functools
from typing import Any

from numba import types
from numba.extending import intrinsic

from keras_gpu_sources.compiled.call import words
from keras_gpu_sources.compiled.call.calls import Call, Routine
from keras_gpu_sources.compiled.call.words import Word
from keras_gpu_sources.kernels.c import on_cpu
from keras_gpu_sources.kernels.c.source import CudaKernel
from keras_gpu_sources.kernels.cache import machine_code
from keras_gpu_sources.kernels.cpu import addresses, half, runner, thread, workers
from keras_gpu_sources.kernels.cpu.thread import I8, I64

_REPORT_BYTES = 64  # room for a `Report` of kgs_loops.h


def prepare(call: Call) -> tuple[int, list[Word], bool, int]:
    """The entry's address, its words, whether it takes whole blocks, and its bytes of scratch."""
    if isinstance(call.kernel, Routine):
        return call.kernel.address, list(call.kernel.words), False, _REPORT_BYTES
    if isinstance(call.kernel, CudaKernel):
        compiled = on_cpu.program(call.kernel)
        address = addresses.address_of(compiled.function)
        return address, _c_words(call), compiled.is_cooperative, _REPORT_BYTES
    program = runner.program_for(call.kernel, call.examples)
    program.check_shared_memory(call.shape)
    per_thread = program.frame_bytes + 8 if program.is_cooperative else 0
    return (
        _stub(call.signature(), program.is_cooperative, program.frame_bytes),
        [*words.for_numba(call.parameters), Word(words.LITERAL, program.address)],
        program.is_cooperative,
        _REPORT_BYTES + per_thread * call.shape.threads_per_block,
    )


def _c_words(call: Call) -> list[Word]:
    """The address of each argument. For an array that is a further word, with its pointer."""
    pointers = list(map(words.pointer, call.parameters))
    return [
        Word(words.WORD_ADDRESS, len(pointers) + n) if isinstance(p, words.Array) else pointers[n]
        for n, p in enumerate(call.parameters)
    ] + pointers


@functools.cache
def _stub(signature: words.Signature, is_cooperative: bool, frame_bytes: int) -> int:
    """The entry's address. The last word tells it where the kernel's loop is."""
    count, kinds = len(signature.is_pointer), runner.loop_arguments(signature.types, is_cooperative)

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        plan, given, scratch = args

        def array(kind: Any, start: Any, *shape: Any) -> Any:
            data = builder.inttoptr(start, I8.as_pointer())
            return thread.make_array(context, builder, kind, data, shape)

        def word(start: Any, index: int) -> Any:
            return builder.load(addresses.word_at(builder, start, I64(index)))

        values = [array(kinds[0], plan, workers.PLAN_WORDS)]
        if is_cooperative:
            block = [word(plan, workers.BLOCK + axis) for axis in range(3)]
            threads = functools.reduce(builder.mul, block)
            frames = builder.add(scratch, I64(_REPORT_BYTES))
            status = builder.add(frames, builder.mul(threads, I64(frame_bytes)))
            values.append(array(kinds[1], frames, threads, frame_bytes))
            values.append(array(kinds[2], status, threads))
        loaded = [word(given, index) for index in range(count)]
        values.append(signature.unpack(context, builder, kinds[-1], loaded))

        convention = context.call_conv
        function_type = convention.get_function_type(types.int64, kinds)
        function = builder.inttoptr(word(given, count), function_type.as_pointer())
        outcome, _ = convention.call_function(builder, function, types.int64, kinds, values)
        has_failed = builder.zext(outcome.is_error, I64)
        builder.store(has_failed, addresses.word_at(builder, scratch, I64(0)))
        return I64(0)

    @intrinsic
    def run(typing_context: Any, plan: Any, given: Any, scratch: Any) -> Any:
        half.install()  # which a kernel that came from the cache has not done
        return types.int64(types.int64, types.int64, types.int64), codegen

    def entry(plan: int, given: int, scratch: int) -> int:
        return run(plan, given, scratch)

    return workers.on_fresh_stack(lambda: machine_code.c_function(entry, 3))
