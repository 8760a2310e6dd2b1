"""What a framework with a compiler does its own way to put a routine in the model's step."""

from collections.abc import Callable, Hashable
from typing import Any, Protocol

import numpy as np

from keras_gpu_sources.handover.base import Placement, Tensor

# (ticket, a tensor for each resident) to one replica's part of a batch.
Make = Callable[[Any, list[Tensor]], Any]
# (JAX's state, a table of tickets for each replica, each resident on each replica) to the logs of
# the last step. It changes the lists of the state in place.
Loop = Callable[[Any, list[np.ndarray], list[list[Tensor]]], Any]


class Loops(Protocol):
    def zeros(self, shape: tuple, dtype: str) -> Tensor: ...

    def bitcast(self, x: Tensor, dtype: str) -> Tensor: ...

    def convert(self, value: Any) -> Tensor:
        """An array as a tensor, with its own dtype if the framework has it."""

    def compiled(self, make: Make) -> Make:
        """`make` under XLA."""

    def fingerprint(self, make: Callable[[Tensor], Any], words: int) -> Hashable:
        """Traces `make` on a ticket. Equal results mean equal operations and equal constants."""

    def loop(self, model: Any, step: Callable[..., Any], make: Make, placement: Placement) -> Loop:
        """Runs the model's `step` on the batch of each ticket. It must not keep `model` alive."""
