"""Kernels inside a compiled program: the XLA call, its operations, and a whole routine."""
