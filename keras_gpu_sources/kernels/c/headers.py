"""The files that a CUDA C kernel includes. No cache of compiled code sees them change by itself."""

import dataclasses
import hashlib
import os
import pathlib
import re
from collections.abc import Iterator, Sequence

from keras_gpu_sources.kernels.c.cuda_c import CudaKernel
from keras_gpu_sources.kernels.c.parameters import INCLUDE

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
