"""What each framework does its own way to run a kernel, and the refusals that they share."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

import numpy as np

from keras_gpu_sources.compiled.call.calls import Call
from keras_gpu_sources.handover.base import Placement, Tensor

# From a step's arguments and a tensor for each resident, to one replica's part of a batch and its
# counter of faults or None.
Make = Callable[[Any, list[Tensor]], Any]
# From JAX's state, each replica's table of arguments and each resident on each replica, to the last
# step's logs and a list of tensors that hold the code of any fault. It changes the state in place.
Loop = Callable[[Any, list[np.ndarray], list[list[Tensor]]], Any]


class Launcher(Protocol):
    def uses_gpu(self, tensors: Sequence[Tensor]) -> bool:
        """Whether a launch on these operands will run on a GPU."""

    def holds(self, dtype: str) -> bool:
        """Whether the framework has tensors of this dtype."""

    def is_symbolic_length(self, value: Any) -> bool:
        """Whether `value` is a length that will be known when the launch runs."""

    def constant(self, packed: bytes, like: Sequence[Tensor]) -> Tensor:
        """The bytes as 32-bit words, on the device of a launch with the operands `like`."""

    def run(self, call: Call, operands: list[Tensor], shapes: list[tuple]) -> list[Tensor]:
        """The results. In their `shapes` a tensor stands for a length that is not yet known."""


class Compiler(Launcher, Protocol):
    """A framework that can put a whole routine in the model's step."""

    zeros: Callable  # of a shape and a dtype
    bitcast: Callable
    convert: Callable  # an array to a tensor, with its own dtype if the framework has it

    def compiled(self, make: Make) -> Make:
        """`make` under XLA."""

    def fingerprint(self, make: Callable[[Tensor], Any], words: int) -> Hashable:
        """Traces `make`. Equal results mean equal operations and equal constants."""

    def loop(self, model: Any, step: Callable[..., Any], make: Make, placement: Placement) -> Loop:
        """Runs the model's `step` on the batch of each row. It must not keep `model` alive."""


def no_gradient(kernel: str) -> str:
    return (
        f"Kernel `{kernel}` has no gradient. Run it before any layer that has weights, or pass the "
        "inputs and the results of `kgs.ops.launch` through `keras.ops.stop_gradient`, or give it "
        "a gradient with `keras.ops.custom_gradient`."
    )


def no_export(kernel: str) -> RuntimeError:
    return RuntimeError(
        f"A graph that launches the kernel `{kernel}` cannot be exported, since the kernel is "
        "compiled in this process only. Launch it in training alone, as a `PixelLayer` does, or "
        "save the model with `model.save`."
    )
