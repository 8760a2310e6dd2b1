"""Memory, streams and the buffer pool, for CUDA and for the CPU. Nothing here imports Keras."""

from keras_gpu_sources.devices.base import Device, DeviceName
from keras_gpu_sources.devices.cpu import CpuDevice
from keras_gpu_sources.devices.cuda import CudaDevice


def open_device(name: DeviceName, *, isolated_stream: bool = False) -> Device:
    """Opens a device for one source, which gets a pool and a stream of its own."""
    if name.kind == "cuda":
        return CudaDevice(name, isolated_stream=isolated_stream)
    return CpuDevice(name)
