"""On TensorFlow a launch is an XLA custom call, and the loop a `while_loop`. XLA may be off."""

import ctypes
import functools
import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_gpu_sources.compiled.backends.interface import Loop, Make, no_export, no_gradient
from keras_gpu_sources.compiled.call import handlers, records, xla_ffi
from keras_gpu_sources.compiled.call.calls import Call, Result
from keras_gpu_sources.handover.base import Placement, Tensor
from keras_gpu_sources.handover.tensorflow import cuda_numbers
from keras_gpu_sources.keras_internals import exporting, own_function
from keras_gpu_sources.ops.native.tensorflow import is_in_dataset, xla_api

_ELEMENTS = {"bool": "i1", "bfloat16": "bf16", "complex64": "complex<f32>"}
_ELEMENTS["complex128"] = "complex<f64>"

zeros, bitcast, convert = tf.zeros, tf.bitcast, tf.convert_to_tensor


def is_dynamic(call: Call) -> bool:
    return any(None in result.shape for result in call.results)


def _stablehlo(call: Call, number: int, operands: Sequence[Result]) -> str:
    """If the call is dynamic, an empty array of shape `(*lengths, 0)` follows for each result."""
    names, kinds = [f"%a{i}" for i in range(len(operands))], list(map(_type, operands))
    signature = [f"{name}: {kind}" for name, kind in zip(names, kinds, strict=True)]
    ranks = [len(operand.shape) for operand in operands]
    lines, indices = [], ""
    if is_dynamic(call):  # XLA reads each result's shape from an operand, which it then drops
        for i, result in enumerate(call.results):
            signature.append(f"%like{i}: {_type(Result((*result.shape, 0), 'float32'))}")
            lines += _shape_of(i, result)
            names.append(f"%shape{i}")
            kinds.append(f"tensor<{len(result.shape)}xi32>")
            ranks.append(1)
        places = list(range(len(operands), len(names)))
        indices = f", indices_of_shape_operands = dense<{places}> : tensor<{len(places)}xi64>"

    count, results = len(call.results), ", ".join(map(_type, call.results))
    aliases = ", ".join(
        f"#stablehlo.output_operand_alias<output_tuple_indices = {[result] if count > 1 else []}, "
        f"operand_index = {operand}, operand_tuple_indices = []>"
        for operand, result in call.aliases
    )
    body, is_polymorphic = "\n".join(lines), "true" if "?" in "".join(signature) else "false"
    return f"""
        module @kgs attributes {{jax.uses_shape_polymorphism = {is_polymorphic}}} {{
          func.func public @main({", ".join(signature)}) -> ({results}) {{
            {body}
            %r:{count} = stablehlo.custom_call @"{handlers.TARGET}"({", ".join(names)}) {{
              api_version = 4 : i32,
              backend_config = {{number = {number} : i64}},
              output_operand_aliases = [{aliases}],
              operand_layouts = [{_c_orders(ranks)}],
              result_layouts = [{_c_orders([len(result.shape) for result in call.results])}]
              {indices}
            }} : ({", ".join(kinds)}) -> ({results})
            return {", ".join(f"%r#{i}" for i in range(count))} : {results}
          }}
        }}"""


def _shape_of(i: int, result: Result) -> list[str]:
    like, rank = _type(Result((*result.shape, 0), "float32")), len(result.shape)
    if not rank:
        return [f"%shape{i} = stablehlo.constant dense<> : tensor<0xi32>"]
    parts, kinds = [f"%v{i}_{axis}" for axis in range(rank)], ", ".join(["tensor<1xi32>"] * rank)
    lengths = [
        f"{part}n = stablehlo.get_dimension_size %like{i}, dim = {axis} : ({like}) -> tensor<i32>\n"
        f"{part} = stablehlo.reshape {part}n : (tensor<i32>) -> tensor<1xi32>"
        for axis, part in enumerate(parts)
    ]
    joined = f"stablehlo.concatenate {', '.join(parts)}, dim = 0 : ({kinds}) -> tensor<{rank}xi32>"
    return [*lengths, f"%shape{i} = {joined}"]


