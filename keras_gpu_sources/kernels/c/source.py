"""A CUDA C kernel's source: `kgs.CudaKernel`, its headers, and what a `RawKernel` has of it."""

import dataclasses
import functools
import hashlib
import os
import pathlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

from keras_gpu_sources.kernels.c.parameters import INCLUDE


@dataclasses.dataclass(frozen=True, repr=False)
class CudaKernel:
    """A CUDA C kernel for `batch.launch` or `kgs.ops.launch`. It runs with no GPU or CuPy too.

    It compiles at its first launch: with NVRTC for a GPU, and with the host's C++ compiler for
    the CPU. Python scalars are converted to the parameter types that the kernel declares.

    Args:
        code: The source. It may `#include <kgs/random.cuh>`.
        name: The `__global__` function, as C++ would name it, such as `"fill"` or `"fill<float>"`.
        options: NVRTC's options. Of these, the host compiler gets `-D`, `-U` and `-I`.

    Examples:
        >>> squares = kgs.CudaKernel('''
        ...     __global__ void squares(int* x, int n) {
        ...         int i = blockIdx.x * blockDim.x + threadIdx.x;
        ...         if (i < n) x[i] = i * i;
        ...     }''', "squares")
        >>> (x,) = kgs.ops.launch(squares, kgs.ops.Out((5,), "int32"), 5)
        >>> keras.ops.convert_to_numpy(x).tolist()
        [0, 1, 4, 9, 16]
    """

    code: str
    name: str
    options: Sequence[str] = dataclasses.field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.code, str) or not isinstance(self.name, str):
            raise TypeError(
                "`code` and `name` must be strings; read a file with Path.read_text(). "
                f"Received: {type(self.code).__name__} and {type(self.name).__name__}"
            )
        function = self.name.partition("<")[0].rpartition("::")[2].strip()
        if not function.isidentifier():
            raise ValueError(
                "`name` must name a __global__ function. The order is CudaKernel(code, name). "
                f"Received: name={self.name!r}"
            )
        if isinstance(self.options, str):
            raise TypeError(f"`options` must be a list of strings. Received: {self.options!r}")
        object.__setattr__(self, "options", tuple(self.options))

    def __repr__(self) -> str:
        return f"<CudaKernel {self.name}>"


_INCLUDE_LINE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
_LONG_OPTIONS = {"--define-macro": "-D", "--undefine-macro": "-U", "--include-path": "-I"}


def preprocessor_options(options: Sequence[str]) -> Iterator[str]:
    """NVRTC's `-D`, `-U` and `-I`, each as one short word."""
    words = iter(options)
    for word in words:
        long_name, _, value = word.partition("=")
        if long_name in _LONG_OPTIONS:
            flag = _LONG_OPTIONS[long_name]
        elif word[:2] in _LONG_OPTIONS.values():
            flag, value = word[:2], word[2:].strip()
        else:
            continue
        value = value or next(words, "")
        yield flag + (os.path.abspath(value) if flag == "-I" else value)


def stamped(kernel: CudaKernel) -> CudaKernel:
    """The kernel with one more option, which differs whenever one of its headers does."""
    given = (word[2:] for word in preprocessor_options(kernel.options) if word.startswith("-I"))
    folders = [*map(pathlib.Path, given), INCLUDE]
    texts: dict[pathlib.Path, bytes] = {}
    pending = [(kernel.code.encode(), pathlib.Path())]
    while pending:
        text, home = pending.pop()
        for name in map(os.fsdecode, _INCLUDE_LINE.findall(text)):
            for path in ((folder / name).resolve() for folder in (home, *folders)):
                if path not in texts and path.is_file():
                    texts[path] = path.read_bytes()
                    pending.append((texts[path], path.parent))
    digest = hashlib.sha256(b"\0".join(texts.values())).hexdigest()[:16]
    return dataclasses.replace(kernel, options=(*kernel.options, f"-DKGS_HEADERS_{digest}"))


class Stamps:
    """One source's kernels as it first launched them, so that no edit changes a run half way."""

    def __init__(self) -> None:
        self._known: dict[CudaKernel, tuple[object, CudaKernel]] = {}

    def of(self, kernel: object, source: CudaKernel) -> CudaKernel:
        """`source` is the code of `kernel`. A kernel that has been made again is read again."""
        known = self._known.get(source)
        if known is None or known[0] is not kernel:
            known = self._known[source] = kernel, stamped(source)
        return known[1]

    def forget(self) -> None:
        self._known.clear()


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
