"""Numba's CPU pipeline, with one more pass that swaps the parts of `numba.cuda` for our own.

The pass works on Numba's IR, so it needs no source code and leaves the user's function as it is.

A kernel whose threads meet, through a barrier or shared memory, is *cooperative*. It becomes a
generator that yields at each barrier. A generator cannot yield from a function that it calls,
so the cooperative device functions are inlined into it first.
"""

import functools
import inspect
import itertools
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numba
from numba import extending
from numba.core import compiler, errors, ir, ir_utils, postproc, registry
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.inline_closurecall import InlineWorker
from numba.core.untyped_passes import InlineClosureLikes

from keras_gpu_sources.kernels.cpu import (
    adopting,
    arithmetic,
    collectives,
    declared,
    features,
    half,
    memory,
    overloads,
)
from keras_gpu_sources.kernels.cpu.features import Feature
from keras_gpu_sources.kernels.numba import extensions, signatures

# As on CUDA: no allocation, no reference counts and no ZeroDivisionError.
NATIVE = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
INTERNAL = {**NATIVE, "no_cpython_wrapper": True}
# A call costs more than a short thread does, and hides what loops could hoist.
_PORTED = {**INTERNAL, "boundscheck": True, "fastmath": False, "forceinline": True}

_ported: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
_cooperative: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()


class UnsupportedFeature(Exception):
    """Its message completes the sentence "The kernel uses ..."."""


def port(function: Any) -> Any:
    """Returns the CPU version of a kernel or a device function."""
    if function not in _ported:
        pipeline = type("Compiler", (_Compiler,), {"signatures": _signatures(function)})
        _ported[function] = numba.njit(function.py_func, pipeline_class=pipeline, **_PORTED)
    return _ported[function]


def prepare() -> None:
    """Teaches Numba's CPU target what its CUDA target knows by now."""
    registry.cpu_target.target_context.refresh()
    half.install()
    adopting.adopt(_ported_chooser)


def _signatures(function: Any) -> list[Any]:
    """Numba's own inlining comes before its typing, and so drops a signature."""
    is_inlined = getattr(function, "targetoptions", {}).get("inline") == "always"
    is_called = getattr(function, "targetoptions", {}).get("device")
    return [] if is_inlined and is_called else signatures.of(function)


def is_cooperative(function: Any, callers: tuple[Any, ...] = ()) -> bool:
    """Looks through all that `function` calls, and raises if the CPU lacks any of it."""
    if function.py_func in _cooperative:
        return _cooperative[function.py_func]
    if function in callers:
        return False

    found = False
    func_ir = features.read(function.py_func)
    known = features.constants(func_ir)
    for statement in features.assignments(func_ir):
        value = features.evaluate(statement.value, known)
        if isinstance(value, Feature):
            if not value.is_supported:
                place = f"{statement.loc.filename}:{statement.loc.line}"
                raise UnsupportedFeature(f"{value.in_words} ({place})")
            found |= value == features.SHARED_ARRAY or value in collectives.OPERATIONS
            if features.is_jitted(value.function):
                is_cooperative(value.function)
        elif features.is_jitted(value):
            found |= is_cooperative(value, (*callers, function))
        else:
            found |= _is_pause(value)
    _cooperative[function.py_func] = found
    return found


def _is_pause(value: Any) -> bool:
    return value is collectives.wait or value is collectives.converge


def forget_functions() -> None:
    """Has the user's functions compiled again, from the values that they read by then."""
    for table in (_ported, _cooperative):
        for function in list(table):
            if extensions.is_users(getattr(function, "py_func", function)):
                del table[function]
    _overloaded.cache_clear()


def _ported_chooser(chooser: overloads.Chooser) -> tuple[overloads.Chooser, dict[str, Any]]:
    """An overload's chooser whose bodies compile as device functions do, with these options."""

    @functools.wraps(chooser)
    def as_on_gpu(*args: Any, **kwargs: Any) -> Any:
        body = chooser(*args, **kwargs)
        function = body[1] if isinstance(body, tuple) else body  # which has a signature first
        try:
            if function is not None and is_cooperative(numba.njit(function)):
                raise UnsupportedFeature("a barrier or shared memory in an @overload")
        except UnsupportedFeature as error:  # only after its own errors does Numba try another
            raise errors.TypingError(f"{adopting.UNSUPPORTED} {error}.") from None
        return body

    return as_on_gpu, {**_PORTED, "pipeline_class": _Compiler}


