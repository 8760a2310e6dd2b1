"""What a framework with a compiler does its own way to put a routine in the model's step."""

from collections.abc import Callable, Hashable
from typing import Any, Protocol

import numpy as np

from keras_gpu_sources.handover.base import Placement, Tensor

# From a step's arguments and a tensor for each resident, to one replica's part of a batch and its
# counter of faults or None.
Make = Callable[[Any, list[Tensor]], Any]
# From JAX's state, each replica's table of arguments and each resident on each replica, to the last
# step's logs and a list of tensors that hold the code of any fault. It changes the state in place.
Loop = Callable[[Any, list[np.ndarray], list[list[Tensor]]], Any]


class Loops(Protocol):
    def zeros(self, shape: tuple, dtype: str) -> Tensor: ...

    def bitcast(self, x: Tensor, dtype: str) -> Tensor: ...

    def convert(self, value: Any) -> Tensor:
        """An array as a tensor, with its own dtype if the framework has it."""

    def compiled(self, make: Make) -> Make:
        """`make` under XLA."""

    def fingerprint(self, make: Callable[[Tensor], Any], words: int) -> Hashable:
        """Traces `make`. Equal results mean equal operations and equal constants."""

    def loop(self, model: Any, step: Callable[..., Any], make: Make, placement: Placement) -> Loop:
        """Runs the model's `step` on the batch of each row. It must not keep `model` alive."""
