"""The samplers behind `kgs.random`'s distributions. `include/kgs/` repeats them step for step.

Every bit is frozen, and the same on every device. So the code uses only float64 operations that
IEEE 754 fixes exactly, and has its own `log` and `exp`. A product never feeds a sum except
through `fma` or `product`, since a GPU's compiler would fuse the two and round once less.
"""
