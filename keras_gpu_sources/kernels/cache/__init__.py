"""Keeps compiled kernels on disk, under keys that cover all that went into them."""
