"""On JAX a launch is a primitive that becomes an XLA custom call, and the loop is one `scan`."""

import ctypes
import functools
import hashlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import keras
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import NamedSharding, PartitionSpec

from keras_gpu_sources.compiled.backends.interface import Loop, Make, no_export, no_gradient
from keras_gpu_sources.compiled.call import handlers, records
from keras_gpu_sources.compiled.call.calls import Call
from keras_gpu_sources.handover.base import Placement, Tensor
from keras_gpu_sources.keras_internals import exporting

# A primitive of our own learns the platform when it is lowered, so only that one is compiled for.
primitive = Primitive("kgs_launch")
primitive.multiple_results = True

zeros, bitcast, convert = jax.numpy.zeros, jax.lax.bitcast_convert_type, jax.numpy.asarray
compiled, is_symbolic_length = jax.jit, jax.export.is_symbolic_dim


def uses_gpu(tensors: Sequence[Tensor]) -> bool:
    return jax.default_backend() == "gpu"


def holds(dtype: str) -> bool:
    return jax.dtypes.canonicalize_dtype(dtype) == np.dtype(dtype)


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


def fingerprint(make: Callable[[Tensor], Any], words: int) -> Hashable:
    lowered = jax.jit(make).lower(jax.ShapeDtypeStruct((words,), np.uint32))
    return hashlib.sha256(lowered.as_text().encode()).digest()


def loop(model: Any, step: Callable[..., Any], make: Make, placement: Placement) -> Loop:
    distribution = keras.distribution.distribution()
    replicas = distribution and _Replicas(distribution, placement)
    steps = scan(step, replicas.sharded(make) if replicas else make)
    # On the CPU a kernel can fail and the process go on, so the state has to outlast the execution.
    on_cpu, jitted = placement.replicas[0].device.kind == "cpu", None

    def run(state: Any, tables: list[np.ndarray], constants: list[list[Tensor]]) -> Any:
        nonlocal jitted
        if jitted is None:
            # As Keras does, so that each variable keeps its layout.
            layouts = (None, jax.tree.map(lambda x: x.sharding, state)) if replicas else None
            jitted = jax.jit(steps, donate_argnums=() if on_cpu else 0, out_shardings=layouts)
        tables = [~table for table in tables]
        table = replicas.table(tables) if replicas else tables[0]
        held = [replicas.whole(copies) if replicas else copies[0] for copies in constants]
        (logs, codes), after = jitted(state, table, held)
        if on_cpu:
            jax.block_until_ready((logs, codes))  # which raises
        for values, new in zip(state, after, strict=True):
            values[:] = new
        return logs, [shard.data for each in codes for shard in each.addressable_shards]

    return run


def scan(step: Callable[..., Any], make: Make) -> Callable[..., Any]:
    """A function from `(state, ~table, constants)` to `(the last logs, fault codes), state`.

    XLA would take a plain row of the table with a copy that no CUDA graph of the whole loop can
    hold. Undoing the complement makes it a kernel.
    """

    def steps(state: Any, table: Tensor, constants: list[Tensor]) -> Any:
        def one(state: Any, step_args: Tensor) -> Any:
            batch, counter = make(~step_args, constants)
            logs, state = step(state, batch)
            codes = [] if counter is None else [counter]  # each replica's own, with no collective
            return tuple(map(list, state)), (logs, codes)  # a scan's carry keeps its structure

        if len(table) == 1:
            return one(state, table[0])[::-1]
        state, (logs, codes) = jax.lax.scan(one, state, table)
        last = jax.tree.map(lambda values: values[-1], logs)
        return (last, [each.max(0) for each in codes]), state

    return steps


class _Replicas:
    def __init__(self, distribution: Any, placement: Placement) -> None:
        rows = distribution.get_data_layout((None,)).backend_layout
        self._mesh, self._rows, self._shares = rows.mesh, rows.spec, placement.shares
        self._local_shares = [replica.share for replica in placement.replicas]

    def sharded(self, make: Make) -> Make:
        """Each device makes its own rows. XLA cannot split a kernel, and would repeat it."""
        return jax.shard_map(
            lambda rows, constants: make(rows[0], constants),
            mesh=self._mesh,
            in_specs=(self._rows, PartitionSpec()),
            out_specs=self._rows,
            check_vma=False,
        )

    def table(self, tables: list[np.ndarray]) -> Tensor:
        by_share = dict(zip(self._local_shares, tables, strict=True))
        steps, words = tables[0].shape
        return jax.make_array_from_callback(
            (steps, self._shares, words),
            NamedSharding(self._mesh, PartitionSpec(None, *self._rows)),
            lambda index: by_share[index[1].start or 0][:, None],
        )

    def whole(self, copies: list[Tensor]) -> Tensor:
        sharding = NamedSharding(self._mesh, PartitionSpec())
        return jax.make_array_from_single_device_arrays(copies[0].shape, sharding, copies)