@functools.cache
def _overloaded(found: overloads.Overloads) -> Callable[..., Any]:
    """A function with a GPU's overloads. If the CPU cannot run those, it has the CPU's too."""

    def chosen(*args: Any, **kwargs: Any) -> Any:
        raise TypeError("This function exists only in compiled code.")

    def body_of(choosers: tuple[overloads.Chooser, ...], args: Any, kwargs: Any) -> Any:
        return next(filter(None, (chooser(*args, **kwargs) for chooser in choosers)), None)

    as_on_gpu, options = _ported_chooser(lambda *args, **kws: body_of(found.on_gpu, args, kws))
    overload = functools.partial(
        extending.overload, chosen, strict=False, prefer_literal=found.prefer_literal
    )
    overload(jit_options=options)(as_on_gpu)

    @overload()  # Numba comes here only if the first has failed
    def as_on_cpu(*args: Any, **kwargs: Any) -> Any:
        if (body := body_of(found.on_cpu, args, kwargs)) and found.on_cpu != found.on_gpu:
            warnings.warn(
                f"The CPU cannot run the overload of `{found.name}` that a GPU takes, so it runs "
                "the one for the CPU. Make sure that the two give the same results.",
                stacklevel=1,
            )
        return body

    return chosen


class _Translation:
    """Rewrites the IR of one function, and of whatever is inlined into it."""

    def __init__(self, cooperative: bool) -> None:
        self.cooperative = cooperative
        self.shared = memory.Layout()
        self.locals = memory.Layout()
        self._convergences = itertools.count(collectives.CONVERGING)

    def rewrite(self, func_ir: Any, declared_as: list[Any], callers: tuple[Any, ...] = ()) -> None:
        py_func = func_ir.func_id.func
        if py_func in callers:
            raise UnsupportedFeature(f"a barrier or shared memory in recursive {py_func.__name__}")
        known = features.constants(func_ir)
        flats = {
            statement.target.name
            for statement in features.assignments(func_ir)
            if _is_expression(statement.value, "getattr") and statement.value.attr == "flat"
        }
        to_inline = []
        for label, block in func_ir.blocks.items():
            statements, block.body = block.body, []
            for index, statement in enumerate(statements):
                _check_flat_index(block, statement, flats)
                if isinstance(statement, ir.Assign):
                    source = statement.value
                    if _is_expression(source, "call"):
                        callee = _replacement(known.get(source.func.name))
                        if features.is_jitted(callee) and is_cooperative(callee):
                            to_inline.append((statement, callee))
                        else:
                            self._rewrite_call(block, statement, callee, (py_func, label, index))
                    else:
                        if _is_expression(source, "getattr") and not _is_named(source, known):
                            source.attr = adopting.attribute_name(source.attr)
                        _rewrite_value(block, statement, features.evaluate(source, known))
                block.body.append(statement)
        if declared_as:
            declared.convert(func_ir, declared_as)

        for statement, callee in to_inline:
            callee_ir = features.read(callee.py_func)
            self.rewrite(callee_ir, _signatures(callee), (*callers, py_func))
            _inline(func_ir, statement, callee_ir)

    def _rewrite_call(self, block: Any, statement: Any, callee: Any, site: Any) -> None:
        call = statement.value
        if callee is collectives.wait:
            statement.value = ir.Yield(call.args[0], call.loc, index=None)
        elif callee is collectives.converge:
            place = block.scope.redefine("$place", call.loc)
            block.body.append(
                ir.Assign(ir.Const(next(self._convergences), call.loc), place, call.loc)
            )
            statement.value = ir.Yield(place, call.loc, index=None)
        elif isinstance(callee, Feature):
            if callee == features.SHARED_ARRAY:
                array = memory.shared_array(self.shared, site)
            elif self.cooperative:
                array = memory.frame_array(self.locals, site)
            else:
                array = memory.stack_array()
            call.func = _load(block, array, call.loc)
            # Every array is aligned for the widest load that a CPU needs.
            call.args = call.args[:2]
            call.kws = [(name, value) for name, value in call.kws if name != "alignment"]
        elif inspect.isbuiltin(callee) and callee in arithmetic.OF_TWO and len(call.args) == 2:
            call.func = _load(block, arithmetic.OF_TWO[callee], call.loc)


