"""The hardware cases, with the stand-in's fixtures."""

from tests.gpu.test_kernels import *  # noqa: F403
