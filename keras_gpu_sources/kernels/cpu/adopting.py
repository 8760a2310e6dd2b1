"""Gives the CPU what a user has taught only Numba's CUDA target, with `numba.cuda.extending`.

`overloads` does so for functions. Here are intrinsics, methods, attributes, operators and types.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba import extending, types
from numba.core import datamodel, errors, imputils, registry
from numba.core.typing import Signature, templates

from keras_gpu_sources.kernels.cpu import arithmetic
from keras_gpu_sources.kernels.numba import extensions

UNSUPPORTED = "The CPU runner does not support"
# A kernel's `x.name` is read as this, so that `@njit` code keeps the CPU's own overload.
_AS_ON_GPU = "{}_as_on_gpu"

_typing, _lowering = templates.Registry(), imputils.Registry()
_adopted: list[Any] = []
_renamed: set[str] = set()

# Takes an overload's chooser, and gives the CPU runner's version of it, and its `jit_options`.
Porter = Callable[[Callable[..., Any]], tuple[Callable[..., Any], dict[str, Any]]]


def attribute_name(name: str) -> str:
    return _AS_ON_GPU.format(name) if name in _renamed else name


def is_gpus_intrinsic(value: Any) -> bool:
    if type(value).__name__ != "_Intrinsic" or not extensions.is_users(vars(value)["_defn"]):
        return False
    return _is_for_gpu(vars(value)["_ctor_kwargs"]) or type(value).__module__.startswith(
        "numba.cuda"
    )


@functools.cache
def intrinsic(original: Any) -> Any:
    @functools.wraps(define := vars(original)["_defn"])
    def on_cpu(*args: Any, **kwargs: Any) -> Any:
        if (found := define(*args, **kwargs)) is None:
            return None
        return Signature(found[0].return_type, found[0].args, None), _guarded(found[1])

    return extending.intrinsic(prefer_literal=vars(original)["_prefer_literal"])(on_cpu)


def adopt(port: Porter) -> None:
    """Takes over all that has been registered since the last call."""
    if "bit_count" not in _renamed:
        _adopt_attribute(types.Integer, "bit_count", _bit_count, True, port)
    found = extensions.registered()
    on_cpu = [extension for extension in found if not extension.is_in_cuda_registry]
    for extension in found:
        if extension.entry not in _adopted:
            _adopted.append(extension.entry)
            _adopt(extension, [e.entry for e in on_cpu if e.kind == extension.kind], port)
    registry.cpu_target.typing_context.install_registry(_typing)
    registry.cpu_target.target_context.install_registry(_lowering)


def _adopt(extension: extensions.Extension, on_cpu: list[Any], port: Porter) -> None:
    """Where the user has lowered the same thing for the CPU, that stays."""
    kind, entry, template = extension.kind, extension.entry, extension.template
    if kind == "attributes" and hasattr(entry, "_overload_func"):
        if _is_for_gpu(entry.metadata):
            name = vars(entry)["_attr"]
            more = {"prefer_literal": entry.prefer_literal}
            _adopt_attribute(entry.key, name, entry._overload_func, entry.is_method, port, **more)
    elif kind == "globals" and hasattr(template, "_overload_func"):
        if extensions.package_of(entry[0]) == "_operator" and _is_for_gpu(template.metadata):
            chooser, options = port(template._overload_func)
            made = templates.make_overload_template(entry[0], chooser, options, False, "never")
            _typing.register_global(entry[0], types.Function(made))
    elif not extension.is_in_cuda_registry:
        return
    elif kind == "attributes":
        _typing.attributes.append(entry)  # `register_attr` refuses numba-cuda's classes
    elif kind == "globals":
        is_new = all(other[0] is not entry[0] for other in on_cpu)
        if template is not None and (is_new or not extensions.is_users(entry[0])):
            _typing.register_global(*entry)
    elif kind in ("_handlers", "registry"):
        if all(other[0] is not entry[0] for other in on_cpu):
            (datamodel.default_manager if kind == "_handlers" else extending.typeof_impl).register(
                *entry
            )
    elif all(other[1:] != entry[1:] for other in on_cpu) and not _overrides(extension):
        getattr(_lowering, kind).append((_guarded(entry[0]), *entry[1:]))


def _overrides(lowering: extensions.Extension) -> bool:
    """Whether it is for Numba's own functions and types, and so would change all `@njit` code."""
    is_own = any(inspect.isclass(part) or part is lowering.callee for part in lowering.parts)
    return not is_own and lowering.kind in ("functions", "casts", "constants")


def _is_for_gpu(options: Any) -> bool:
    return options.get("target") in ("cuda", "gpu")


def _bit_count(number: Any) -> Any:
    popc = arithmetic.CUDA["popc"]

    def count(number: Any) -> Any:
        return popc(number)

    return count


def _adopt_attribute(
    owner: Any, name: str, chooser: Any, is_method: bool, port: Porter, **more: Any
) -> None:
    ported, options = port(chooser)
    overload = extending.overload_method if is_method else extending.overload_attribute
    new_name = _AS_ON_GPU.format(name)
    overload(owner, new_name, jit_options=options, target="cpu", **more)(ported)
    if name in _renamed:
        return
    _renamed.add(name)

    @_typing.register_attr
    class OfOtherTypes(templates.AttributeTemplate):
        key = types.Type

        def generic_resolve(self, kind: Any, attribute: str) -> Any:
            return self.context.resolve_getattr(kind, name) if attribute == new_name else None

    @_lowering.lower_getattr(types.Type, new_name)
    def of_other_types(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        return context.get_getattr(kind, name)(context, builder, kind, value, name)


def _guarded(codegen: Any) -> Any:
    """LLVM would end the process at what only a GPU has. Numba then tries other overloads."""

    def guarded(context: Any, builder: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            value = codegen(context, builder, *args, **kwargs)
        except AttributeError as error:
            if error.name != "add_linking_file":
                raise
            raise errors.TypingError(f"{UNSUPPORTED} linked PTX.") from None
        for block in builder.function.blocks:
            for callee in (getattr(step, "callee", None) for step in block.instructions):
                if lacking := _lacking(callee):
                    raise errors.TypingError(f"{UNSUPPORTED} {lacking}.")
        return value

    guarded.__dict__.update(getattr(codegen, "__dict__", {}))
    return guarded


def _lacking(callee: Any) -> str | None:
    if isinstance(callee, ir.InlineAsm):
        return "inline PTX"
    if not isinstance(callee, ir.Function) or not callee.is_declaration:
        return None
    is_known = callee.name.startswith(("llvm.", "_ZN", "NRT_"))
    if "nvvm" in callee.name or not (is_known or llvmlite.binding.address_of_symbol(callee.name)):
        return f"`{callee.name}` in an intrinsic"
    return None
