"""A GPU as a device. CuPy owns the memory, the side stream and the events."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from keras_gpu_sources import current_gpu
from keras_gpu_sources.devices.base import (
    Array,
    Device,
    DeviceName,
    Ready,
    Shape,
    as_host_array,
    exportable,
    format_bytes,
    is_on_gpu,
)
from keras_gpu_sources.devices.memory_growth import ADVICE

_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation


# What queued copies read, each with the event after which its owner may have it back. This is not
# kept by the device, because a batch can outlive its source while its upload is still queued.
_in_flight: list[tuple[Any, list[object]]] = []
_in_flight_lock = threading.Lock()


def _import_cupy(name: DeviceName) -> Any:
    try:
        import cupy
    except ImportError as error:
        raise RuntimeError(
            f"Making batches on {name} needs CuPy, which could not be imported. Install this "
            "package with the extra for your driver's CUDA version, `[cu12]` or `[cu13]`. To make "
            'batches on the host instead, pass device="cpu".'
        ) from error
    return cupy


class _EventReady(Ready):
    def __init__(self, device: "CudaDevice", event: Any) -> None:
        self._device = device
        self.event = event

    def wait(self) -> None:
        self.event.synchronize()

    def has_passed(self) -> bool:
        return self.event.done

    @contextlib.contextmanager
    def ordered(self) -> Iterator[None]:
        # An importer waits for CuPy's current stream. The routine's stream will not do, since it
        # already holds the next batches, so a second stream stands for this batch alone.
        with self._device.gpu, self._device.handover_stream as stream:
            stream.wait_event(self.event)  # or the model would read a half-written batch
            yield


class CudaDevice(Device):
    def __init__(self, name: DeviceName, *, isolated_stream: bool = False) -> None:
        super().__init__(name)
        cupy = self.xp = _import_cupy(name)
        try:
            count = cupy.cuda.runtime.getDeviceCount()
            if name.number >= count:
                raise ValueError(
                    f"There is no {name}: CUDA sees {count} GPU(s). Choose a lower number, or "
                    "check CUDA_VISIBLE_DEVICES."
                )
            with self.gpu:
                # A blocking stream takes turns with the legacy default stream. That keeps a
                # routine right when it mixes `kernel[grid, block](x)` with array operations.
                self.stream = cupy.cuda.Stream(non_blocking=isolated_stream)
                self.handover_stream = cupy.cuda.Stream(non_blocking=True)
        except cupy.cuda.runtime.CUDARuntimeError as error:
            remedy = (
                ADVICE
                if error.status == _OUT_OF_MEMORY
                else "Check that `nvidia-smi` works, and that the CUDA version which it shows is "
                'at least that of the installed extra, `[cu12]` or `[cu13]`; or pass device="cpu".'
            )
            raise RuntimeError(f"CuPy cannot use {name}: {error}. {remedy}") from error
        # What queued copies read, kept until they have run: otherwise its owner could reuse it.
        self._being_read: list[object] = []
        # Other streams that wrote this batch's inputs, each with an array that keeps it alive.
        self._writers: list[tuple[int, object]] = []
        # Marks the memory that only this device's stream can be given next.
        self._own_memory = type("OwnMemory", (cupy.cuda.UnownedMemory,), {"__slots__": ()})

    @property
    def gpu(self) -> contextlib.AbstractContextManager[None]:
        return current_gpu.using(self.name.number)

    @contextlib.contextmanager
    def activate(self) -> Iterator[None]:
        with self.gpu, self.stream:
            yield

    def finish(self) -> Ready:
        event = self.xp.cuda.Event(block=True, disable_timing=True)
        event.record(self.stream)
        while self._writers:
            # Without this wait that stream could refill its array before the copy has read it.
            self.xp.cuda.runtime.streamWaitEvent(self._writers.pop()[0], event.ptr)
        with _in_flight_lock:
            _in_flight[:] = [entry for entry in _in_flight if not entry[0].done]
            if self._being_read:
                _in_flight.append((event, self._being_read))
                self._being_read = []
        return _EventReady(self, event)

    def continue_after(self, ready: Ready) -> None:
        if isinstance(ready, _EventReady):
            with self.gpu:
                self.stream.wait_event(ready.event)

    def receive(self, target: Array, source: Array) -> None:
        if isinstance(source, np.ndarray):
            self.copy(target, source)
        elif source.device.id == self.name.number:
            target.data.copy_from_device_async(source.data, source.nbytes, self.stream)
        else:  # CuPy's own copies need peer access, which not every pair of cards has
            ends = target.data.ptr, self.name.number, source.data.ptr, source.device.id
            self.xp.cuda.runtime.memcpyPeerAsync(*ends, source.nbytes, self.stream.ptr)

    def download(self, array: Array) -> np.ndarray:
        pinned = self.xp.cuda.alloc_pinned_memory(array.nbytes)
        array.data.copy_to_host_async(pinned.ptr, array.nbytes, self.stream)
        self._being_read.append(pinned)  # or its pool could give it out before the copy has run
        return np.frombuffer(pinned, array.dtype, array.size).reshape(array.shape)

    def allocate(self, nbytes: int) -> tuple[object, int]:
        # Not from CuPy's pool: that would hand a freed block out again with no regard for the
        # framework's stream.
        runtime = self.xp.cuda.runtime
        free, total = runtime.memGetInfo()
        if nbytes > free:
            self.xp.get_default_memory_pool().free_all_blocks()
        try:
            if nbytes <= total:
                memory = self.xp.cuda.Memory(nbytes)
                return memory, memory.ptr
        except runtime.CUDARuntimeError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
        raise MemoryError(
            f"An array of {format_bytes(nbytes)} does not fit on {self.name}, which has "
            f"{format_bytes(free)} free of {format_bytes(total)}. Lower `batch_size` or "
            f"`prefetch`, or use a smaller dtype. {ADVICE}"
        )

    def view(self, owner: object, address: int, shape: Shape, dtype: np.dtype) -> Array:
        nbytes = math.prod(shape) * dtype.itemsize
        memory = self._own_memory(address, nbytes, owner, self.name.number)
        return self.xp.ndarray(shape, dtype, self.xp.cuda.MemoryPointer(memory, 0))

    def address_of(self, array: Array) -> int | None:
        if isinstance(array, self.xp.ndarray) and array.flags.c_contiguous:
            return array.data.ptr
        return None

    def adopt(self, value: Any) -> Array:
        if isinstance(value, self.xp.ndarray):
            array = value
        elif not is_on_gpu(value):
            return as_host_array(value)
        elif hasattr(value, "__dlpack__"):
            array = self._from_dlpack(exportable(value))
        else:
            array = self._from_interface(value)
        if array.device.id != self.name.number:
            raise ValueError(
                f"This part of the batch is made on {self.name}, but the routine gave an array on "
                f"cuda:{array.device.id}. Make arrays inside the routine, and get constants with "
                "`batch.resident`."
            )
        return array

    def _from_dlpack(self, value: Any) -> Array:
        if type(value).__module__.startswith("tensorflow."):
            # TensorFlow takes no stream to wait on. It finishes its work before it exports.
            value = value.__dlpack__()
        return self.xp.from_dlpack(value)

    def _from_interface(self, value: Any) -> Array:
        """Like `cupy.asarray`, which would block the host until the array's stream is idle."""
        cuda, interface = self.xp.cuda, value.__cuda_array_interface__
        shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
        address = interface["data"][0]
        if not address:
            return np.empty(shape, dtype)
        if interface.get("stream") not in (None, self.stream.ptr):
            # The array names the stream that is writing it. Without this wait the copy runs first.
            written = cuda.Event(disable_timing=True)
            cuda.runtime.eventRecord(written.ptr, interface["stream"])
            self.stream.wait_event(written)
            self._writers.append((interface["stream"], value))
        memory = cuda.UnownedMemory(address, 0, value)  # CuPy finds out which GPU it is on
        return self.xp.ndarray(
            shape, dtype, cuda.MemoryPointer(memory, 0), strides=interface.get("strides")
        )

    def copy(self, target: Array, source: Array) -> None:
        if isinstance(source, np.ndarray):
            self.write(target, lambda host: np.copyto(host, source, casting="unsafe"))
        else:
            self.xp.copyto(target, source, casting="unsafe")
            # Holding a pooled array would look as if the routine had kept it, and cost a copy.
            if not isinstance(source.data.mem, self._own_memory):
                self._being_read.append(source)

    def write(self, target: Array, fill: Callable[[np.ndarray], object]) -> None:
        if target.size == 0:
            return
        # From pageable memory the upload would block this thread, and could not overlap a step.
        pinned = self.xp.cuda.alloc_pinned_memory(target.nbytes)
        fill(np.frombuffer(pinned, target.dtype, target.size).reshape(target.shape))
        target.data.copy_from_host_async(pinned.ptr, target.nbytes, self.stream)
        self._being_read.append(pinned)

    def fill_bytes(self, target: Array, byte: int) -> None:
        target.data.memset_async(byte, target.nbytes, self.stream)

    def gather(self, target: Array, source: Array, rows: Array) -> None:
        source.take(rows, axis=0, out=target)

    def keep(self, value: Any) -> Array:
        source = self.adopt(value)
        if not isinstance(source, np.ndarray):
            # The kernel that makes the array may still be queued on the default stream, with
            # which an isolated stream does not take turns.
            self.stream.wait_event(self.xp.cuda.Stream.null.record())
        if self.address_of(source) is not None:
            return source
        memory, address = self.allocate(max(source.nbytes, 1))
        kept = self.view(memory, address, source.shape, source.dtype.newbyteorder("="))
        if isinstance(source, np.ndarray):
            # Not through pinned memory, of which a whole data set would take too much.
            host = np.asarray(source, kept.dtype, order="C")
            kept.set(host, stream=self.stream)
            self._being_read.append(host)
        else:
            self.copy(kept, source)
        return kept

    def keep_rows(self, value: Any) -> Array:
        if self.address_of(value) is None or value.device.id == self.name.number:
            return self.keep(value)
        with value.device:  # whose default stream may not have made the array yet
            self.continue_after(_EventReady(self, self.xp.cuda.Stream.null.record()))
        kept = self.view(*self.allocate(max(value.nbytes, 1)), value.shape, value.dtype)
        self.receive(kept, value)
        self._being_read.append(value)
        return kept

    def to_host(self, array: Array) -> np.ndarray:
        array = self.adopt(array)
        return np.array(array) if isinstance(array, np.ndarray) else array.get(stream=self.stream)
