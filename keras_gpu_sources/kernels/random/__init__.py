"""Keys, the generator, and the kernels that fill arrays from it."""
