"""Compiles an unmodified Numba CUDA kernel to native code for the CPU."""
