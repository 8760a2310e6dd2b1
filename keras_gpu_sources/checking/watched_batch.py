"""A `Batch` that marks its memory, so that unwritten cells and stray writes can be seen."""

import dataclasses
import math
from typing import Any

import numpy as np
import numpy.typing as npt

from keras_gpu_sources.checking.host_arrays import HostArrayWatch
from keras_gpu_sources.checking.parameters import ParameterWatch
from keras_gpu_sources.devices.base import Array, is_on_gpu
from keras_gpu_sources.feed.batch import Batch, ShapeLike, as_dtype, as_shape
from keras_gpu_sources.feed.workspace import Workspace
from keras_gpu_sources.kernels import pitfalls
from keras_gpu_sources.kernels.gpu import offline
from keras_gpu_sources.kernels.launch import is_numba_kernel, launch, name_of
from keras_gpu_sources.kernels.launch_checks import DEFAULT_BLOCK, MAX_THREADS
from keras_gpu_sources.kernels.numba import optional_cuda, versions
from keras_gpu_sources.kernels.random.distributions.arrays import distribution_of
from keras_gpu_sources.kernels.random.keys import Key

# One for each run. Repeated to any width they are huge numbers, which no routine makes by chance.
MARKS = (0x7A, 0x79, 0x7B, 0x78, 0x77, 0x76)
_GUARD = 0xC3
_GUARD_BYTES = 1 << 16


def holds_mark(array: np.ndarray, mark: int) -> np.ndarray:
    """Which cells still consist of the byte `mark` alone."""
    return np.asarray((_bytes(array).reshape(*array.shape, array.itemsize) == mark).all(axis=-1))


@dataclasses.dataclass
class KernelLog:
    """What one check has learnt about the kernels, over all its runs."""

    seen: dict[int, Any] = dataclasses.field(default_factory=dict)
    faults: list[str] = dataclasses.field(default_factory=list)
    uses_seed: bool = False  # `batch.seed`, whose numbers depend on the replicas
    draws_on_own_grid: set[str] = dataclasses.field(default_factory=set)  # kernels' names
    notes: dict[str, None] = dataclasses.field(default_factory=dict)  # an ordered set

    def __post_init__(self) -> None:
        self.parameters = ParameterWatch(self.faults)
        self.host_arrays = HostArrayWatch()


