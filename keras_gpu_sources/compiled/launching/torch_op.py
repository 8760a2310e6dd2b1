"""Wraps a launch as a torch operation, so that `torch.compile` and autograd know what it is.

Dynamo traces `run`, so that only sorts the arguments. All checks are made inside the operation.
"""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import torch

from keras_gpu_sources.compiled.backends.interface import no_export, no_gradient
from keras_gpu_sources.compiled.backends.torch import device_of
from keras_gpu_sources.compiled.launching import tensor_launch
from keras_gpu_sources.compiled.launching.tensor_launch import InOut, Out, Threads
from keras_gpu_sources.handover.base import Tensor
from keras_gpu_sources.keras_internals import exporting
from keras_gpu_sources.kernels.launch import name_of
from keras_gpu_sources.kernels.launch_checks import tuple_of
from keras_gpu_sources.ops.draws import KeyTensor

_TENSOR, _IN_OUT, _OUT, _KEY, _NUMBER, _TUPLE, _OTHER = range(7)

# The operation keeps the tensor of its numbers, which the memory of a CUDA graph must not hold.
_OUTSIDE_CUDA_GRAPHS = (
    {"tags": (torch.Tag.cudagraph_unsafe,)} if hasattr(torch.Tag, "cudagraph_unsafe") else {}
)

# An operation takes only tensors and numbers. The rest of each launch is here: its kernel, and for
# its arguments and options a pattern with holes for those.
_patterns: list[tuple[Any, Any]] = []


def run(kernel: Any, args: tuple[Any, ...], threads: Threads) -> tuple[Tensor, ...]:
    if not torch.compiler.is_compiling() and not _needs_operation(args):
        return tensor_launch.run(kernel, args, threads)
    tensors: list[Tensor] = []
    numbers: list[Any] = []
    pattern = _pattern_of((args, tuple(threads)), tensors, numbers)
    return tuple(_launch(_number_of(kernel, pattern), tensors, numbers))


def _needs_operation(args: tuple[Any, ...]) -> bool:
    """Going through torch's dispatcher costs more than a small kernel does."""
    leaves = (leaf.tensor if type(leaf) is InOut else leaf for leaf in keras.tree.flatten(args))
    tensors = [leaf.value if isinstance(leaf, keras.Variable) else leaf for leaf in leaves]
    return torch.jit.is_tracing() or any(
        isinstance(x, torch.Tensor) and (x.is_meta or (x.requires_grad and torch.is_grad_enabled()))
        for x in tensors
    )


def _pattern_of(arg: Any, tensors: list[Tensor], numbers: list[Any]) -> tuple:
    if isinstance(arg, keras.Variable):
        arg = arg.value
    if isinstance(arg, Out):
        shape = tuple(arg.shape) if isinstance(arg.shape, tuple | list) else (arg.shape,)
        return _OUT, _pattern_of(shape, tensors, numbers), arg.dtype
    if isinstance(arg, InOut):
        return _IN_OUT, _pattern_of(arg.tensor, tensors, numbers)
    if isinstance(arg, KeyTensor):
        return _KEY, _pattern_of(arg.words, tensors, numbers)
    if isinstance(arg, tuple):
        kind = type(arg) if hasattr(arg, "_fields") else None
        return _TUPLE, kind, tuple([_pattern_of(item, tensors, numbers) for item in arg])
    if torch.compiler.is_compiling() and isinstance(arg, np.ndarray) and not arg.ndim:
        arg = torch.as_tensor(arg)  # Dynamo takes a NumPy scalar for an array
    if isinstance(arg, torch.Tensor):
        tensors.append(arg)
        return _TENSOR, len(tensors) - 1
    if type(arg) in (int, float) or isinstance(arg, torch.SymInt | torch.SymFloat):
        numbers.append(arg)
        return _NUMBER, len(numbers) - 1
    return _OTHER, type(arg).__name__, arg


def _filled(pattern: tuple, tensors: Sequence[Tensor], numbers: Sequence[Any]) -> Any:
    tag, *rest = pattern
    if tag in (_TENSOR, _NUMBER):
        return (tensors if tag == _TENSOR else numbers)[rest[0]]
    if tag == _TUPLE:
        return tuple_of(rest[0], [_filled(item, tensors, numbers) for item in rest[1]])
    if tag == _OTHER:
        return rest[1]
    kind = {_OUT: Out, _IN_OUT: InOut, _KEY: KeyTensor}[tag]
    return kind(_filled(rest[0], tensors, numbers), *rest[1:])


@torch.compiler.assume_constant_result  # or Dynamo would put off the append until after the launch
def _number_of(kernel: Any, pattern: tuple) -> int:
    if exporting.by_any_tool():
        raise no_export(name_of(kernel))
    if (kernel, pattern) not in _patterns:
        _patterns.append((kernel, pattern))
    return _patterns.index((kernel, pattern))


@torch.library.custom_op(
    "keras_gpu_sources::launch",
    mutates_args=(),
    schema="(int number, Tensor[] tensors, Scalar[] numbers) -> Tensor[]",
    **_OUTSIDE_CUDA_GRAPHS,
)
def _launch(number: int, tensors: list[Tensor], numbers: list[Any]) -> list[Tensor]:
    kernel, pattern = _patterns[number]
    args, threads = _filled(pattern, tensors, numbers)
    return list(tensor_launch.run(kernel, args, Threads(*threads)))


@_launch.register_fake
def _kinds(number: int, tensors: list[Tensor], numbers: list[Any]) -> list[Tensor]:
    leaves = keras.tree.flatten(_filled(_patterns[number][1], tensors, numbers)[0])
    inputs = [leaf.tensor if isinstance(leaf, InOut) else leaf for leaf in leaves]
    inputs = [x for x in inputs if isinstance(x, torch.Tensor)]
    device, results = device_of(tensors), []
    for leaf in leaves:
        if isinstance(leaf, InOut):
            results.append(torch.empty(leaf.tensor.shape, dtype=leaf.tensor.dtype, device=device))
        elif isinstance(leaf, Out):
            shape = [
                tensor_launch.length_like(inputs, axis, leaf) if length is None else length
                for axis, length in enumerate(leaf.shape)
            ]
            dtype = getattr(torch, tensor_launch.dtype_of(leaf))
            results.append(torch.empty(shape, dtype=dtype, device=device))
    return results


def _remember(ctx: Any, inputs: tuple, output: Any) -> None:
    ctx.kernel = name_of(_patterns[inputs[0]][0])


def _differentiate(ctx: Any, upstream: Any) -> None:
    raise NotImplementedError(no_gradient(ctx.kernel))


_launch.register_autograd(_differentiate, setup_context=_remember)
