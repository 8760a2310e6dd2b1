"""`kgs.CudaKernel`."""

import dataclasses
from collections.abc import Sequence


@dataclasses.dataclass(frozen=True, repr=False)
class CudaKernel:
    """A CUDA C kernel for `batch.launch`, which also runs where there is no GPU and no CuPy.

    It compiles at its first launch: with NVRTC for a GPU, and with the host's C++ compiler for
    the CPU. Python scalars are converted to the parameter types that the kernel declares.

    Args:
        code: The source. It may `#include <kgs/random.cuh>`.
        name: The `__global__` function, as C++ would name it, such as `"fill"` or `"fill<float>"`.
        options: NVRTC's options. Of these, the host compiler gets `-D`, `-U` and `-I`.

    Example:
        >>> noise = kgs.CudaKernel('''
        ...     #include <kgs/random.cuh>
        ...     __global__ void noise(float* x, int n, float scale, kgs::Key key) {
        ...         int i = blockIdx.x * blockDim.x + threadIdx.x;
        ...         if (i < n) x[i] = scale * kgs::normal(key, i, 0);
        ...     }''', "noise")
        >>> def routine(batch):
        ...     x = batch.empty((batch.size, 1))
        ...     batch.launch(noise, x, batch.size, 0.5, batch.new_key())
        ...     return x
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
