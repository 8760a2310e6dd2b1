"""What every device needs to know of Numba and of `numba.cuda`."""
