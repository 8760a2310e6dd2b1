"""Compiles a CUDA C kernel with the host's C++ compiler, and launches it on the CPU."""

import contextlib
import ctypes
import functools
import hashlib
import itertools
import os
import pathlib
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from typing import Any

import numpy as np

from keras_gpu_sources.kernels.c import parameters, source
from keras_gpu_sources.kernels.c.parameters import INCLUDE
from keras_gpu_sources.kernels.c.source import CudaKernel
from keras_gpu_sources.kernels.cache import store
from keras_gpu_sources.kernels.cpu import workers
from keras_gpu_sources.kernels.launch_checks import MAX_SHARED_BYTES, LaunchShape

_MAIN = """\
#include "kgs_loops.h"
#include "renames.h"
#include "kernel.cu"
#include <kgs/parameters.h>

template <unsigned... Values>
static const unsigned* kgs_list(kgs_detail::Codes<Values...>) {{
  static const unsigned list[] = {{Values..., 0}};
  return list;
}}

extern "C" {{
__attribute__((visibility("default"))) const unsigned* kgs_parameters() {{
  return kgs_list(kgs_detail::Parameters<decltype(&{name})>::type());
}}

__attribute__((visibility("default")))
long long kgs_run(kgs_host::Plan* plan, void** args, kgs_host::Report* report) {{
  return kgs_host::run<&{name}>(plan, args, report);
}}
}}
"""
_FLAGS = (
    "-std=c++17",
    "-O2",
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-math-errno",
    # CUDA code reinterprets pointers freely, and expects integers to wrap.
    "-fno-strict-aliasing",
    "-fwrapv",
    # The same results on every CPU, with or without FMA.
    "-ffp-contract=off",
    "-w",
    f"-DKGS_MAX_SHARED_BYTES={MAX_SHARED_BYTES}",
    f"-I{INCLUDE / 'host'}",
    f"-I{INCLUDE}",
)

_DYNAMIC_SHARED = re.compile(
    r"extern\s+__shared__\s+(?:__align__\(.*?\)\s+)?([\w:<>, ]+?)\s+(\w+)\s*\[\s*\]\s*;"
)
_OWN_TYPE = re.compile(r"typedef[\w ]+\b(u?int\d+_t)\s*;|using\s+(u?int\d+_t)\s*=")
_GPU_ONLY = re.compile(
    r"\b(__(?:shfl|ballot|any|all|match|reduce)\w*_sync|__activemask|__syncwarp|__syncthreads\w*"
    r"|__shared__|tiled_partition|thread_block_tile|coalesced_\w+|cooperative_groups(?=/)"
    r"|__half\w*|__nv_bfloat\w*|cuda_(?:fp|bf)\d+|cuComplex|wmma"
    r"|curand\w*|tex\dD\w*|surf\dD\w*|cudaTextureObject_t|(?:cub|cupy|thrust|cuda)(?=/|::)"
    r"|(?:erfc?|normcdf)invf?|clock64)\b"
)


def is_cooperative(kernel: CudaKernel) -> bool:
    return re.search(r"\b(__shared__|__syncthreads|cooperative_groups)\b", kernel.code) is not None


def load(kernel: CudaKernel) -> ctypes.CDLL:
    compiler = _compiler(kernel)
    command = [
        *compiler,
        *_FLAGS,
        *_platform_flags(*compiler),
        *source.preprocessor_options(kernel.options),
    ]
    if is_cooperative(kernel):
        command.append("-DKGS_COOPERATIVE")

    with tempfile.TemporaryDirectory(prefix="kgs-") as name:
        folder = pathlib.Path(name)
        # A file of its own, so that an error quotes the user's line under the user's number.
        code = _DYNAMIC_SHARED.sub(
            r"static thread_local \1* const \2 = (\1*)kgs_host::dynamic_shared;", kernel.code
        )
        # NVRTC has no <stdint.h>, so kernels declare its types, and not always as the host does.
        own_types = {name for pair in _OWN_TYPE.findall(code) for name in pair if name}
        renames = "".join(f"#define {name} kgs_{name}\n" for name in sorted(own_types))
        (folder / "renames.h").write_text(renames, encoding="utf-8")
        (folder / "kernel.cu").write_text(code, encoding="utf-8")
        (folder / "main.cpp").write_text(_MAIN.format(name=kernel.name), encoding="utf-8")

        # The preprocessor's output covers every header, and through its predefined macros the
        # compiler's version and the CPU's instruction sets.
        text = _run(kernel, [*command, "-E", "-P", "-dD", "main.cpp"], folder)
        digest = hashlib.sha256(shlex.join(command).encode() + text).hexdigest()
        cached = store.folder() / f"{digest[:32]}.so"
        with contextlib.suppress(OSError):  # it is not there yet
            # Loading a library that has been cut short would end the process.
            if cached.with_suffix(".sha256").read_bytes() == _checksum(cached):
                return ctypes.CDLL(str(cached))

        built = folder / cached.name
        _run(kernel, [*command, "-shared", "main.cpp", "-o", built.name], folder)
        return ctypes.CDLL(str(_keep(built, cached)))


