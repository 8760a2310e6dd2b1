"""Each augmentation alone, beside Keras's layers and the other peers."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

import keras_gpu_sources as kgs
from benchmarks import harness, peers
from benchmarks.harness import Contender, Report
from benchmarks.workloads import Workload, workloads

_COPY = "a plain copy"
# On a scale of 0 to 1. Keras resamples five times, each of which smooths a little.
_OUR_TOLERANCE, _KERAS_TOLERANCE = 1e-4, 0.03


def run(report: Report) -> None:
    batch, sizes = (2, [32]) if report.quick else (32, [224, 32])
    known = ("cv2", "albumentations", "dm_pix", "kornia", "torchvision")
    absent = [name for name in known if not harness.installed(name)]
    if absent:
        report.note(f"Not installed, and so left out: {', '.join(absent)}.")
    for work in (work for size in sizes for work in workloads(size)):
        title = f"{work.title}: {batch} x {work.size} x {work.size} x 3"
        if not report.wants(title):
            continue
        images = work.images(batch)
        contenders = [
            *_ours(work, images),
            *_keras(work, images, report),
            *peers.contenders(work, images),
            *_yardsticks(images),
        ]
        report.race(title, contenders, work.checker(), unit="batch", yardstick=_COPY)


def _ours(work: Workload, images: np.ndarray) -> Iterator[Contender]:
    for suffix, compiled in modes():
        pipeline = kgs.layers.Pipeline(work.layers(kgs.layers))
        yield Contender(
            f"kgs{suffix}", caller(pipeline, images, compiled), tolerance=_OUR_TOLERANCE
        )


def _keras(work: Workload, images: np.ndarray, report: Report) -> Iterator[Contender]:
    """Keras's layers in each way that they can run. The fastest is the one to beat."""
    ways = modes() + ([(", eager", False)] if keras.config.backend() == "jax" else [])
    for suffix, compiled in ways:
        layers = work.layers(keras.layers)
        if (
            compiled
            and keras.config.backend() == "tensorflow"
            and not all(x.supports_jit for x in layers)
        ):
            report.note(f"{work.title}: Keras's layers cannot run under XLA on TensorFlow.")
            continue
        stack = keras.Sequential([keras.Input(images.shape[1:]), *layers])
        yield Contender(
            f"Keras{suffix}", caller(stack, images, compiled), tolerance=_KERAS_TOLERANCE
        )


def _yardsticks(images: np.ndarray) -> Iterator[Contender]:
    x = keras.ops.convert_to_tensor(images)
    yield Contender(_COPY, lambda: x + 1.0, tolerance=None)
    if harness.gpu_name():

        def round_trip() -> Any:
            # JAX keeps the host copy of an array, so each trip starts from a new one.
            return keras.ops.convert_to_tensor(keras.ops.convert_to_numpy(x + 1.0)) + 1.0

        yield Contender("a round trip through the host", round_trip, tolerance=None)


def modes() -> list[tuple[str, bool]]:
    return {
        "tensorflow": [(", XLA", True), (", no XLA", False)],
        "jax": [("", True)],
        "torch": [("", False)],
    }[keras.config.backend()]


def caller(layer: keras.Layer, images: Any, compiled: bool) -> Callable[[], Any]:
    """Call `layer` as a training step would, with new draws each time."""
    backend = keras.config.backend()
    x = keras.tree.map_structure(keras.ops.convert_to_tensor, images)

    def call(x: Any) -> Any:
        return layer(x, training=True)

    if backend == "tensorflow":
        graph = sys.modules[backend].function(call, jit_compile=compiled)
        return lambda: graph(x)
    if not compiled:
        return lambda: call(x)

    step = sys.modules[backend].jit(
        lambda seeds, x: layer.stateless_call([], seeds, x, training=True)
    )
    seeds = [variable.value for variable in layer.non_trainable_variables]

    def run() -> Any:
        result, seeds[:] = step(seeds, x)
        return result

    return run
