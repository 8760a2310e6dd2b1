"""Finds faults in a routine before a long run."""

from keras_gpu_sources.checking.faults import check
from keras_gpu_sources.checking.report import CheckError

__all__ = ["CheckError", "check"]