def _type(kind: Result) -> str:
    dtype = np.dtype(kind.dtype)
    element = _ELEMENTS.get(kind.dtype, f"{dtype.kind.replace('u', 'ui')}{8 * dtype.itemsize}")
    return f"tensor<{''.join('?x' if n is None else f'{n}x' for n in kind.shape)}{element}>"


def _c_orders(ranks: list[int]) -> str:
    return ", ".join(f"dense<{list(range(n))[::-1] or ''}> : tensor<{n}xindex>" for n in ranks)


def uses_gpu(tensors: Sequence[Tensor]) -> bool:
    if not cuda_numbers() or is_in_dataset():
        return False
    with tf.init_scope():  # which obeys a `tf.device` in the graph, and one around it
        return "GPU" in tf.raw_ops.Empty(shape=[0], dtype=tf.float32).device


def holds(dtype: str) -> bool:
    return True


def is_symbolic_length(value: Any) -> bool:
    return tf.is_symbolic_tensor(value) and value.dtype.is_integer and value.shape.rank == 0


def constant(packed: bytes, like: Sequence[Tensor]) -> Tensor:
    return tf.constant(np.frombuffer(packed, np.uint32))


def run(call: Call, operands: list[Tensor], shapes: list[tuple]) -> list[Tensor]:
    if not tf.executing_eagerly() and exporting.by_any_tool():
        raise no_export(call.name)
    operands = list(map(tf.convert_to_tensor, operands))
    kinds = tuple(Result(tuple(x.shape), x.dtype.name) for x in operands)
    function = _function(call, kinds, uses_gpu(operands))
    likes = [tf.zeros((*shape, 0)) for shape in shapes] if is_dynamic(call) else []

    def refuse(*upstream: Tensor) -> None:
        raise NotImplementedError(no_gradient(call.name))

    @tf.custom_gradient
    def launch(*tensors: Tensor) -> Any:
        return function(*map(tf.stop_gradient, tensors), *likes), refuse

    has_floats = any(x.dtype.is_floating or x.dtype.is_complex for x in operands)
    return launch(*operands) if has_floats else function(*operands, *likes)


@functools.lru_cache(maxsize=256)
def _function(call: Call, operands: tuple[Result, ...], on_gpu: bool) -> Any:
    from tensorflow.compiler.tf2xla.python import xla  # private, so only once it is needed

    number = records.prepare(call, cuda_numbers() if on_gpu else ())
    _register(on_gpu)
    module = _stablehlo(call, number, operands)
    shapes, dtypes = zip(*call.results, strict=True)
    platform = "CUDA" if on_gpu else "CPU"

    @tf.function(jit_compile=True, autograph=False)
    def launch(*tensors: Tensor) -> list[Tensor]:
        return xla.call_module(
            tensors, module=module, Tout=dtypes, Sout=shapes, version=9, platforms=[platform]
        )

    return launch


@functools.cache
def _register(on_gpu: bool) -> None:
    """TensorFlow has no Python call for this, but its library exports XLA's C interface."""
    if not (get_api := xla_api()):
        raise RuntimeError(
            f"This build of TensorFlow {tf.__version__} does not let a plugin add a call to XLA, "
            "which `kgs.ops.launch` and `compiled=True` need. Use its Linux wheel, 2.20 or later."
        )
    get_api.restype = ctypes.c_void_p
    (api,) = np.frombuffer(ctypes.string_at(get_api(), xla_ffi.Api.itemsize), xla_ffi.Api)
    args = np.zeros((), xla_ffi.Handler_Register_Args)
    args["struct_size"], args["bundle"]["execute"] = args.itemsize, handlers.handler(on_gpu)
    name = np.array(handlers.TARGET.encode())
    platform = np.array(b"CUDA" if on_gpu else b"Host")
    args["name"], args["platform"] = ((text.ctypes.data, text.nbytes) for text in (name, platform))
    register = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(int(api["Handler_Register"]))
    if register(args.ctypes.data):
        raise RuntimeError(f"TensorFlow {tf.__version__} refused this package's XLA handler.")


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
    is_distributed, can_fail = placement.combine is not None, False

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
