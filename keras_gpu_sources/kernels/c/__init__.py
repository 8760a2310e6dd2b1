"""CUDA C kernels: their parameters, and running them with CuPy or with the host compiler."""
