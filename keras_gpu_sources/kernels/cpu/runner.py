"""Launches a Numba CUDA kernel on the CPU."""

import functools
import re
import weakref
from collections.abc import Hashable
from typing import Any

import numba
import numpy as np
from numba.core import errors
from numba.core.compiler_lock import global_compiler_lock

from keras_gpu_sources.kernels import launch_checks
from keras_gpu_sources.kernels.cache import entries, machine_code
from keras_gpu_sources.kernels.cpu import adopting, compiler, loops, memory, thread, workers
from keras_gpu_sources.kernels.launch_checks import MAX_SHARED_BYTES, LaunchShape
from keras_gpu_sources.kernels.numba import extensions, signatures

_PLAN, _FRAMES, _STATUS = numba.int64[::1], numba.uint8[:, ::1], numba.int64[::1]

_programs: weakref.WeakKeyDictionary[Any, dict[Hashable, "Program"]] = weakref.WeakKeyDictionary()


def launch(kernel: Any, args: tuple[Any, ...], shape: LaunchShape) -> None:
    program_for(kernel, args).launch(args, shape)


def program_for(kernel: Any, args: tuple[Any, ...]) -> "Program":
    name = kernel.py_func.__name__
    key = launch_checks.host_signature(name, args)
    try:
        program = _programs[kernel][key]
    except KeyError:
        program = None
    if program is None:
        launch_checks.check_numba_count(kernel, args)
        types = tuple(numba.typeof(arg) for arg in args)
        signatures.for_launch(kernel, types)
        program = workers.on_fresh_stack(functools.partial(_compile, kernel, types))
        _programs.setdefault(kernel, {})[key] = program
    return program


@global_compiler_lock
def _compile(kernel: Any, types: tuple[Any, ...]) -> "Program":
    try:
        return Program(kernel, types)
    except Exception as error:  # Not all of Numba's errors are of its own classes.
        compiler.forget_functions()  # Numba remembers a failure, which the user may mend
        if isinstance(error, compiler.UnsupportedFeature):
            feature = str(error)
        elif found := re.search(rf"{adopting.UNSUPPORTED} (.*)\.", str(error)):
            feature = found[1]
        else:
            raise compile_error(kernel, types, error) from None
        raise NotImplementedError(
            f"Kernel `{kernel.py_func.__name__}` uses {feature}, which the CPU runner does not "
            "support. Rewrite that part, or run on a GPU."
        ) from None


def compile_error(kernel: Any, types: tuple[Any, ...], error: Exception) -> TypeError:
    return TypeError(
        f"Kernel `{kernel.py_func.__name__}` does not compile for ({', '.join(map(str, types))}). "
        f"{_advice(str(error))}\n{error}"
    )


def _advice(message: str) -> str:
    if "NRT required" in message or "Only accept returning of array" in message:
        return (
            "A kernel cannot allocate, copy a slice or get a new array from a function. "
            "Use cuda.local.array and loops, or pass in a batch.empty array."
        )
    if "setitem(readonly" in message or "Cannot modify readonly" in message:
        return (
            "It writes to a read-only array: one from batch.resident, or a tensor. In "
            "kgs.ops.launch pass InOut(tensor) or Out(shape), and in a routine batch.empty(shape)."
        )
    return "Numba says:"


def loop_arguments(types: tuple[Any, ...], is_cooperative: bool) -> tuple[Any, ...]:
    packed = numba.types.StarArgTuple.from_types(types)
    return (_PLAN, _FRAMES, _STATUS, packed) if is_cooperative else (_PLAN, packed)


def _build(kernel: Any, types: tuple[Any, ...]) -> tuple[Any, tuple[bool, int, int]]:
    """The compiled loop; whether it is cooperative; its bytes of shared memory, and of a frame."""
    compiler.prepare()
    if entries.is_wanted(kernel) and extensions.is_users(kernel.py_func):
        compiler.forget_functions()  # its key has the present values, so its helpers need them too
    is_cooperative = compiler.is_cooperative(kernel)
    body = compiler.port(kernel)
    body.compile(types)
    result = body.overloads[types]
    shared_bytes, frame_bytes = result.metadata["shared"].size, 0
    if is_cooperative:
        context = result.target_context
        generator = context.get_data_type(result.signature.return_type)
        generator_bytes = memory.aligned(context.get_abi_sizeof(generator))
        frame_bytes = generator_bytes + result.metadata["locals"].size
        loop = loops.cooperative_loop(body, generator_bytes, shared_bytes)
    elif result.signature.return_type == numba.types.none:
        loop = loops.independent_loop(body)
    else:
        raise errors.TypingError("A kernel cannot return a value. Write it to an array.")
    loop.compile(loop_arguments(types, is_cooperative))
    return loop, (is_cooperative, shared_bytes, frame_bytes)


class Program:
    """A kernel, compiled for one set of argument types."""

    def __init__(self, kernel: Any, types: tuple[Any, ...]) -> None:
        self._name = kernel.py_func.__name__
        code = machine_code.load_or_compile(kernel, types, functools.partial(_build, kernel, types))
        self.address, self._run = code.address, code.call
        self.is_cooperative, self._shared_bytes, self.frame_bytes = code.facts
        self._scheduler = workers.Scheduler(whole_blocks=self.is_cooperative)

    def launch(self, args: tuple[Any, ...], shape: LaunchShape) -> None:
        self.check_shared_memory(shape)
        self._scheduler.run(functools.partial(self._work, args, shape), shape)

    def check_shared_memory(self, shape: LaunchShape) -> None:
        if memory.aligned(shape.shared_memory) + self._shared_bytes > MAX_SHARED_BYTES:
            raise ValueError(
                f"Kernel `{self._name}` needs {self._shared_bytes} bytes of fixed and "
                f"{shape.shared_memory} of dynamic shared memory, and a block has "
                f"{MAX_SHARED_BYTES} in all. Use smaller tiles."
            )

    def _work(self, args: tuple[Any, ...], shape: LaunchShape, plan: np.ndarray) -> int:
        registers = thread.attach()
        try:
            if not self.is_cooperative:
                return self._run(plan, args)
            frames = np.empty((shape.threads_per_block, self.frame_bytes), np.uint8)
            return self._run(plan, frames, np.empty(len(frames), np.int64), args)
        except Exception as error:
            x, y, z, *block = registers[: thread.BLOCK_DIM].tolist()
            place = f"Kernel `{self._name}`, thread {(x, y, z)} of block {tuple(block)}"
            if type(error) is not IndexError:
                error.add_note(f"{place}.")
                raise
            shapes = ", ".join(str(arg.shape) for arg in args if isinstance(arg, np.ndarray))
            raise IndexError(
                f"{place}: an index is out of bounds. Its arrays have shapes {shapes}. A launch "
                "can have more threads than rows, so guard with `if i < x.shape[0]`."
            ) from None
