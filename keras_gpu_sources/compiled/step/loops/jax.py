"""The loop of steps on JAX: one `scan`, with the routine under `shard_map` on replicas."""

import hashlib
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from keras_gpu_sources.compiled.step.loops.interface import Loop, Make
from keras_gpu_sources.handover.base import Placement, Tensor

zeros = jnp.zeros
bitcast = jax.lax.bitcast_convert_type
convert = jnp.asarray
compiled = jax.jit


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
        if replicas:
            logs, after = jitted(
                state, replicas.table(tables), list(map(replicas.whole, constants))
            )
        else:
            logs, after = jitted(state, tables[0], [tensors[0] for tensors in constants])
        if on_cpu:
            jax.block_until_ready(logs)  # which raises
        for values, new in zip(state, after, strict=True):
            values[:] = new
        logs, codes = logs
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
        return (
            jax.tree.map(lambda values: values[-1], logs),
            [each.max(0) for each in codes],
        ), state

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
