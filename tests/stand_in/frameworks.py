"""TensorFlow, JAX and torch on a GPU, as far as a hand-over can tell them apart.

Each class plays the calls that the product's real hand-over module makes. What it does follows
the frameworks' source, as docs/verification.md sets out.
"""

import contextlib
import ctypes
import importlib.util
import itertools
import sys
from types import SimpleNamespace as Namespace
from unittest import mock

import numpy as np

from keras_gpu_sources.handover.base import Handover
from tests.stand_in.driver import DEVICES
from tests.stand_in.install import driver, exclusive
from tests.stand_in.streams import Stream

_CUDA = 2  # kDLCUDA
_open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class Tensor:
    """Holds a buffer until its last reference goes, though work that reads it may be queued."""

    def __init__(self, capsule):
        self._capsule = capsule
        tensor = _DLTensor.from_address(_open_capsule(capsule, b"dltensor"))
        kind, self.number = tensor.device
        self.address = tensor.data + tensor.byte_offset
        self.shape = tuple(tensor.shape[: tensor.ndim])
        self.dtype = np.dtype(f"{'iuf?ucb'[tensor.code]}{tensor.bits // 8}")
        assert kind == _CUDA
        assert self.address % 64 == 0, "TensorFlow would abort, and JAX would copy"
        assert 0 in self.shape or driver.find(self.address).device == self.number


class Framework:
    """One compute stream on each device, and a model that only reads its input."""

    kernel_rounds = 1  # Here a kernel is slow by being run late.

    def __init__(self):
        self._streams = [self._make_stream(number) for number in range(DEVICES)]
        name = f"keras_gpu_sources.handover.{self.name}"
        spec = importlib.util.find_spec(name)
        self.module = importlib.util.module_from_spec(spec)
        with mock.patch.dict(sys.modules, {self.name: self._api()}):
            spec.loader.exec_module(self.module)
        (handover,) = (
            value
            for value in vars(self.module).values()
            if isinstance(value, type) and Handover in value.__bases__
        )
        self.handover = handover()
        self.handover.distribution = lambda model, device: self.placement
        self.placement = None

    def _make_stream(self, number):
        return Stream(number, blocking=False)

    def _mark(self, number):
        """Returns a call that blocks until what is now on the compute stream has run."""
        with exclusive():
            operation = driver.scheduler.submit(self._streams[number])

        def wait():
            with exclusive():
                driver.scheduler.complete(operation)

        return wait

    def queue_read(self, tensor):
        """Returns an array that is filled when the compute stream gets that far."""
        result, address = np.empty(tensor.shape, tensor.dtype), tensor.address
        with exclusive():
            driver.scheduler.submit(
                self._streams[tensor.number],
                lambda: ctypes.memmove(result.ctypes.data, address, result.nbytes),
            )
        return result

    def synchronize(self):
        for number in range(DEVICES):
            self._mark(number)()

    # What the cases in tests/gpu ask of a model.

    def to_numpy(self, tensor):
        result = self.queue_read(tensor)
        self._mark(tensor.number)()
        return result

    def read_twice(self, source, slow=False, steps_per_execution=1):
        batches, reads = iter(source), []
        while group := list(itertools.islice(batches, steps_per_execution)):
            reads += [(self.queue_read(x), self.queue_read(x)) for x in group]
            group.clear()
        self.synchronize()
        return [np.concatenate(parts) for parts in zip(*reads, strict=True)]

    def addresses_read(self, source):
        return list(map(self.address_of, source))

    def address_of(self, tensor):
        return tensor.address


class TensorFlow(Framework):
    name = "tensorflow"

    def _api(self):
        current = []

        @contextlib.contextmanager
        def device(name):
            current.append(int(name.removeprefix("GPU:")))
            yield
            current.pop()

        gpus = [Namespace(name=f"/physical_device:GPU:{number}") for number in range(DEVICES)]
        return Namespace(
            config=Namespace(
                get_visible_devices=lambda kind: gpus,
                get_logical_device_configuration=lambda gpu: None,
                list_logical_devices=lambda kind: ["CPU:0"],
            ),
            distribute=Namespace(DistributedDataset=object),
            device=device,
            # The import is told of no stream, and waits for nothing.
            experimental=Namespace(dlpack=Namespace(from_dlpack=Tensor)),
            raw_ops=Namespace(SyncDevice=lambda: self._mark(current[-1])()),
        )

    def address_of(self, tensor):
        # A function's int32 inputs are moved to the host.
        return None if tensor.dtype == np.int32 else tensor.address


class Jax(Framework):
    name = "jax"

    def _api(self):
        handles = [driver.register(stream) for stream in self._streams]
        gpus = [Namespace(local_hardware_id=number) for number in range(DEVICES)]

        def from_dlpack(array):
            return Tensor(array.__dlpack__(stream=handles[array.__dlpack_device__()[1]]))

        def narrow(dtype):
            wide = dtype.kind in "iuf" and dtype.itemsize == 8
            return np.dtype(f"{dtype.kind}4") if wide else dtype

        return Namespace(
            local_devices=lambda backend: gpus if backend == "cuda" else [],
            device_put=lambda value, device: device.local_hardware_id,
            jit=lambda function: lambda number: Namespace(block_until_ready=self._mark(number)),
            dlpack=Namespace(from_dlpack=from_dlpack),
            dtypes=Namespace(canonicalize_dtype=narrow),
        )


class Torch(Framework):
    name = "torch"

    def _make_stream(self, number):
        return driver.scheduler.legacy[number]

    def _api(self):
        def current_stream(number):
            return Namespace(record_event=lambda: Namespace(synchronize=self._mark(number)))

        return Namespace(
            # 1 is the legacy stream of whichever device is current: torch does not switch to it.
            from_dlpack=lambda array: Tensor(array.__dlpack__(stream=1)),
            cuda=Namespace(device_count=lambda: DEVICES, current_stream=current_stream),
        )


FRAMEWORKS = {framework.name: framework for framework in (TensorFlow, Jax, Torch)}
