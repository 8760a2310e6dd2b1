"""Compiles a kernel for a GPU with no driver and no GPU, to learn whether it would run on one."""

import contextlib
import functools
import importlib.util
import pathlib
import re
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import numba

from keras_gpu_sources.kernels import launch_checks
from keras_gpu_sources.kernels.c import parameters
from keras_gpu_sources.kernels.c.source import CudaKernel, require_source
from keras_gpu_sources.kernels.cpu import workers
from keras_gpu_sources.kernels.numba import optional_cuda, signatures
from keras_gpu_sources.kernels.numba.optional_cuda import cuda


class Compiled(NamedTuple):
    ptx: str
    registers: int
    spill_bytes: int


class CompileError(TypeError):
    """A kernel would not compile for a GPU."""


@functools.cache
def available() -> bool:
    """Whether the CUDA extra is installed, with the compilers that it brings."""
    installed = all(importlib.util.find_spec(name) for name in ("cupy", "numba_cuda"))
    if not installed or optional_cuda.import_error or numba.config.ENABLE_CUDASIM:
        return False
    from cuda import pathfinder

    try:
        for library in ("nvvm", "nvrtc", "nvJitLink"):
            pathfinder.load_nvidia_dynamic_lib(library)
    except pathfinder.DynamicLibNotFoundError:
        return False
    return True


def compile_for_gpu(kernel: Any, args: tuple[Any, ...], cc: tuple[int, int] = (7, 5)) -> Compiled:
    """Compiles to cubin for compute capability `cc`, given the arguments of a CPU launch.

    Raises:
        CompileError: It does not compile. The message names the kernel.
        NotImplementedError: It is a `RawKernel` whose source cannot be read.
    """
    if not available():
        raise RuntimeError("Compiling for a GPU needs this package's cu12 or cu13 extra.")
    if hasattr(kernel, "py_func"):
        name = kernel.py_func.__name__
        launch_checks.check_numba_count(kernel, args)
        given = tuple(signatures.as_on_gpu(numba.typeof(arg)) for arg in args)
        signature = signatures.for_launch(kernel, given)
        to_ptx = functools.partial(_numba_ptx, kernel, signature, cc)
    else:
        name = kernel.name
        to_ptx = functools.partial(_c_ptx, require_source(kernel), cc)

    def build() -> Compiled:
        try:
            return _assemble(to_ptx(), cc)
        except ImportError:
            raise  # No fault of the kernel's.
        except Exception as error:  # Four compilers, each with exceptions of its own.
            raise CompileError(
                f"Kernel `{name}` would not compile for a GPU (sm_{cc[0]}{cc[1]}).\n{error}"
            ) from None

    return workers.on_fresh_stack(build)


def compile_typed(kernel: Any, signature: tuple[Any, ...], cc: tuple[int, int]) -> Compiled:
    """Like `compile_for_gpu`, for a Numba kernel and its arguments' types."""
    return _assemble(_numba_ptx(kernel, signature, cc), cc)


def _numba_ptx(kernel: Any, signature: tuple[Any, ...], cc: tuple[int, int]) -> list[str]:
    options = {name: kernel.targetoptions.get(name) for name in ("fastmath", "launch_bounds")}
    with _pretend_device(cc):
        codes, _ = cuda.compile_all(
            kernel.py_func, signature, device=False, abi="numba", cc=cc, output="ptx", **options
        )
    if any("numba_attempt_nocopy_reshape" in code for code in codes):
        # A real launch links this in, but `compile_all` leaves it out.
        source = pathlib.Path(cuda.__file__).with_name("reshape_funcs.cu").read_text()
        codes.append(_nvrtc_ptx(source, (), ["-rdc=true"], cc))
    return codes


@contextlib.contextmanager
def _pretend_device(cc: tuple[int, int]) -> Iterator[None]:
    """Numba asks the driver for the compute capability whenever it compiles a device function."""
    from numba.cuda import dispatcher
    from numba.cuda.core.compiler_lock import global_compiler_lock

    # The lock keeps a real compilation on another thread from seeing the pretence.
    with global_compiler_lock:
        original = dispatcher.get_current_device
        dispatcher.get_current_device = lambda: types.SimpleNamespace(compute_capability=cc)
        try:
            yield
        finally:
            dispatcher.get_current_device = original


def _c_ptx(kernel: CudaKernel, cc: tuple[int, int]) -> list[str]:
    code, probe = parameters.with_probe(kernel.code, kernel.name)
    options = [
        # As CuPy compiles it.
        "--device-as-default-execution-space",
        "-ftz=true",
        *kernel.options,
        *(f"-I{folder}" for folder in _include_folders()),
    ]
    return [_nvrtc_ptx(code, (kernel.name, probe), options, cc)]


def _nvrtc_ptx(code: str, names: tuple[str, ...], options: list[str], cc: tuple[int, int]) -> str:
    from cupy_backends.cuda.libs import nvrtc

    program = nvrtc.createProgram(code, "kernel.cu", (), ())
    try:
        for name in names:
            nvrtc.addNameExpression(program, name)
        nvrtc.compileProgram(program, [f"-arch=compute_{cc[0]}{cc[1]}", *options])
        return nvrtc.getPTX(program).decode().rstrip("\0")
    except nvrtc.NVRTCError:
        raise TypeError(nvrtc.getProgramLog(program)) from None
    finally:
        nvrtc.destroyProgram(program)


def _include_folders() -> list[Any]:
    import cupy
    from cuda import pathfinder

    bundled = pathlib.Path(cupy.__file__).parent / "_core" / "include"
    libraries = [bundled / "cupy" / "_cccl" / name for name in ("cub", "thrust", "libcudacxx")]
    toolkit = pathfinder.find_nvidia_header_directory("cudart")
    return [parameters.INCLUDE, bundled, *libraries, *filter(None, [toolkit])]


def _assemble(codes: list[str], cc: tuple[int, int]) -> Compiled:
    from cuda.bindings import nvjitlink

    # A cached result comes with no log.
    options = [f"-arch=sm_{cc[0]}{cc[1]}", "-verbose", "-no-cache"]
    linker = nvjitlink.create(len(options), options)
    try:
        for ptx in (code.encode() for code in codes):
            nvjitlink.add_data(linker, nvjitlink.InputType.PTX, ptx, len(ptx), "kernel.ptx")
        nvjitlink.complete(linker)
        info = bytearray(nvjitlink.get_info_log_size(linker))
        nvjitlink.get_info_log(linker, info)
    except nvjitlink.nvJitLinkError as error:
        errors = bytearray(nvjitlink.get_error_log_size(linker))
        nvjitlink.get_error_log(linker, errors)
        raise TypeError(f"{error}\n{errors.decode().rstrip(chr(0))}") from None
    finally:
        nvjitlink.destroy(linker)
    log = info.decode()
    return Compiled(
        ptx="\n".join(codes),
        registers=max(map(int, re.findall(r"Used (\d+) registers", log))),
        spill_bytes=sum(map(int, re.findall(r"(\d+) bytes spill stores", log))),
    )
