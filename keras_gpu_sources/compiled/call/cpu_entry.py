"""A C function `entry(plan, words, scratch)` that does a share of a launch on the CPU.

It runs the very machine code that `batch.launch` runs. If the kernel fails, the first word of
`scratch` is no longer 0.
"""

import functools
from typing import Any, NamedTuple

from numba import types
from numba.extending import intrinsic

from keras_gpu_sources.compiled.call import calls, unpacking
from keras_gpu_sources.compiled.call.calls import Call, Parameter, Word
from keras_gpu_sources.kernels.c import on_cpu
from keras_gpu_sources.kernels.c.source import CudaKernel
from keras_gpu_sources.kernels.cache import machine_code
from keras_gpu_sources.kernels.cpu import addresses, half, runner, thread, workers
from keras_gpu_sources.kernels.cpu.thread import I8, I64

_REPORT_BYTES = 64  # room for a `Report` of kgs_loops.h


class CpuEntry(NamedTuple):
    address: int
    words: list[Word]
    whole_blocks: bool
    scratch_bytes: int


def prepare(call: Call) -> CpuEntry:
    if isinstance(call.kernel, calls.Routine):
        return CpuEntry(call.kernel.address, list(call.kernel.words), False, _REPORT_BYTES)
    if isinstance(call.kernel, CudaKernel):
        compiled = on_cpu.program(call.kernel)
        address = addresses.address_of(compiled.function)
        return CpuEntry(address, _c_words(call), compiled.is_cooperative, _REPORT_BYTES)

    parameters = unpacking.types_only(call.parameters)
    program = runner.program_for(call.kernel, tuple(p.example() for p in parameters))
    program.check_shared_memory(call.shape)
    per_thread = program.frame_bytes + 8 if program.is_cooperative else 0
    return CpuEntry(
        _stub(parameters, program.is_cooperative, program.frame_bytes),
        [*calls.numba_words(call.parameters), Word(calls.LITERAL, program.address)],
        program.is_cooperative,
        _REPORT_BYTES + per_thread * call.shape.threads_per_block,
    )


def _c_words(call: Call) -> list[Word]:
    """The address of each argument. For an array that is a further word, with its pointer."""
    leaves = list(calls.leaves(call.parameters))
    places = [
        Word(calls.WORD_ADDRESS, len(leaves) + place)
        if isinstance(leaf, calls.Array)
        else calls.pointer(leaf)
        for place, leaf in enumerate(leaves)
    ]
    return places + [calls.pointer(leaf) for leaf in leaves]


@functools.cache
def _stub(parameters: tuple[Parameter, ...], is_cooperative: bool, frame_bytes: int) -> int:
    """The entry's address. The last word tells it where the kernel's loop is."""
    count = len(calls.numba_words(parameters))
    kinds = runner.loop_arguments(calls.numba_types(parameters), is_cooperative)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        plan, words, scratch = args

        def array(kind: Any, start: Any, *shape: Any) -> Any:
            data = builder.inttoptr(start, I8.as_pointer())
            return thread.make_array(context, builder, kind, data, shape)

        def word(start: Any, index: int) -> Any:
            return builder.load(addresses.word_at(builder, start, I64(index)))

        values = [array(kinds[0], plan, workers.PLAN_WORDS)]
        if is_cooperative:
            threads = functools.reduce(
                builder.mul, (word(plan, workers.BLOCK + i) for i in range(3))
            )
            frames = builder.add(scratch, I64(_REPORT_BYTES))
            status = builder.add(frames, builder.mul(threads, I64(frame_bytes)))
            values.append(array(kinds[1], frames, threads, frame_bytes))
            values.append(array(kinds[2], status, threads))
        loaded = iter([word(words, index) for index in range(count)])
        group = calls.Group(tuple, parameters)
        values.append(unpacking.unpack(context, builder, group, kinds[-1], loaded))

        convention = context.call_conv
        function_type = convention.get_function_type(types.int64, kinds)
        function = builder.inttoptr(word(words, count), function_type.as_pointer())
        outcome, _ = convention.call_function(builder, function, types.int64, kinds, values)
        builder.store(
            builder.zext(outcome.is_error, I64), addresses.word_at(builder, scratch, I64(0))
        )
        return I64(0)

    @intrinsic
    def run(typing_context: Any, plan: Any, words: Any, scratch: Any) -> Any:
        half.install()  # which a kernel that came from the cache has not done
        return types.int64(types.int64, types.int64, types.int64), codegen

    def entry(plan: int, words: int, scratch: int) -> int:
        return run(plan, words, scratch)

    return workers.on_fresh_stack(lambda: machine_code.c_function(entry, 3))
