"""Running a kernel: on CUDA, on the CPU, or compiled offline."""
