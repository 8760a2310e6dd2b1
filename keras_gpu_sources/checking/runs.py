"""Makes steps of a source in marked memory, and keeps host copies of what they gave."""

import functools
import pickle
import random
from typing import Any, NamedTuple

import numpy as np

from keras_gpu_sources.checking.watched_batch import KernelLog, WatchedBatch
from keras_gpu_sources.devices.base import Array, Device
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.feed import Feed
from keras_gpu_sources.feed.fit_rules import FitRules


class Run(NamedTuple):
    step: int
    mark: int
    arrays: dict[str, np.ndarray]


def _global_generators() -> bytes:
    return pickle.dumps((np.random.get_state(legacy=False), random.getstate()))


class Watcher:
    """What one check has learnt from making steps, beside their values."""

    def __init__(self, feed: Feed) -> None:
        self.log = KernelLog()
        self.refusal: str | None = None  # the first of `fit`'s
        self.drew_from_global_generator = False
        self._feed = feed
        # With no model at hand, a batch may do without targets.
        self._rules = FitRules(needs_targets=False, needs_rows=True)

    def make(self, step: int, mark: int) -> Run:
        run = Run(step, mark, {})

        def record(batch: WatchedBatch, device: Device, arrays: list[Array], structure: Any) -> Any:
            batch.check_guards("The routine")
            self.log.parameters.report("The routine")
            try:
                self._rules.require(arrays, structure, step)
            except ValueError as error:
                self.refusal = self.refusal or f"`fit` would refuse step {step}. {error}"
            names = outputs.output_names(structure)
            run.arrays.update(zip(names, map(device.to_host, arrays), strict=True))
            return arrays, structure

        before = _global_generators()
        watched = functools.partial(WatchedBatch, mark=mark, log=self.log)
        self._feed.make(step, on_outputs=record, batch_class=watched)
        # Only the latest run counts: in the first, an import or a compiler may draw.
        self.drew_from_global_generator = _global_generators() != before
        return run
