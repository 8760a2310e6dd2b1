"""Numba kernels for a GPU: launched, or only compiled."""
