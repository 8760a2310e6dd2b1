"""Which variables of a `RawKernel`'s module could be set from outside."""

import pytest

from keras_gpu_sources.kernels.c.source import require_no_variables

pytestmark = pytest.mark.once


class Raw:
    name = "k"

    def __init__(self, declaration):
        self.code = declaration + '\nextern "C" __global__ void k(const float* x) { int i = 0; }'


@pytest.mark.parametrize(
    "declaration",
    [
        "__device__ float v;",
        "__constant__ float v[100];",
        "__constant__ float v[2] = {1, 2};",
        "static __device__ unsigned long long v = 0;",
        "__device__ __managed__ int v;",
        "__device__ __align__(16) float v[4];",
        "__device__ const float *v;",
    ],
)
def test_a_variable_is_refused_by_name(declaration):
    with pytest.raises(NotImplementedError, match="variable `v`"):
        require_no_variables(Raw(declaration))


@pytest.mark.parametrize(
    "declaration",
    [
        "__device__ float f(float v = 1) { return v; }",
        "__constant__ const float v[2] = {1, 2};",
        "const __device__ float v = 2;",
        "static constexpr __device__ int v = 2;",
        "struct S { __device__ float operator[](int i); __device__ S& operator+=(S o); };",
        "#define INLINE __device__ __forceinline__\ntypedef float real;",
        "// __device__ float v;",
    ],
)
def test_a_function_or_a_constant_is_not(declaration):
    assert require_no_variables(Raw(declaration)) is None
