"""`kgs.CudaKernel`."""

import dataclasses
from collections.abc import Sequence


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
