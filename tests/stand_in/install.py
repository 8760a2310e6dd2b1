"""Puts the stand-in behind the real CuPy and numba-cuda. It cannot be undone within a process.

Both reach CUDA through `cuda.bindings`. That looks the driver's functions up in libcuda.so.1, and
exports the runtime's as Cython capsules, which CuPy reads once, when it is imported.
"""

import ctypes
import gc
import os
import re
import subprocess
import sys
import traceback
from pathlib import Path

from tests.stand_in.driver import Driver, put64

NOT_SUPPORTED, UNKNOWN = 801, 999

driver = Driver()
is_installed = False
_callbacks = []
_ERROR_TEXT = ctypes.create_string_buffer(b"error from the stand-in driver")

_signature_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_set_pointer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
    ("PyCapsule_SetPointer", ctypes.pythonapi)
)


def install(folder):
    global is_installed
    assert not {"cupy", "numba.cuda", "cuda.core"} & set(sys.modules), "imported too early"
    # PTX in place of cubins, and reductions with no CUB, which links CUDA's runtime statically.
    os.environ.update(CUPY_COMPILE_WITH_PTX="1", CUPY_ACCELERATORS="", CUPY_CACHE_DIR=folder)

    library = Path(folder, "libcuda.so.1")
    source = Path(__file__).with_name("libcuda.c")
    flags = ["-shared", "-fPIC", f"-Wl,-soname,{library.name}"]
    subprocess.run(["cc", *flags, source, "-o", library], check=True)
    # Whoever asks for that name now gets this library, even where a real driver is installed.
    look_up = ctypes.c_void_p.in_dll(ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL), "look_up")

    from cuda.bindings import cydriver, cyruntime

    def driver_function(name):
        capsules, name = cydriver.__pyx_capi__, name.decode()
        return _export(name, capsules[name]) if name in capsules else None

    look_up.value = _address(ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(driver_function))
    for name, capsule in cyruntime.__pyx_capi__.items():
        if name.startswith("cuda"):
            _set_pointer(capsule, _export(name, capsule))
    _keep_numbas_ptx()
    is_installed = True


def _address(callback):
    _callbacks.append(callback)
    return ctypes.cast(callback, ctypes.c_void_p).value


def _export(name, capsule):
    text = ctypes.addressof(_ERROR_TEXT)
    if name in ("cudaGetErrorName", "cudaGetErrorString"):
        return _address(ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(lambda code: text))
    if name in ("cuGetErrorName", "cuGetErrorString"):
        return _address(_prototype(capsule)(lambda code, out: put64(out, text) or 0))
    return _address(_prototype(capsule)(_entry_point(name)))


def _prototype(capsule):
    parameters = _signature_of(capsule).decode().partition("(")[2][:-1]
    narrow = r"(unsigned )?(int|char|short)|CUdevice(_attribute)?|CUresult|enum \w+"
    kinds = [
        ctypes.c_uint32 if re.fullmatch(narrow, parameter) else ctypes.c_uint64
        for parameter in parameters.split(", ")
        if parameter != "void"
    ]
    return ctypes.CFUNCTYPE(ctypes.c_int, *kinds)


def _entry_point(name):
    def call(*args):
        if not hasattr(driver, name):
            driver.faults.append(f"{name} is not implemented")
            return NOT_SUPPORTED
        try:
            with exclusive():
                driver.log.append(name)
                return getattr(driver, name)(*args) or 0
        except Exception:
            driver.faults.append(f"{name}: {traceback.format_exc()}")
            return UNKNOWN

    return call


class exclusive:
    """The context of each call into the driver. Queued work may run as it begins."""

    def __enter__(self):
        driver.lock.acquire()
        # A finaliser that called CUDA would find the scheduler in the middle of a step.
        self._collecting = gc.isenabled()
        gc.disable()
        try:
            driver.scheduler.let_time_pass()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *error):
        if self._collecting:
            gc.enable()
        driver.lock.release()


def _keep_numbas_ptx():
    from numba.cuda import codegen

    link = codegen.CUDACodeLibrary.get_cubin

    def link_and_keep_ptx(library, *args, **kwargs):
        driver.numba_ptx[library._entry_name] = library.get_asm_str()
        return link(library, *args, **kwargs)

    codegen.CUDACodeLibrary.get_cubin = link_and_keep_ptx
