"""Converts a function's arguments and result to the types of its signature, in its own IR.

So it makes no difference whether the function is launched, called, passed on or inlined.
"""

from typing import Any

from numba import types
from numba.core import ir
from numba.extending import intrinsic

from keras_gpu_sources.kernels.numba import signatures


def convert(func_ir: Any, declared: list[Any]) -> None:
    name = func_ir.func_id.func_name
    entry = func_ir.blocks[min(func_ir.blocks)]
    scope, loc = entry.scope, entry.loc
    reads = [s for s in entry.find_insts(ir.Assign) if isinstance(s.value, ir.Arg)]
    arguments = [statement.target for statement in reads]

    def assign(into: list[Any], value: Any) -> Any:
        into.append(ir.Assign(value, scope.redefine("$declared", loc), loc))
        return into[-1].target

    def converting(into: list[Any], place: int | None, value: Any) -> Any:
        function = assign(into, ir.Global("convert", _converter(name, declared, place), loc))
        return ir.Expr.call(function, (value, given), (), loc)

    start: list[Any] = []
    given = assign(start, ir.Expr.build_tuple(arguments, loc))
    for place, argument in enumerate(arguments):
        start.append(ir.Assign(converting(start, place, argument), argument, loc))
    after = entry.body.index(reads[-1]) + 1 if reads else 0
    entry.body[after:after] = start

    if all(isinstance(s.return_type, types.Array | None) for s in declared):
        return  # Numba must see that a returned array is an argument
    for block in func_ir.blocks.values():
        if isinstance(block.terminator, ir.Return):
            # Numba's later passes expect a `cast` just before each return.
            cast = next(
                s for s in block.find_insts(ir.Assign) if s.target == block.terminator.value
            )
            end: list[Any] = []
            cast.value = ir.Expr.cast(assign(end, converting(end, None, cast.value.value)), loc)
            place = next(i for i, statement in enumerate(block.body) if statement is cast)
            block.body[place:place] = end


def _converter(name: str, declared: list[Any], place: int | None) -> Any:
    """For the argument at `place`, or with None for the result."""

    @intrinsic
    def converter(typing_context: Any, value: Any, given: Any) -> Any:
        signature = signatures.choose(name, declared, list(given))
        wanted = signature.return_type if place is None else signature.args[place]
        kind = value if wanted is None else signatures.converted(value, wanted)
        taken = value if isinstance(value, types.Array) else kind  # Numba converts what is taken
        return kind(taken, given), lambda context, builder, signature, args: args[0]

    return converter
