"""The hardware cases, with the stand-in's fixtures."""

from tests.gpu.test_races import *  # noqa: F403
