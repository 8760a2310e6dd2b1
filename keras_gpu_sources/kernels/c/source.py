"""Reads the source out of either kind of CUDA C kernel."""

import functools
import re
from typing import Any

from keras_gpu_sources.kernels.c.cuda_c import CudaKernel

_COMMENT = re.compile(r"//.*?$|/\*.*?\*/", re.DOTALL | re.MULTILINE)
_DIRECTIVE_OR_ALIGNMENT = re.compile(r"^\s*#.*$|\b(?:__align__|alignas)\s*\([^()]*\)", re.MULTILINE)
# A declaration in a GPU's memory that ends, or is given its value, before any parenthesis.
_VARIABLE = re.compile(
    r"((?:\w+\s+)*?__(?:device|constant|managed)__\b[^;=(){}\[]*?)(\w+)\s*[;=\[]"
)
_MACRO = re.compile(r"^\s*#\s*define\s+(\w+)((?:.*\\\n)*.*)", re.MULTILINE)
_FUNCTION_HEAD = re.compile(r"\b(?!(?:if|for|while|switch)\b)(\w+)\s*\([^(){};]*\)[\s\w]*\{")


def is_raw_kernel(kernel: Any) -> bool:
    """Tells a `cupy.RawKernel` without importing CuPy."""
    return any(
        cls.__name__ == "RawKernel" and cls.__module__.startswith("cupy")
        for cls in type(kernel).__mro__
    )


def source_of(kernel: Any) -> CudaKernel | None:
    """Returns None for a kernel from a binary, from nvcc, or known only by its mangled name."""
    if isinstance(kernel, CudaKernel):
        return kernel
    if not kernel.code or kernel.backend != "nvrtc" or kernel.name.startswith("_Z"):
        return None
    return CudaKernel(kernel.code, kernel.name, options=kernel.options)


def require_source(kernel: Any) -> CudaKernel:
    source = source_of(kernel)
    if source is None:
        raise NotImplementedError(
            f"Kernel `{kernel.name}` can only run on a GPU, because it comes from a binary, from "
            "nvcc or from a name expression. Make it with kgs.CudaKernel(code, name)."
        )
    if source is not kernel and _has_gpu():  # without one, nobody can have set a variable
        require_no_variables(kernel)
    return source


@functools.cache
def _has_gpu() -> bool:
    from cupy.cuda import runtime

    try:
        return runtime.getDeviceCount() > 0
    except runtime.CUDARuntimeError:
        return False


@functools.lru_cache(maxsize=256)
def require_no_variables(kernel: Any) -> None:
    """For a kernel that is to be compiled anew, which would part it from its `RawModule`."""
    if isinstance(kernel, CudaKernel):
        return
    code = _DIRECTIVE_OR_ALIGNMENT.sub("", _without_comments(kernel.code))
    for kind, name in _VARIABLE.findall(code):
        if name != "operator" and not re.search(r"\bconst(expr)?\b[^*]*$", kind):
            raise NotImplementedError(
                f"Kernel `{kernel.name}` has to be compiled anew for this launch, and would not "
                f"see a value that its module's variable `{name}` is given from outside. Pass "
                "that value as an argument. If the source sets it, declare it `const`, or make "
                "the kernel with kgs.CudaKernel(code, name)."
            )


def reachable_code(code: str, name: str) -> str:
    """The body of the kernel `name`, and of the functions and macros that it names in turn.

    One source may hold several kernels. If the kernel's body cannot be found, this is all of it.
    """
    code = _without_comments(code)
    bodies = _MACRO.findall(code)
    for head in _FUNCTION_HEAD.finditer(code):
        depth = 1
        for brace in re.finditer("[{}]", code[head.end() :]):
            if not (depth := depth + (1 if brace[0] == "{" else -1)):
                bodies.append((head[1], code[head.end() :][: brace.start()]))
                break
    reached, names = "", {name.partition("<")[0].rpartition(":")[2].strip()}
    while found := [body for owner, body in bodies if owner in names]:
        bodies = [(owner, body) for owner, body in bodies if owner not in names]
        reached += "\n".join(["", *found])
        names = set(re.findall(r"\w+", reached))
    return reached or code


def _without_comments(code: str) -> str:
    return _COMMENT.sub("", code)
