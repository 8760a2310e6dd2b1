"""A CUDA kernel that takes words, loads the numbers and keys from them, and runs the user's kernel.

A launch cannot pass those by value, because they are on the device and the host must not wait.
"""

import functools
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from keras_gpu_sources import current_gpu
from keras_gpu_sources.compiled.call import words
from keras_gpu_sources.compiled.call.calls import Call
from keras_gpu_sources.compiled.call.words import Signature, Word
from keras_gpu_sources.kernels import launch_checks
from keras_gpu_sources.kernels.c.parameters import INCLUDE
from keras_gpu_sources.kernels.c.source import CudaKernel
from keras_gpu_sources.kernels.cache import on_gpu
from keras_gpu_sources.kernels.cpu import runner, workers
from keras_gpu_sources.kernels.numba import optional_cuda, signatures
from keras_gpu_sources.kernels.numba.optional_cuda import cuda

_C_ENTRY = """
// A kernel cannot call another, so the user's become device functions.
#undef __global__
#undef __launch_bounds__
#define __global__ __device__
#define __launch_bounds__(...)
#line 1
{code}
#undef __global__
#define __global__ __attribute__((global))

struct kgs_array {{
  void* address;
  template <class T> __device__ operator T*() const {{ return static_cast<T*>(address); }}
}};
struct kgs_value {{
  void* address;
  template <class T> __device__ operator T() const {{ return *static_cast<T*>(address); }}
}};

extern "C" __global__ void __attribute__((launch_bounds({threads}))) kgs_entry({words}) {{
  {name}({arguments});
}}
"""
NOTHING = CudaKernel('extern "C" __global__ void kgs_nothing() {}', "kgs_nothing")
_OF_BOTH = ("debug", "fastmath", "lineinfo", "opt")
_OF_KERNELS = ("launch_bounds", "link", "lto", "max_registers")


@functools.lru_cache(maxsize=256)
def load(call: Call, device: int) -> tuple[Any, list[Word]]:
    """The entry as a CuPy `Function` on that GPU, which is never unloaded, and its words."""
    if isinstance(call.kernel, CudaKernel):
        return load_c(c_entry(call), device), list(map(words.pointer, call.parameters))
    optional_cuda.require()
    return _load_numba(call.kernel, call.signature(), device), words.for_numba(call.parameters)


def c_entry(call: Call) -> CudaKernel:
    kernel, threads = call.kernel, call.shape.threads_per_block
    kinds = ["array" if isinstance(p, words.Array) else "value" for p in call.parameters]
    code = _C_ENTRY.format(
        code=kernel.code,
        name=kernel.name,
        threads=threads,
        words=", ".join(f"void* kgs_{place}" for place in range(len(kinds))),
        arguments=", ".join(f"kgs_{kind}{{kgs_{place}}}" for place, kind in enumerate(kinds)),
    )
    return CudaKernel(code, "kgs_entry", options=kernel.options)


@functools.cache
def numba_entry(kernel: Any, signature: Signature) -> tuple[Any, tuple[Any, ...]]:
    """The entry as a Numba kernel that is yet to be compiled, and its arguments' types."""
    given, options = types.Tuple(signature.types), kernel.targetoptions
    # As pointers, and not as integers, the compiler knows them to be in global memory.
    pointer = types.CPointer(types.uint8)
    taken = types.Tuple([pointer if each else types.int64 for each in signature.is_pointer])

    @intrinsic
    def arguments(typing_context: Any, words: Any) -> Any:
        def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
            loaded = cgutils.unpack_tuple(builder, args[0])
            values = signature.unpack(context, builder, given, loaded)
            return context.cast(builder, values, given, declared)

        return declared(words), codegen

    shared = {name: options[name] for name in _OF_BOTH if name in options}
    body = cuda.jit(device=True, **shared)(kernel.py_func)
    declared = types.Tuple(signatures.for_launch(kernel, tuple(given)))

    def entry(words: Any) -> None:
        body(*arguments(words))

    entry.__qualname__ = f"{kernel.py_func.__name__}_entry"  # for profilers
    own = {name: options[name] for name in _OF_KERNELS if options.get(name) is not None}
    return cuda.jit(**shared, **own)(entry), (taken,)


@functools.cache
def load_c(entry: CudaKernel, device: int) -> Any:
    import cupy

    with current_gpu.using(device):
        options = (*entry.options, f"-I{INCLUDE}")
        return cupy.RawKernel(entry.code, entry.name, options=options).kernel


@functools.cache
def _load_numba(kernel: Any, signature: Signature, device: int) -> Any:
    import cupy

    from keras_gpu_sources.kernels.gpu import numba_gpu

    def build() -> Any:
        cupy.cuda.runtime.setDevice(device)
        numba_gpu.introduce(device)
        entry, taken = numba_entry(kernel, signature)
        on_gpu.attach(entry, kernel, tuple(signature))
        try:
            compiled = entry.compile(taken)
        except Exception as error:  # Not all of Numba's errors are of its own classes.
            raise runner.compile_error(kernel, signature.types, error) from None
        if compiled.cooperative:
            raise launch_checks.cooperative_in_step(kernel.py_func.__name__)
        # A cubin, since a driver refuses the PTX of a compiler that is newer than itself.
        cubin, module = compiled.library.get_cubin(), cupy.cuda.function.Module()
        module.load(bytes(getattr(cubin, "code", cubin)))
        return module.get_function(compiled.entry_name)

    return workers.on_fresh_stack(build)
