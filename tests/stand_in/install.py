"""Puts the stand-in under the real frameworks, CuPy and numba-cuda. It cannot be undone."""

import ctypes
import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path

from tests.stand_in import build, driver

_XLA_FLAGS = (
    "--xla_gpu_autotune_level=0",  # there is no clock to tune by
    "--xla_gpu_enable_libnvjitlink=false",  # so that XLA calls assembler.sh
    "--xla_gpu_enable_triton_gemm=false",  # nor are there tensor cores
)


def install(backend):
    users = ("cupy", "numba.cuda", "cuda.core", "tensorflow", "jax", "torch")
    early = [name for name in users if sys.modules.get(name)]
    assert not early, f"{early} were imported before the stand-in driver"
    toolkit = build.toolkit()
    xla_flags = [f"--xla_gpu_cuda_data_dir={toolkit}", *_XLA_FLAGS, os.environ.get("XLA_FLAGS", "")]
    os.environ.update(
        # PTX in place of cubins, and reductions with no CUB, which has CUDA's runtime linked in.
        CUPY_COMPILE_WITH_PTX="1",
        CUPY_ACCELERATORS="",
        CUPY_CACHE_DIR=str(toolkit / "cupy"),
        XLA_FLAGS=" ".join(xla_flags),
        CUDA_ROOT=str(toolkit),  # JAX overrides the data folder with this
        JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1",
        PATH=f"{toolkit / 'bin'}:{os.environ['PATH']}",
        STAND_IN_REAL_PTXAS=str(build.nvidia_folder("cuda_nvcc") / "bin/ptxas"),
    )
    # Whoever asks for one of these names now gets ours, even where a real driver is installed.
    for name in build.LIBRARIES:
        driver.library = ctypes.CDLL(str(toolkit / name))
    _point_cuda_bindings_here()
    # Only once they are imported: the product has to cope with numba-cuda's import by itself.
    _after_import("numba.cuda.codegen", _pass_on_numbas_ptx)
    if backend == "jax":
        _after_import("jax._src.hardware_utils", _show_jax_a_card)
    if backend == "torch":
        _load_torch(toolkit)


def _point_cuda_bindings_here():
    """`cuda.bindings` has NVIDIA's runtime linked in, but CuPy calls it through capsules."""
    from cuda.bindings import cyruntime

    prototype = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
    set_pointer = prototype(("PyCapsule_SetPointer", ctypes.pythonapi))
    for name, capsule in cyruntime.__pyx_capi__.items():
        ours = getattr(driver.library, f"{name}_v2", None) or getattr(driver.library, name, None)
        if ours and name.startswith("cuda"):
            set_pointer(capsule, ctypes.cast(ours, ctypes.c_void_p))


def _pass_on_numbas_ptx(codegen):
    """Numba loads cubins, which the stand-in cannot run."""
    link = codegen.CUDACodeLibrary.get_cubin

    def get_cubin(code, *args, **kwargs):
        driver.library.standInGivePtx(code._entry_name.encode(), code.get_asm_str().encode())
        return link(code, *args, **kwargs)

    codegen.CUDACodeLibrary.get_cubin = get_cubin


def _show_jax_a_card(hardware_utils):
    """JAX looks for /dev/nvidia0, and takes the CPU with no word if it is not there."""
    hardware_utils.has_visible_nvidia_gpu = lambda: True


def _load_torch(toolkit):
    """Its wheel is for CUDA 13 and has no PTX, so its own kernels are logged and not run."""
    from cuda.bindings import nvrtc

    driver.library.standInSetVersion(13000)
    driver.library.standInSkipCubins()
    nvrtc.nvrtcVersion()  # loads the real NVRTC, before CuPy can take the other name for it
    for name in build.TORCH_LIBRARIES:
        ctypes.CDLL(str(toolkit / name))
    # Bound lazily, which ctypes cannot do, torch needs only the functions that it calls.
    folder = Path(importlib.util.find_spec("torch").origin).parent / "lib"
    loader = ctypes.CDLL(None)
    open_library, last_error = loader.dlopen, loader.dlerror
    open_library.restype, last_error.restype = ctypes.c_void_p, ctypes.c_char_p
    for name in ("libtorch_global_deps.so", "libtorch_python.so"):
        if not open_library(bytes(folder / name), os.RTLD_LAZY):
            raise OSError(last_error().decode())
    import torch

    torch.backends.cudnn.enabled = False


def _after_import(name, patch):
    """Calls `patch(module)` as soon as the module of that name has been imported."""

    class Finder(importlib.abc.MetaPathFinder):
        def find_spec(self, wanted, path, target=None):
            if wanted != name:
                return None
            spec = importlib.machinery.PathFinder.find_spec(name, path)
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), patch(module))
            return spec

    sys.meta_path.insert(0, Finder())
