"""The hardware cases, with the stand-in's fixtures."""

from tests.gpu.test_memory import *  # noqa: F403
