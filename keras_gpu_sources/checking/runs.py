"""Makes steps of a source in marked memory, and keeps host copies of what they gave."""

import functools
import pickle
import random
from typing import Any, NamedTuple

import numpy as np

from keras_gpu_sources.checking.watched_batch import KernelLog, WatchedBatch
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.reader import Reader
from keras_gpu_sources.feed.steps import Make, ReadOptions
from keras_gpu_sources.feed.workspace import Workspace
from keras_gpu_sources.fitting.refusals import FitRules
from keras_gpu_sources.handover.base import Placement


class Run(NamedTuple):
    step: int
    mark: int
    arrays: dict[str, np.ndarray]


def _global_generators() -> bytes:
    return pickle.dumps((np.random.get_state(legacy=False), random.getstate()))


class Watcher:
    """What one check has learnt from making steps, beside their values."""

    def __init__(self, reader: Reader) -> None:
        self.log = KernelLog()
        self.refusal: str | None = None  # the first of `fit`'s
        self.drew_from_global_generator = False
        self._reader = reader
        # With no model at hand, a batch may do without targets.
        self._rules = FitRules(needs_targets=False, needs_rows=True)

    def make(self, step: int, mark: int, shares: int = 1) -> Run:
        """With several `shares` the rows are made as by so many replicas, and joined."""
        run = Run(step, mark, {})

        def record(parent: Make, batch: Any, workspace: Workspace) -> outputs.Flat:
            arrays, structure = parent(batch, workspace)
            batch.check_guards("The routine")
            self.log.parameters.report("The routine")
            try:
                self._rules.require(arrays, structure, step)
            except ValueError as error:
                self.refusal = self.refusal or f"`fit` would refuse step {step}. {error}"
            for name, array in zip(outputs.output_names(structure), arrays, strict=True):
                rows, earlier = workspace.device.to_host(array), run.arrays.get(name)
                is_first = earlier is None or not rows.ndim
                run.arrays[name] = rows if is_first else np.concatenate([earlier, rows])
            return arrays, structure

        before = _global_generators()
        (whole,) = self._reader.whole_placement().replicas
        options = ReadOptions(
            Placement(tuple(whole._replace(share=share) for share in range(shares)), shares),
            stages=[record],
            watched_batch=functools.partial(WatchedBatch, mark=mark, log=self.log),
        )
        self._reader.make(step, options)
        # Only the latest run counts: in the first, an import or a compiler may draw.
        self.drew_from_global_generator = _global_generators() != before
        return run
