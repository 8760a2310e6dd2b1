"""A launch as a StableHLO module, which is how TensorFlow takes a custom call of the typed kind."""

from collections.abc import Sequence

import numpy as np

from keras_gpu_sources.compiled.call import handlers
from keras_gpu_sources.compiled.call.calls import Call, Result

_ELEMENTS = {"bool": "i1", "bfloat16": "bf16", "complex64": "complex<f32>"}
_ELEMENTS["complex128"] = "complex<f64>"


def is_dynamic(call: Call) -> bool:
    return any(None in result.shape for result in call.results)


def module(call: Call, number: int, operands: Sequence[Result]) -> str:
    """If the call is dynamic, an empty array of shape `(*lengths, 0)` follows for each result."""
    names, kinds = [f"%a{i}" for i in range(len(operands))], list(map(_type, operands))
    signature = [f"{name}: {kind}" for name, kind in zip(names, kinds, strict=True)]
    ranks = [len(operand.shape) for operand in operands]
    lines, shape_operands = [], ""
    if is_dynamic(call):  # XLA reads each result's shape from an operand, which it then drops
        for i, result in enumerate(call.results):
            signature.append(f"%like{i}: {_type(Result((*result.shape, 0), 'float32'))}")
            lines += _shape_of(i, result)
            names.append(f"%shape{i}")
            kinds.append(f"tensor<{len(result.shape)}xi32>")
            ranks.append(1)
        places = list(range(len(operands), len(names)))
        shape_operands = (
            f", indices_of_shape_operands = dense<{places}> : tensor<{len(places)}xi64>"
        )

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
              {shape_operands}
            }} : ({", ".join(kinds)}) -> ({results})
            return {", ".join(f"%r#{i}" for i in range(count))} : {results}
          }}
        }}"""


def _shape_of(i: int, result: Result) -> list[str]:
    like, rank = _type(Result((*result.shape, 0), "float32")), len(result.shape)
    if not rank:
        return [f"%shape{i} = stablehlo.constant dense<> : tensor<0xi32>"]
    lines = []
    for axis in range(rank):
        lines += [
            f"%n{i}_{axis} = stablehlo.get_dimension_size %like{i}, dim = {axis} "
            f": ({like}) -> tensor<i32>",
            f"%v{i}_{axis} = stablehlo.reshape %n{i}_{axis} : (tensor<i32>) -> tensor<1xi32>",
        ]
    parts, kinds = [f"%v{i}_{axis}" for axis in range(rank)], ["tensor<1xi32>"] * rank
    return [
        *lines,
        f"%shape{i} = stablehlo.concatenate {', '.join(parts)}, dim = 0 "
        f": ({', '.join(kinds)}) -> tensor<{rank}xi32>",
    ]


def _type(kind: Result) -> str:
    dtype = np.dtype(kind.dtype)
    element = _ELEMENTS.get(kind.dtype, f"{dtype.kind.replace('u', 'ui')}{8 * dtype.itemsize}")
    return f"tensor<{''.join('?x' if n is None else f'{n}x' for n in kind.shape)}{element}>"


def _c_orders(ranks: list[int]) -> str:
    return ", ".join(f"dense<{list(range(n))[::-1] or ''}> : tensor<{n}xindex>" for n in ranks)
