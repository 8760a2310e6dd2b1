"""Runs a kernel from inside a compiled program, with no Python between XLA and the kernel."""
