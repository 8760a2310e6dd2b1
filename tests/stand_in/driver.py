"""A CUDA driver and runtime with two devices, written in Python. Device memory is host memory.

Each public method of `Driver` whose name starts with `cu` answers the C function of that name.
It gets the arguments as integers, and returns None or an error code.
"""

import ctypes
import functools
import itertools
import threading
from typing import NamedTuple

import numpy as np

from tests.stand_in.ptx import Kernel
from tests.stand_in.streams import Scheduler, Stream

DEVICES = 2
CAPACITY = 1 << 30
POISON = 0xFF  # NaN, or -1

INVALID_VALUE, OUT_OF_MEMORY, INVALID_DEVICE, INVALID_CONTEXT = 1, 2, 101, 201
INVALID_HANDLE, NOT_READY = 400, 600
_FIRST_CONTEXT = 0x100
# The attributes that the libraries ask for, by their number in cuda.h, for a card of sm_80.
_ATTRIBUTES = {1: 1024, 8: 49152, 10: 32, 16: 4, 41: 1, 75: 8, 76: 0, 83: 0, 88: 0, 115: 0}


class Fault(Exception):
    """The caller broke a rule of CUDA, in a way that a real driver might not report."""


class Allocation(NamedTuple):
    start: int
    cells: np.ndarray
    device: int | None  # None for pinned host memory


def _put(kind, address, value):
    kind.from_address(address).value = value


put32, put64 = functools.partial(_put, ctypes.c_int32), functools.partial(_put, ctypes.c_uint64)


def get64(address):
    return ctypes.c_uint64.from_address(address).value


class _Contexts(threading.local):
    def __init__(self):
        self.stack = []