class WatchedBatch(Batch):
    def __init__(self, workspace: Workspace, *args: Any, mark: int, log: KernelLog) -> None:
        super().__init__(workspace, *args)
        self._device = workspace.device
        self._mark = mark
        self._log = log
        self._guards: list[tuple[str, Array, Array]] = []
        self._may_upload = False

    @property
    def xp(self) -> Any:
        self._may_upload = True
        return self._device.xp

    @property
    def seed(self) -> int:
        self._log.uses_seed = True
        return super().seed

    def asarray(self, value: Any) -> Array:
        self._may_upload = True
        return super().asarray(value)

    def empty(self, shape: ShapeLike, dtype: npt.DTypeLike = "float32") -> Array:
        shape, dtype, device = as_shape(shape), as_dtype(dtype), self._device
        end = _GUARD_BYTES + math.prod(shape) * dtype.itemsize
        # CUDA C has no bounds checks, and a missing `if` overruns by up to a block of rows.
        after = max(_GUARD_BYTES, min(1024 * math.prod(shape[1:]) * dtype.itemsize, 64 << 20))
        raw = super().empty(end + after, np.uint8)

        def fill(host: np.ndarray) -> None:
            host[:] = _GUARD
            host[_GUARD_BYTES:end] = self._mark

        device.write(raw, fill)
        self._guards.append((f"{dtype} array of shape {shape}", raw[:_GUARD_BYTES], raw[end:]))
        return device.view(raw, (device.address_of(raw) or 0) + _GUARD_BYTES, shape, dtype)

    def launch(self, kernel: Any, *args: Any, **shape: Any) -> None:
        if is_numba_kernel(kernel) and distribution_of(kernel) is not None:
            self._launch_distribution(kernel, args, shape)
            return
        name = name_of(kernel)
        is_new = id(kernel) not in self._log.seen
        self._log.seen[id(kernel)] = kernel
        self._log.parameters.report("The routine")
        if shape.get("grid") is not None and any(isinstance(arg, Key) for arg in args):
            self._log.draws_on_own_grid.add(name)
        self._log.host_arrays.note(self, name, args, self._residents, self._may_upload)
        if is_new and is_numba_kernel(kernel):
            self._rehearse_on_cpu(kernel, name, args, shape)
        try:
            with self._log.parameters.launching(kernel, self._device, shape) as watched:
                super().launch(watched, *args, **shape)
        except IndexError:
            raise
        except Exception as error:
            self._log.faults.append(f"Kernel `{name}` does not run on {self._device.name}: {error}")
            raise
        if is_new and self.stream is None:
            self._compile_for_gpu(kernel, name, args)
        self.check_guards(f"Kernel `{name}`")

    def check_guards(self, culprit: str) -> None:
        for array, *guards in self._guards:
            for side, guard in zip(("before the start", "past the end"), guards, strict=True):
                if (self._device.to_host(guard) != _GUARD).any():
                    raise IndexError(f"{culprit} wrote out of bounds, {side} of the {array}.")

    def _launch_threads(self, kernel: Any, args: tuple[Any, ...], rows: int) -> None:
        if distribution_of(kernel) is None:
            super()._launch_threads(kernel, args, rows)
        else:
            self._launch_distribution(kernel, args, {"grid": -(-rows // DEFAULT_BLOCK)})

    def _launch_distribution(self, kernel: Any, args: Any, shape: dict[str, Any]) -> None:
        """The package's own kernel, in which only the parameters can be wrong."""
        self._log.parameters.report("The routine")
        if self.stream is not None:  # on a GPU a Numba kernel keeps no record
            self._run_on_copies(kernel, args, self.size, shape)
        super().launch(kernel, *args, **shape)
        self._log.parameters.report(None)

    def _compile_for_gpu(self, kernel: Any, name: str, args: tuple[Any, ...]) -> None:
        if optional_cuda.import_error:
            note = f"Skipped compiling the kernels for a GPU: {versions.import_advice()}"
        elif not offline.available():
            note = "Skipped compiling the kernels for a GPU: that needs the cu12 or cu13 extra."
        else:
            try:
                compiled = offline.compile_for_gpu(kernel, args)
                note = (
                    f"Kernel `{name}` compiles for a GPU: {compiled.registers} registers, "
                    f"{compiled.spill_bytes} bytes spilled."
                )
            except offline.CompileError as error:
                self._log.faults.append(str(error))
                return
        self._log.notes[note] = None

    def _rehearse_on_cpu(self, kernel: Any, name: str, args: Any, shape: dict[str, Any]) -> None:
        """Runs the kernel on host copies, whose indices are checked, as a GPU's are not."""
        try:
            as_given = self._run_on_copies(kernel, args, self.size, shape)
        except IndexError:
            raise
        except Exception as error:
            if self.stream is not None:  # on the CPU the real launch is about to report it
                reason = str(error).partition("\n")[0]
                self._log.notes[f"Skipped the index check of kernel `{name}`: {reason}"] = None
            return
        self._log.parameters.report(f"Kernel `{name}`")
        if shape.get("grid") is None and not pitfalls.survey(kernel).adapts_to_grid:
            self._try_more_threads(kernel, name, args, shape, as_given)
            self._log.parameters.forget()

    def _try_more_threads(
        self, kernel: Any, name: str, args: Any, shape: dict[str, Any], as_given: list[np.ndarray]
    ) -> None:
        """A kernel that wants a thread for each cell leaves no mark unwritten in `batch.zeros`."""
        try:
            with_more = self._run_on_copies(kernel, args, 2 * self.size + MAX_THREADS, shape)
        except Exception:  # it counts on the default grid, which is right
            return
        before = [self._device.to_host(arg) for arg in args if _is_array(arg)]
        for old, given, more in zip(before, as_given, with_more, strict=True):
            # Only beyond the last cell that was written, since atomics may scatter differently.
            ends = [
                np.flatnonzero(_bytes(new) != _bytes(old)).max(initial=-1) for new in (given, more)
            ]
            if ends[1] // old.itemsize > ends[0] // old.itemsize:
                self._log.faults.append(
                    f"Kernel `{name}` writes more of the {old.dtype} array of shape {old.shape} "
                    "when it is given more threads. By default a launch has one for each row: "
                    "loop over the row in the kernel, or pass `grid`."
                )
                return

    def _run_on_copies(
        self, kernel: Any, args: Any, rows: int, shape: dict[str, Any]
    ) -> list[np.ndarray]:
        copies = tuple(map(self._copied, args))
        launch(kernel, copies, rows=rows, **shape)
        return [copy for copy, arg in zip(copies, args, strict=True) if _is_array(arg)]

    def _copied(self, arg: Any) -> Any:
        if isinstance(arg, tuple):
            items = list(map(self._copied, arg))
            return type(arg)(*items) if hasattr(arg, "_fields") else tuple(items)
        return self._device.to_host(arg) if _is_array(arg) else arg


def _is_array(arg: Any) -> bool:
    return isinstance(arg, np.ndarray) or is_on_gpu(arg)


def _bytes(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
