"""Functions with an overload for each target, and a kernel that shows which were taken."""

from numba import cuda
from numba.extending import overload


def cuda_or_generic(x):
    raise NotImplementedError


def generic_or_cpu(x):
    raise NotImplementedError


@overload(cuda_or_generic, target="generic")
def _(x):
    return lambda x: x + 1


@overload(cuda_or_generic, target="cuda")
def _(x):
    if x.name == "float64":  # for any other type a GPU goes on to the generic one
        return lambda x: x + 2 + cuda.threadIdx.x


@overload(generic_or_cpu, target="cpu")
def _(x):
    return lambda x: x + 3


@overload(generic_or_cpu, target="generic")
def _(x):
    return lambda x: x + 4


@cuda.jit
def choices(out):
    out[0], out[1], out[2] = cuda_or_generic(10.0), cuda_or_generic(20), generic_or_cpu(30)


ON_A_GPU = [12, 21, 34]