class Driver:
    def __init__(self):
        self.scheduler = Scheduler(DEVICES)
        self.lock = threading.RLock()
        self.log = []  # the name of each call, and of each kind of copy
        self.faults = []
        self.numba_ptx = {}  # by entry name, since Numba loads a cubin
        self._contexts = _Contexts()
        self._handles = itertools.count(0x1000, 0x10)
        self._objects = {}
        self._events = {}  # handle: [device, the operation that last recorded it]
        self._allocations = {}
        self._freed = []

    def register(self, value):
        handle = next(self._handles)
        self._objects[handle] = value
        return handle

    # Devices and contexts.

    @property
    def device(self):
        stack = self._contexts.stack
        return stack[-1] - _FIRST_CONTEXT if stack else 0

    def cuInit(self, flags):
        pass

    def cuDriverGetVersion(self, out):
        put32(out, 12090)

    def cuDeviceGetCount(self, out):
        put32(out, DEVICES)

    def cuDeviceGet(self, out, number):
        return put32(out, number) if number < DEVICES else INVALID_DEVICE

    def cuDeviceGetAttribute(self, out, attribute, device):
        put32(out, _ATTRIBUTES[attribute])

    def cuDeviceGetName(self, out, length, device):
        ctypes.memmove(out, b"stand-in\0", 9)

    def cuDeviceGetUuid_v2(self, out, device):
        ctypes.memset(out, device + 1, 16)

    def cuDevicePrimaryCtxRetain(self, out, device):
        put64(out, _FIRST_CONTEXT + device)

    def cuDevicePrimaryCtxRelease(self, device):
        pass

    def cuCtxGetCurrent(self, out):
        put64(out, self._contexts.stack[-1] if self._contexts.stack else 0)

    def cuCtxSetCurrent(self, context):
        self._contexts.stack[-1:] = [context] if context else []

    def cuCtxPushCurrent(self, context):
        self._contexts.stack.append(context)

    def cuCtxPopCurrent(self, out):
        context = self._contexts.stack.pop()
        if out:
            put64(out, context)

    def cuCtxGetDevice(self, out):
        return put32(out, self.device) if self._contexts.stack else INVALID_CONTEXT

    def cudaGetDevice(self, out):
        put32(out, self.device)

    def cudaSetDevice(self, device):
        return self.cuCtxSetCurrent(_FIRST_CONTEXT + device) if device < DEVICES else INVALID_DEVICE

    def cudaGetLastError(self):
        pass

    def cudaDeviceSynchronize(self):
        self.log.append("device-wide sync")
        self.scheduler.complete_device(self.device)

    cudaDriverGetVersion = cudaRuntimeGetVersion = cuDriverGetVersion
    cudaGetDeviceCount, cudaDeviceGetAttribute = cuDeviceGetCount, cuDeviceGetAttribute
    cuDeviceGetUuid, cuCtxSynchronize = cuDeviceGetUuid_v2, cudaDeviceSynchronize

    # Streams and events.

    def stream(self, handle):
        return self.scheduler.legacy[self.device] if handle in (0, 1) else self._objects[handle]

    def cuStreamCreate(self, out, flags):
        put64(out, self.register(Stream(self.device, blocking=not flags & 1)))

    def cudaStreamCreateWithPriority(self, out, flags, priority):
        self.cuStreamCreate(out, flags)

    def cuStreamDestroy(self, stream):
        del self._objects[stream]

    def cuStreamGetCtx(self, stream, out):
        put64(out, _FIRST_CONTEXT + self.stream(stream).device)

    def cudaStreamIsCapturing(self, stream, out):
        put32(out, 0)

    def cuStreamSynchronize(self, stream):
        self.log.append("stream sync")
        self.scheduler.complete(self.scheduler.submit(self.stream(stream)))

    def cuStreamWaitEvent(self, stream, event, flags):
        self.scheduler.submit(self.stream(stream), after=self._events[event][1])

    def cuEventCreate(self, out, flags):
        handle = next(self._handles)
        self._events[handle] = [self.device, None]
        put64(out, handle)

    def cuEventDestroy(self, event):
        del self._events[event]

    def cuEventRecord(self, event, stream):
        if self._events[event][0] != self.stream(stream).device:
            return INVALID_HANDLE
        self._events[event][1] = self.scheduler.submit(self.stream(stream))

    def cuEventQuery(self, event):
        operation = self._events[event][1]
        return NOT_READY if operation and not operation.done else None

    def cuEventSynchronize(self, event):
        self.log.append("event sync")
        self.scheduler.complete(self._events[event][1])

    cudaStreamCreateWithFlags, cudaStreamDestroy = cuStreamCreate, cuStreamDestroy
    cudaStreamSynchronize, cudaStreamWaitEvent = cuStreamSynchronize, cuStreamWaitEvent
    cudaEventCreateWithFlags, cudaEventDestroy = cuEventCreate, cuEventDestroy
    cudaEventRecord, cudaEventQuery = cuEventRecord, cuEventQuery
    cudaEventSynchronize = cuEventSynchronize

    # Memory.

    def find(self, address):
        """The allocation that holds `address`, or None for pageable host memory."""
        for allocation in self._allocations.values():
            if 0 <= address - allocation.start < len(allocation.cells):
                return allocation
        return None

    def _used(self):
        return sum(len(a.cells) for a in self._allocations.values() if a.device == self.device)

    def _allocate(self, out, size, device):
        self.log.append("allocation")
        cells = np.full(size + 512, POISON, np.uint8)
        start = -cells.ctypes.data % 512
        address = cells.ctypes.data + start
        self._allocations[address] = Allocation(address, cells[start : start + size], device)
        put64(out, address)

    def cuMemAlloc(self, out, size):
        if self._used() + size > CAPACITY:
            return OUT_OF_MEMORY
        return self._allocate(out, size, self.device)

    def cudaHostAlloc(self, out, size, flags):
        self._allocate(out, size, None)

    def cuMemFree(self, address):
        if address:
            self.log.append("device-wide sync")
            allocation = self._allocations[address]
            for device in range(DEVICES) if allocation.device is None else [allocation.device]:
                self.scheduler.complete_device(device)
            del self._allocations[address]
            # Kept for a while, so that a use after the free gives wrong data and not a crash.
            allocation.cells[:] = POISON
            self._freed = [*self._freed[-63:], allocation]

    def cuMemGetInfo(self, free, total):
        put64(free, CAPACITY - self._used())
        put64(total, CAPACITY)

    def cudaPointerGetAttributes(self, out, address):
        allocation = self.find(address)
        kind = 0 if allocation is None else 1 if allocation.device is None else 2
        put32(out, kind)
        put32(out + 4, allocation.device if kind == 2 else 0)
        put64(out + 8, address if kind else 0)
        put64(out + 16, 0 if kind == 2 else address)

    def _device_of(self, address, size):
        allocation = self.find(address)
        if allocation and address + size > allocation.start + len(allocation.cells):
            raise Fault(f"{size} bytes run past the end of an allocation")
        return allocation and allocation.device

    def cuMemcpyAsync(self, target, source, size, stream):
        if not size:
            return
        to_host = self._device_of(target, size) is None
        from_host = self._device_of(source, size) is None
        if from_host and self.find(source) is None:
            # The driver stages pageable memory before it returns, and may send it much later.
            source = ctypes.string_at(source, size)
            self.log.append("pageable upload")
        else:
            self.log.append("copy to host" if to_host else "upload" if from_host else "copy")
        copy = functools.partial(ctypes.memmove, target, source, size)
        operation = self.scheduler.submit(self.stream(stream), copy)
        if to_host and self.find(target) is None:
            self.scheduler.complete(operation)

    def cuMemcpy(self, target, source, size):
        self.cuMemcpyAsync(target, source, size, 0)
        ends = self.find(target), self.find(source)
        if any(end and end.device is None for end in ends):
            self.scheduler.complete(self.stream(0).last)

    def cudaMemcpyAsync(self, target, source, size, kind, stream):
        self.cuMemcpyAsync(target, source, size, stream)

    def cudaMemcpy(self, target, source, size, kind):
        self.cuMemcpy(target, source, size)

    def cudaMemsetAsync(self, target, byte, size, stream):
        if size and self._device_of(target, size) is None:
            raise Fault("a memset of host memory")
        self.scheduler.submit(self.stream(stream), lambda: ctypes.memset(target, byte, size))

    cudaMalloc, cudaMemGetInfo = cuMemAlloc, cuMemGetInfo
    cudaFree = cudaFreeHost = cuMemFree
    cuMemcpyHtoD = cuMemcpyDtoH = cuMemcpy
    cuMemcpyHtoDAsync = cuMemcpyDtoHAsync = cuMemcpyAsync

    # Kernels.

    def cuModuleLoadData(self, out, image):
        # A module belongs to one context. A library serves them all.
        put64(out, self.register((ctypes.string_at(image).decode(), self.device)))

    def cuLibraryLoadData(self, out, image, *options):
        put64(out, self.register((None, None)))

    def cuModuleLoadDataEx(self, out, image, *options):
        put64(out, self.register((None, self.device)))

    def cuModuleGetFunction(self, out, module, name):
        ptx, device = self._objects[module]
        name = ctypes.string_at(name).decode()
        put64(out, self.register((_kernel(ptx or self.numba_ptx[name], name), device)))

    def cuKernelGetFunction(self, out, kernel):
        put64(out, self.register((self._objects[kernel][0], self.device)))

    def cuKernelGetAttribute(self, out, attribute, kernel, device=None):
        put32(out, 1024 if attribute == 0 else 0)  # the most threads in a block; sizes

    def cuModuleUnload(self, module):
        pass

    def cuLaunchKernel(self, function, *launch):
        *sizes, shared_bytes, handle, values, extra = launch
        (kernel, device), stream = self._objects[function], self.stream(handle)
        if stream.device != self.device or device not in (None, self.device):
            return INVALID_HANDLE
        if extra or min(sizes) < 1 or np.prod(sizes[3:]) > 1024:
            return INVALID_VALUE
        parameters = bytearray()
        for index, (offset, size) in enumerate(kernel.parameters):
            value = ctypes.string_at(get64(values + 8 * index), size)
            parameters += bytes(offset - len(parameters)) + value

        def run():
            allocations = (a for a in self._allocations.values() if a.device == stream.device)
            memory = [(a.start, len(a.cells)) for a in allocations]
            kernel.run(sizes[:3], sizes[3:], shared_bytes, bytes(parameters), memory)

        self.scheduler.submit(stream, run)

    def cuLaunchKernelEx(self, config, function, values, extra):
        sizes = (ctypes.c_uint32 * 7).from_address(config)
        return self.cuLaunchKernel(function, *sizes, get64(config + 32), values, extra)

    cuFuncGetAttribute = cuKernelGetAttribute
    cuLibraryGetKernel, cuLibraryUnload = cuModuleGetFunction, cuModuleUnload


_kernel = functools.cache(Kernel)
