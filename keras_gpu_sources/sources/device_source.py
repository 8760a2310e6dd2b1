"""A source whose batches a routine writes straight into device memory."""

import dataclasses
from collections.abc import Callable
from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.compiled.step.traced_batch import OnDevice
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.runtime import Runtime
from keras_gpu_sources.feed.steps import Passes, Steps
from keras_gpu_sources.feed.workspace import Workspace
from keras_gpu_sources.sources.array_source import CacheableSource


class DeviceSource(CacheableSource):
    """Feeds Keras with batches that a routine makes on the device.

    The routine gets a `Batch` and returns `x`, `(x,)`, `(x, y)` or `(x, y, sample_weight)`, each
    part an array or a nested dict, list or tuple of arrays. Instead of passing one, a subclass
    may define `generate`.

    Args:
        routine: Called as `routine(batch)` for each step, and for each replica.
        batch_size: The rows in a batch, over all replicas.
        num_batches: The steps in a pass. With None the source is endless.
        seed: Fixes all random numbers. None draws one that `keras.utils.set_random_seed` controls.
        device: "auto" for the one that Keras trains on, or "cpu", "cpu:N", "cuda" or "cuda:N".
        prefetch: How many batches are made ahead. With 0 the routine runs on the caller's thread.
        isolated_stream: A promise that the routine uses `batch.stream` and no other stream, not
            even the default one. It lets generation overlap training on torch.
        compiled: Whether to trace the routine and run it inside the model's compiled step, with no
            Python between the steps of an execution. The batches are the same. The routine may
            use kernels and `keras.ops`, but not NumPy, CuPy or state of its own.
        drop_nonfinite: Whether each row that holds NaN or infinity, in any output, gives way to a
            copy of a finite row of the same batch, which the seed chooses.

    Examples:
        >>> def count(batch):
        ...     return batch.zeros(batch.size) + batch.step
        >>> source = kgs.DeviceSource(count, batch_size=2, num_batches=3)
        >>> [keras.ops.convert_to_numpy(x).tolist() for x in source]
        [[0.0, 0.0], [1.0, 1.0], [2.0, 2.0]]
    """

    def __init__(
        self,
        routine: Callable[[Batch], Any] | None = None,
        *,
        batch_size: int,
        num_batches: int | None = None,
        seed: int | None = None,
        device: str = "auto",
        prefetch: int = 2,
        isolated_stream: bool = False,
        compiled: bool = False,
        drop_nonfinite: bool = False,
    ) -> None:
        if routine is not None:
            arguments.function("routine", routine, "routine(batch)")
        elif type(self).generate is DeviceSource.generate:
            raise TypeError("Pass a `routine`, or define `generate(self, batch)` in a subclass.")
        self.__routine = routine
        self.__batch_size = arguments.batch_size(batch_size)
        super().__init__(
            _DeviceSteps(Passes(batch_size, num_batches), arguments.flag("compiled", compiled)),
            seed,
            device,
            prefetch,
            isolated_stream=arguments.flag("isolated_stream", isolated_stream),
            drop_nonfinite=drop_nonfinite,
        )

    @property
    def batch_size(self) -> int:
        """The rows in a batch, over all replicas. It may be changed between passes."""
        return self.__batch_size

    @batch_size.setter
    def batch_size(self, batch_size: int) -> None:
        self.__batch_size = arguments.batch_size(batch_size)

    def generate(self, batch: Batch) -> Any:
        """Makes one device's part of one step. By default it calls `routine`."""
        if self.__routine is None:
            raise NotImplementedError("This source has no `routine` for `generate` to call.")
        return self.__routine(batch)


@dataclasses.dataclass
class _DeviceSteps(Steps):
    passes: Passes
    is_compiled: bool = False
    generate: Any = None  # once bound
    has_users_routine = True

    def bind(self, source: DeviceSource) -> Steps:
        passes = Passes(source.batch_size, self.passes.num_batches)
        return _DeviceSteps(passes, self.is_compiled, source.generate)

    def traceable(self, runtime: Runtime) -> Callable[[Any], Any]:
        return self.generate

    def __call__(self, batch: Batch, workspace: Workspace) -> Any:
        if self.is_compiled:
            return OnDevice(batch, workspace).run_with(self.generate)
        return self.generate(batch)
