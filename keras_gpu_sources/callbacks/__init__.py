"""Callbacks that work with a source."""

from keras_gpu_sources.callbacks.fill_variables import FillVariables
from keras_gpu_sources.callbacks.source_stats import SourceStats

__all__ = ["FillVariables", "SourceStats"]
