"""A launch on torch, which has no compiled program to enter: Python starts each one."""

import enum
import functools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np
import torch

from keras_gpu_sources import current_gpu
from keras_gpu_sources.compiled.call import gpu_entry, words
from keras_gpu_sources.compiled.call.calls import Call, map_leaves
from keras_gpu_sources.compiled.call.words import Buffer
from keras_gpu_sources.handover.base import Tensor
from keras_gpu_sources.kernels.c import on_cpu
from keras_gpu_sources.kernels.c.source import CudaKernel
from keras_gpu_sources.kernels.cpu import runner


def device_of(tensors: Sequence[Tensor]) -> Any:
    """A tensor with no axes may lie on the CPU, as for torch's own operations."""
    devices = {tensor.device for tensor in tensors if tensor.ndim or not tensor.is_cpu}
    if len(devices) > 1:
        raise ValueError(
            "A kernel's tensors must be on one device. Move them with "
            f"`keras.ops.convert_to_tensor`. Received: {sorted(map(str, devices))}"
        )
    return devices.pop() if devices else keras.ops.empty((0,)).device


def uses_gpu(tensors: Sequence[Tensor]) -> bool:
    return device_of(tensors).type == "cuda"


def holds(dtype: str) -> bool:
    return True


def is_symbolic_length(value: Any) -> bool:
    return False  # `torch_op` has resolved them


def constant(packed: bytes, like: Sequence[Tensor]) -> Tensor:
    return _uploaded(packed, device_of(like))


@functools.lru_cache(maxsize=256)  # an upload blocks the host, so each goes once
def _uploaded(packed: bytes, device: Any) -> Tensor:
    return torch.tensor(np.frombuffer(packed, np.int32), device=device)


def run(call: Call, operands: list[Tensor], shapes: list[tuple]) -> list[Tensor]:
    device = operands[0].device
    if device.type not in ("cpu", "cuda"):
        raise RuntimeError(f"A kernel runs on an NVIDIA GPU or on the CPU. Received: {device}")
    operands = [x.detach().to(device).resolve_conj().resolve_neg().contiguous() for x in operands]
    results = [
        torch.empty(shape, dtype=getattr(torch, result.dtype), device=device)
        for shape, result in zip(shapes, call.results, strict=True)
    ]
    for operand, result in call.aliases:
        results[result].copy_(operands[operand])
    buffers = {Buffer(False, i): x for i, x in enumerate(operands)}
    buffers |= {Buffer(True, i): x for i, x in enumerate(results)}
    if not call.threads_per_row or (*shapes[0], 1)[0]:
        (_on_gpu if device.type == "cuda" else _on_cpu)(call, buffers, device)
    return results


def _on_cpu(call: Call, buffers: dict[Buffer, Tensor], device: Any) -> None:
    def argument(parameter: words.Array | words.Value) -> Any:
        tensor = buffers[parameter.buffer]
        memory = tensor.reshape(-1).view(torch.uint8).numpy()
        if isinstance(parameter, words.Value):
            return parameter.read(memory)
        array = np.ndarray(tensor.shape, parameter.dtype, memory)
        array.flags.writeable = parameter.buffer.is_result
        return array

    values = map(argument, call.parameters)
    if isinstance(call.kernel, CudaKernel):
        program = on_cpu.program(call.kernel)
        pairs = zip(values, program.parameters, strict=True)
        # A null pointer was packed as a number.
        args = [None if p.is_pointer and not isinstance(a, np.ndarray) else a for a, p in pairs]
        program.launch(tuple(args), call.shape)
    else:
        args = map_leaves(lambda x: x if isinstance(x, enum.Enum) else next(values), call.examples)
        runner.launch(call.kernel, tuple(args), call.shape)


def _on_gpu(call: Call, buffers: dict[Buffer, Tensor], device: Any) -> None:
    import cupy

    def value(word: words.Word) -> Any:
        tensor = buffers[word.buffer]
        is_length = word.kind == words.LENGTH
        return np.int64(tensor.shape[word.number] if is_length else tensor.data_ptr() + word.number)

    (function, taken), shape = gpu_entry.load(call, device.index), call.shape
    # On torch's own stream, which orders the kernel, and the reuse of its tensors' memory.
    handle = torch.cuda.current_stream(device).cuda_stream
    with current_gpu.using(device.index):
        # An older torch's stream does not speak this protocol itself.
        stream = cupy.cuda.Stream.from_external(
            SimpleNamespace(__cuda_stream__=lambda: (0, handle))
        )
        function(shape.grid, shape.block, tuple(map(value, taken)), shape.shared_memory, stream)
