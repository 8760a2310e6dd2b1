"""Kernels and device functions that are declared with a signature."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from numba import types
from numba.core import errors, registry, sigutils
from numba.core.typing import Signature

from keras_gpu_sources.kernels.numba import optional_cuda
from keras_gpu_sources.kernels.numba.optional_cuda import cuda

_declared: weakref.WeakKeyDictionary[Any, list[Signature]] = weakref.WeakKeyDictionary()


def allow_signatures() -> None:
    """Lets `@cuda.jit("void(float32[:])")` be used on a machine with no GPU.

    Numba compiles a function with a signature where it is defined, which fails with no GPU. After
    this call it compiles at its first launch, and on the CPU its arguments and its result are
    converted to the declared types, as on a GPU. Where Numba finds a GPU, nothing changes.

    Call it before the kernels are defined or imported. It replaces `numba.cuda.jit` in the whole
    process, so it also serves code that you cannot edit.

    Example:
        >>> kgs.allow_signatures()
        >>> @cuda.jit("int32(int32)", device=True)
        ... def half(n):
        ...     return n / 2  # in a kernel, half(7.9) is 3
    """
    if optional_cuda.import_error is None and not hasattr(cuda.jit, "defers_signatures"):
        cuda.jit = _deferring(cuda.jit)


def _deferring(original: Callable[..., Any]) -> Any:
    @functools.wraps(original)
    def jit(func_or_sig: Any = None, *args: Any, **options: Any) -> Any:
        given = [func_or_sig] if sigutils.is_signature(func_or_sig) else func_or_sig
        # Asking starts the driver, as compiling for the signature would have.
        if not isinstance(given, list) or cuda.is_available():
            return original(func_or_sig, *args, **options)
        parsed = [sigutils.normalize_signature(signature) for signature in given]

        def decorate(function: Any) -> Any:
            jitted = original(function, *args, **options)
            if jitted.targetoptions.get("device"):
                _bind_when_called(jitted)
            elif any(result not in (None, types.void) for _, result in parsed):
                raise TypeError(
                    f"Kernel `{function.__name__}` cannot return a value. Declare it void, or "
                    f"pass device=True. Received: {func_or_sig}"
                )
            return declare(jitted, [Signature(result, kinds, None) for kinds, result in parsed])

        return decorate

    vars(jit)["defers_signatures"] = True
    return jit


def _bind_when_called(function: Any) -> None:
    """`kgs.check` compiles for a GPU where there is none, and must see the declared types too."""

    def get_call_template(args: Any, kws: Any) -> Any:
        del function.get_call_template
        try:
            for signature in of(function):
                function.compile_device(signature.args, signature.return_type)
        except Exception:
            function.get_call_template = get_call_template
            raise
        function.disable_compile()
        return function.get_call_template(args, kws)

    function.get_call_template = get_call_template


def declare(function: Any, signatures: list[Signature]) -> Any:
    _declared[function] = signatures
    return function


def of(function: Any) -> list[Signature]:
    """The signatures that a `@cuda.jit` function is held to. Most have none."""
    if function in _declared:
        return _declared[function]
    if type(function).__name__ != "CUDADispatcher" or getattr(function, "_can_compile", True):
        return []
    return [
        Signature(compiled.signature.return_type, tuple(kinds), None)
        for kinds, compiled in function.overloads.items()
    ]


def choose(name: str, declared: list[Signature], given: Sequence[Any], **rules: bool) -> Signature:
    """The signature that Numba picks for arguments of the types `given`."""
    kinds = tuple(as_on_gpu(types.unliteral(kind)) for kind in given)
    context = registry.cpu_target.typing_context
    if (best := context.resolve_overload(name, declared, kinds, {}, **rules)) is None:
        raise errors.TypingError(_mismatch(f"`{name}`", declared, kinds))
    return best


def for_launch(kernel: Any, given: tuple[Any, ...]) -> tuple[Any, ...]:
    """The types that the kernel sees. numba-cuda would read any array as the declared one."""
    if not (declared := of(kernel)):
        return given
    name = kernel.py_func.__name__
    # With no single best signature a GPU refuses a launch, though it takes the first for a call.
    with contextlib.suppress(errors.TypingError, TypeError):
        best = choose(name, declared, given, allow_ambiguous=False)
        if not any(map(_loses_fraction, given, best.args)):
            return tuple(map(converted, given, best.args))
    raise TypeError(_mismatch(f"Kernel `{name}`", declared, given))


def converted(given: Any, declared: Any) -> Any:
    """An array keeps what more is known of it, such as that it is read-only."""
    if isinstance(given, types.Array):
        return given
    if isinstance(given, types.BaseTuple) and isinstance(declared, types.BaseTuple):
        items = list(map(converted, given, declared))
        return types.BaseTuple.from_types(items, getattr(declared, "instance_class", None))
    return declared


def as_on_gpu(kind: Any) -> Any:
    """A device array is never read-only."""
    if isinstance(kind, types.Array):
        return kind.copy(readonly=False)
    if isinstance(kind, types.BaseAnonymousTuple):
        return types.Tuple([as_on_gpu(item) for item in kind])
    return kind


def _loses_fraction(given: Any, declared: Any) -> bool:
    return isinstance(given, types.Float) and isinstance(declared, types.Integer)


def _mismatch(subject: str, declared: list[Signature], given: Sequence[Any]) -> str:
    def listed(kinds: Sequence[Any]) -> str:
        return f"({', '.join(map(str, kinds))})"

    return (
        f"{subject} is declared for {' or '.join(listed(s.args) for s in declared)}. Pass such "
        "arguments, as in `np.float32(0.5)` or `array.view(dtype)`, or remove the signature. "
        f"Received: {listed(given)}"
    )
