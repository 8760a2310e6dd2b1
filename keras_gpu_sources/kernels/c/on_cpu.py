"""Launches a CUDA C kernel on the CPU."""

import ctypes
import functools
import itertools
from typing import Any

import numpy as np

from keras_gpu_sources.kernels.c import host_compiler, parameters
from keras_gpu_sources.kernels.c.cuda_c import CudaKernel
from keras_gpu_sources.kernels.cpu import workers
from keras_gpu_sources.kernels.shapes import LaunchShape


class _Report(ctypes.Structure):
    _fields_ = (
        ("failed_condition", ctypes.c_char_p),
        ("thread", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
    )


class Program:
    def __init__(self, kernel: CudaKernel) -> None:
        library = host_compiler.load(kernel)
        library.kgs_parameters.restype = ctypes.POINTER(ctypes.c_uint)
        codes = itertools.takewhile(bool, library.kgs_parameters())
        self.parameters = [parameters.Parameter.decode(code) for code in codes]
        self._name = kernel.name
        self.function = library.kgs_run
        self.function.argtypes = [ctypes.c_void_p] * 3
        self.function.restype = ctypes.c_int64
        self.is_cooperative = host_compiler.is_cooperative(kernel)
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
