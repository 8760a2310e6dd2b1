"""The loop of steps on TensorFlow: one `while_loop`, which XLA compiles whole if it is on."""

import hashlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from keras_gpu_sources.compiled.step.loops.interface import Loop, Make
from keras_gpu_sources.handover.base import Placement, Tensor
from keras_gpu_sources.keras_internals import own_function

zeros = tf.zeros
bitcast = tf.bitcast
convert = tf.convert_to_tensor


def compiled(make: Make) -> Make:
    function = tf.function(make, jit_compile=True, autograph=False)
    # A NumPy array would be a constant of the trace.
    return lambda step_args, constants: function(tf.convert_to_tensor(step_args), constants)


def fingerprint(make: Callable[[Tensor], Any], words: int) -> Hashable:
    function = tf.function(make, autograph=False, jit_compile=True)
    traced = function.get_concrete_function(tf.TensorSpec((words,), tf.uint32))
    graph, digest = traced.graph.as_graph_def(), hashlib.sha256()
    bodies = {body.signature.name: body.node_def for body in graph.library.function}
    for part in _without_serial_numbers(graph.node, bodies):
        digest.update(part)
    for captured in traced.captured_inputs:  # a variable is read anew at each step
        is_variable = captured.dtype == tf.resource
        digest.update(str(id(captured)).encode() if is_variable else captured.numpy().tobytes())
    return digest.digest()


def _without_serial_numbers(nodes: Any, bodies: dict[str, Any]) -> Iterator[bytes]:
    """Each trace numbers its inner functions and gradients anew, so their names will not do."""
    for node in nodes:
        yield repr((node.name, node.op, list(node.input))).encode()
        for name, value in sorted(node.attr.items()):
            if functions := [value.func] if value.HasField("func") else value.list.func:
                for function in functions:
                    yield from _without_serial_numbers(bodies[function.name], bodies)
            elif not name.startswith("_"):
                yield value.SerializeToString(deterministic=True)


def loop(model: Any, step: Callable[..., Any], make: Make, placement: Placement) -> Loop:
    strategy, uses_xla = model.distribute_strategy, bool(model.jit_compile)
    is_distributed = placement.combine is not None

    can_fail = False

    # `place` is the row of the table, and the code of any fault so far. It is a tensor of the
    # device, so that no step waits for the host.
    @tf.function(jit_compile=True, autograph=False)
    def take(table: Tensor, place: Tensor, constants: list[Tensor]) -> Any:
        nonlocal can_fail
        batch, counter = make(tf.gather(table, place[0]), constants)
        can_fail = counter is not None
        code = tf.maximum(place[1], tf.cast(counter[0], tf.int64)) if can_fail else place[1]
        return batch, tf.stack([place[0] + 1, code])

    def on_replica(table: Tensor, place: Tensor, constants: list[Tensor]) -> Any:
        batch, place = take(table, place, constants)
        return tf.autograph.experimental.do_not_convert(step)(batch), place

    @tf.function(jit_compile=uses_xla, autograph=False)
    def one(*args: Any) -> Any:
        logs, place = strategy.run(tf.autograph.experimental.do_not_convert(on_replica), args=args)
        return own_function.reduced(logs, strategy), place

    @tf.function(jit_compile=uses_xla and not is_distributed, autograph=False)
    def many(table: Any, constants: list[Any], count: int) -> Any:
        def with_codes(logs: Any, place: Any) -> Any:
            places = strategy.experimental_local_results(place) if can_fail else ()
            return logs, [each[1] for each in places]

        first = strategy.run(lambda: tf.zeros(2, tf.int64))
        if count == 1:
            return with_codes(*one(table, first, constants))
        returned = one.get_concrete_function(table, first, constants).structured_outputs[0]
        kinds = [x for x in tf.nest.flatten(returned) if x is not None]

        def body(done: Tensor, place: Any, logs: Any) -> Any:
            logs, place = one(table, place, constants)
            return done + 1, place, [x for x in tf.nest.flatten(logs) if x is not None]

        blank = [tf.zeros([length or 0 for length in x.shape], x.dtype) for x in kinds]
        _, place, last = tf.while_loop(
            lambda done, *_: done < count, body, (0, first, blank), parallel_iterations=1
        )
        values = iter(last)
        logs = tf.nest.map_structure(lambda x: x if x is None else next(values), returned)
        return with_codes(logs, place)

    def spread(parts: list[Any]) -> Any:
        if placement.combine is None:
            return tf.constant(parts[0]) if isinstance(parts[0], np.ndarray) else parts[0]
        placed = []
        for device, part in zip(strategy.extended.worker_devices, parts, strict=True):
            with tf.device(device):
                placed.append(tf.identity(part))
        return placement.combine(placed)

    traced: dict[int, Any] = {}

    def run(state: Any, tables: list[np.ndarray], constants: list[list[Tensor]]) -> Any:
        count = len(tables[0])
        args = spread(tables), list(map(spread, constants)), count
        if count not in traced:
            traced[count] = many.get_concrete_function(*args)
        if is_distributed:
            return traced[count](*args)
        return own_function.call(traced[count], [args[0], *args[1]])

    return run