def _is_expression(source: Any, kind: str) -> bool:
    return isinstance(source, ir.Expr) and source.op == kind


def _is_named(attribute: Any, known: dict[str, Any]) -> bool:
    """Whether it is a member of a module or a class, which no overload can give."""
    owner = known.get(attribute.value.name)
    return isinstance(owner, Feature | type) or inspect.ismodule(owner)


def _check_flat_index(block: Any, statement: Any, flats: set[str]) -> None:
    if isinstance(statement, ir.SetItem):
        operands = statement.target, statement.index
    elif isinstance(statement, ir.Assign) and _is_expression(statement.value, "getitem"):
        operands = statement.value.value, statement.value.index
    else:
        return
    if operands[0].name in flats:
        loc = statement.loc
        check = ir.Expr.call(_load(block, memory.check_flat_index, loc), operands, (), loc)
        block.body.append(ir.Assign(check, block.scope.redefine("$unused", loc), loc))


def _replacement(value: Any) -> Any:
    if isinstance(value, Feature):
        return value if value.function is None else value.function
    if adopting.is_gpus_intrinsic(value):
        return adopting.intrinsic(value)
    if found := overloads.of_user(value):
        return _overloaded(found)
    return arithmetic.MATH.get(value, value) if inspect.isbuiltin(value) else value


def _rewrite_value(block: Any, statement: Any, value: Any) -> None:
    new, loc = _replacement(value), statement.loc
    if isinstance(new, Feature) and new in features.REGISTERS:
        statement.value = ir.Expr.call(_load(block, features.REGISTERS[new], loc), (), (), loc)
    elif features.is_jitted(new) and not is_cooperative(new):
        statement.value = ir.Global(new.py_func.__name__, port(new), loc)
    elif isinstance(new, Feature) or features.is_jitted(new) or _is_pause(new):
        # Nothing reads it any more: each use is rewritten where it stands.
        statement.value = ir.Const(None, loc)
    elif new is not value:
        statement.value = ir.Global(str(value), new, loc)


def _load(block: Any, value: Any, loc: Any) -> Any:
    variable = block.scope.redefine("$cuda", loc)
    block.body.append(ir.Assign(ir.Global("cuda", value, loc), variable, loc))
    return variable


def _inline(func_ir: Any, call: Any, callee_ir: Any) -> None:
    for block in func_ir.blocks.values():
        for index, statement in enumerate(block.body):
            if statement is call:
                func_ir._definitions = ir_utils.build_definitions(func_ir.blocks)
                InlineWorker(validator=None).inline_ir(func_ir, block, index, callee_ir, ())
                return


def _pause_at_start(func_ir: Any) -> None:
    """Makes the function a generator, even if it shares memory and has no barrier."""
    entry = func_ir.blocks[min(func_ir.blocks)]
    loc = entry.loc
    lanes, unused = entry.scope.redefine("$lanes", loc), entry.scope.redefine("$unused", loc)
    entry.insert_before_terminator(ir.Assign(ir.Const(collectives.WHOLE_BLOCK, loc), lanes, loc))
    entry.insert_before_terminator(ir.Assign(ir.Yield(lanes, loc, index=None), unused, loc))
    func_ir.is_generator = func_ir.func_id.is_generator = True


@register_pass(mutates_CFG=True, analysis_only=False)
class _Translate(FunctionPass):
    _name = "keras_gpu_sources_translate"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        func_ir = state.func_ir
        translation = _Translation(_cooperative[state.func_id.func])
        translation.rewrite(func_ir, state.signatures)
        # Each array declaration has just become a new intrinsic, which Numba must be told of.
        state.typingctx.refresh()
        if translation.cooperative:
            _pause_at_start(func_ir)
        func_ir._definitions = ir_utils.build_definitions(func_ir.blocks)
        postproc.PostProcessor(func_ir).run()
        state.metadata["shared"], state.metadata["locals"] = translation.shared, translation.locals
        return True


class _Compiler(compiler.CompilerBase):
    signatures: Sequence[Any] = ()

    def define_pipelines(self) -> list[Any]:
        self.state.signatures = self.signatures
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.add_pass_after(_Translate, InlineClosureLikes)
        pipeline.finalize()
        return [pipeline]
