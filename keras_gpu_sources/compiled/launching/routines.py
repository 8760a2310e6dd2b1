"""One of the layers' vector routines as a launch in an XLA program. See `ops/cpu/calling.py`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_gpu_sources.compiled.call.calls import (
    LENGTH,
    LITERAL,
    POINTER,
    Buffer,
    Call,
    Result,
    Routine,
    Word,
)
from keras_gpu_sources.compiled.launching import launcher
from keras_gpu_sources.compiled.launching.interface import Tensor
from keras_gpu_sources.compiled.launching.tensor_launch import kind_of
from keras_gpu_sources.kernels.launch_checks import LaunchShape

_ONE_THREAD = LaunchShape((1, 1, 1), (1, 1, 1), 0, 1)


def launch(
    name: str, address: int, shape: Sequence[Any], dtype: str, header: tuple, args: list[Any]
) -> Tensor:
    """`header` and each of `args` but the tensors are the words of a number."""
    result = Result(tuple(n if isinstance(n, int) else None for n in shape), dtype)
    words = _words(Buffer(True, 0), result)
    operands: list[Tensor] = []
    for arg in (header, *args):
        if isinstance(arg, tuple):
            words += [Word(LITERAL, number) for number in arg]
        else:
            words += _words(Buffer(False, len(operands)), kind_of(arg))
            operands.append(arg)
    call = Call(Routine(address, tuple(words)), name, (), (result,), (), _ONE_THREAD, header[1])
    return launcher.run(call, operands, [tuple(shape)])[0]


def _words(buffer: Buffer, kind: Result) -> list[Word]:
    lengths = [
        Word(LENGTH, i, buffer) if i < len(kind.shape) else Word(LITERAL, 1) for i in range(4)
    ]
    return [Word(POINTER, 0, buffer), Word(LITERAL, np.dtype(kind.dtype).itemsize), *lengths]