def _checksum(library: pathlib.Path) -> bytes:
    return hashlib.sha256(library.read_bytes()).hexdigest().encode()


def _keep(built: pathlib.Path, cached: pathlib.Path) -> pathlib.Path:
    try:
        store.write_atomically(cached, built.read_bytes())
        cached.with_suffix(".sha256").write_bytes(_checksum(built))
    except OSError:
        return built  # With a read-only home, each process compiles for itself.
    return cached


def _compiler(kernel: CudaKernel) -> list[str]:
    if sys.platform == "win32":
        raise NotImplementedError(
            f"CUDA C kernel `{kernel.name}` cannot run on the CPU on Windows. Use WSL or a GPU, "
            "or write the kernel with Numba."
        )
    chosen = shlex.split(os.environ.get("CXX", ""))
    candidates = [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]
    for command in candidates:
        if shutil.which(command[0]):
            return command
    raise RuntimeError(
        f"Running CUDA C kernel `{kernel.name}` on the CPU needs a C++17 compiler, and "
        f"{' / '.join(command[0] for command in candidates)} was not found. Install g++ or "
        "clang++, or set CXX to one."
    )


@functools.cache
def _platform_flags(*compiler: str) -> list[str]:
    flags = []
    if platform.machine() == "x86_64":
        flags.append("-march=native")
        # Otherwise reading a float4 from an address that is not aligned would end the process.
        lenient = "-Wa,-muse-unaligned-vector-move"
        trial = [*compiler, lenient, "-c", "-xc++", os.devnull, "-o", os.devnull]
        flags += [lenient] if subprocess.run(trial, capture_output=True).returncode == 0 else []
    if sys.platform == "darwin":
        flags += ["-D_XOPEN_SOURCE=700", "-D_DARWIN_C_SOURCE"]  # for <ucontext.h>
    return flags


def _run(kernel: CudaKernel, command: list[str], folder: pathlib.Path) -> bytes:
    result = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    if result.returncode == 0:
        return result.stdout

    log = result.stderr.decode(errors="replace")
    complaints = "\n".join(line.partition("error")[2] for line in log.splitlines())
    missing = sorted(set(_GPU_ONLY.findall(complaints)))
    if re.search(r"\b(this_grid|grid_group)\b", complaints):
        missing.append("a cooperative grid")
    if re.search(r"\basm\s*(volatile\s*)?\(", kernel.code):
        missing.append("inline PTX")
    if missing:
        raise NotImplementedError(
            f"Kernel `{kernel.name}` uses {', '.join(missing)}, which the CPU runner does not "
            f"support. Put that part under `#ifdef __CUDA_ARCH__`, or run on a GPU.\n{log}"
        )
    raise TypeError(f"Kernel `{kernel.name}` does not compile for the CPU.\n{log}")


class _Report(ctypes.Structure):
    _fields_ = (
        ("failed_condition", ctypes.c_char_p),
        ("thread", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
    )


class Program:
    def __init__(self, kernel: CudaKernel) -> None:
        library = load(kernel)
        library.kgs_parameters.restype = ctypes.POINTER(ctypes.c_uint)
        codes = itertools.takewhile(bool, library.kgs_parameters())
        self.parameters = [parameters.Parameter.decode(code) for code in codes]
        self._name = kernel.name
        self.function = library.kgs_run
        self.function.argtypes = [ctypes.c_void_p] * 3
        self.function.restype = ctypes.c_int64
        self.is_cooperative = is_cooperative(kernel)
        self._scheduler = workers.Scheduler(whole_blocks=self.is_cooperative)

    def launch(self, args: tuple[Any, ...], shape: LaunchShape) -> None:
        values = parameters.convert(self._name, self.parameters, parameters.host_buffers(args))
        cells = [ctypes.create_string_buffer(value.tobytes()) for value in values]
        self._scheduler.run(functools.partial(self._work, cells, args), shape)

    def _work(self, cells: list[Any], args: tuple[Any, ...], plan: np.ndarray) -> int:
        # `args` is here to keep the arrays alive, should Ctrl-C take the caller away.
        addresses = (ctypes.c_void_p * len(cells))(*map(ctypes.addressof, cells))
        report = _Report()
        done = self.function(plan.ctypes.data, addresses, ctypes.byref(report))
        if report.failed_condition:
            raise AssertionError(
                f"Kernel `{self._name}`, thread {tuple(report.thread)} of block "
                f"{tuple(report.block)}: assert({report.failed_condition.decode()}) failed."
            )
        return done


program = functools.cache(Program)
