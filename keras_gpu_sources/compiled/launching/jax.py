"""A launch on JAX: a primitive that becomes an XLA custom call."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from keras_gpu_sources.compiled.call import handlers, records
from keras_gpu_sources.compiled.call.calls import Call
from keras_gpu_sources.compiled.launching.interface import Tensor, no_export, no_gradient
from keras_gpu_sources.keras_internals import exporting

# A primitive of our own learns the platform when it is lowered, so only that one is compiled for.
primitive = Primitive("kgs_launch")
primitive.multiple_results = True


def uses_gpu(tensors: Sequence[Tensor]) -> bool:
    return jax.default_backend() == "gpu"


def holds(dtype: str) -> bool:
    return jax.dtypes.canonicalize_dtype(dtype) == np.dtype(dtype)


def is_symbolic_length(value: Any) -> bool:
    return jax.export.is_symbolic_dim(value)


def constant(packed: bytes, like: Sequence[Tensor]) -> Tensor:
    return np.frombuffer(packed, np.uint32)


def run(call: Call, operands: list[Tensor], shapes: list[tuple]) -> list[Tensor]:
    if exporting.by_jax2onnx():
        raise no_export(call.name)
    return primitive.bind(*operands, call=call)


@functools.lru_cache(maxsize=256)
def _jitted(call: Call) -> Any:
    return jax.jit(functools.partial(primitive.bind, call=call))


@primitive.def_impl
def _eagerly(*operands: Tensor, call: Call) -> list[Tensor]:
    with jax.disable_jit(False):
        return _jitted(call)(*operands)


@primitive.def_abstract_eval
def _kinds(*operands: Any, call: Call) -> list[Any]:
    return [jax.core.ShapedArray(shape, np.dtype(dtype)) for shape, dtype in call.results]


def _lower(context: Any, *operands: Any, call: Call, on_gpu: bool) -> Any:
    if context.module_context.lowering_parameters.for_export:
        raise no_export(call.name)
    number = records.prepare(call, gpus() if on_gpu else ())
    _register(on_gpu)
    rule = jax.ffi.ffi_lowering(handlers.TARGET, operand_output_aliases=dict(call.aliases))
    return rule(context, *operands, number=np.int64(number))


def gpus() -> list[int]:
    return [gpu.local_hardware_id for gpu in jax.local_devices(backend="cuda")]


@functools.cache
def _register(on_gpu: bool) -> None:
    capsule = jax.ffi.pycapsule(ctypes.CFUNCTYPE(None)(handlers.handler(on_gpu)))
    jax.ffi.register_ffi_target(handlers.TARGET, capsule, platform="CUDA" if on_gpu else "cpu")


def _differentiate(primals: Any, tangents: Any, *, call: Call) -> Any:
    raise NotImplementedError(no_gradient(call.name))


def _one_by_one(operands: Any, axes: Any, *, call: Call) -> Any:
    """`vmap` launches once for each element."""
    mapped = {i: jax.numpy.moveaxis(operands[i], a, 0) for i, a in enumerate(axes) if a is not None}

    def one(parts: dict[int, Tensor]) -> list[Tensor]:
        return primitive.bind(*(parts.get(i, x) for i, x in enumerate(operands)), call=call)

    return jax.lax.map(one, mapped), [0] * len(call.results)


mlir.register_lowering(primitive, functools.partial(_lower, on_gpu=False), platform="cpu")
mlir.register_lowering(primitive, functools.partial(_lower, on_gpu=True), platform="cuda")
ad.primitive_jvps[primitive] = _differentiate
batching.primitive_batchers[primitive] = _one_by_one
