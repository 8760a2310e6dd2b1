"""Each layer that Keras also has, by itself, beside Keras's.

The two sides draw different numbers, so the results are not compared here. The tests compare them.
"""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

import keras_gpu_sources as kgs
from benchmarks import harness
from benchmarks.harness import Contender, Report
from benchmarks.layers import caller, modes


def _cases(size: int) -> Iterator[tuple[str, tuple]]:
    crop, smaller = (size * 7 // 8,) * 2, (size * 5 // 7,) * 2
    yield from [
        ("RandomRotation", (0.1,)),
        ("RandomBrightness", (0.2,)),
        ("RandomFlip", ()),
        ("RandomZoom", (0.2,)),
        ("RandomTranslation", (0.1, 0.1)),
        ("RandomShear", (0.1, 0.1)),
        ("RandomPerspective", ()),
        ("RandomCrop", crop),
        ("CenterCrop", crop),
        ("Resizing", smaller),
        ("RandomContrast", (0.2,)),
        ("RandomSaturation", (1.0,)),
        ("RandomHue", (0.1,)),
        ("RandomGrayscale", ()),
        ("RandomColorDegeneration", (0.5,)),
        ("RandomInvert", ()),
        ("RandomPosterization", ((2, 6),)),
        ("Solarization", (0.1, 0.5)),
        ("RandomSharpness", (1.0,)),
        ("RandomErasing", ()),
        ("AutoContrast", ()),
        ("Equalization", ()),
        ("MixUp", ()),
        ("CutMix", ()),
    ]


def run(report: Report) -> None:
    batch, sizes = (2, [16]) if report.quick else (32, [224, 32])
    rows: dict[str, list[str]] = {}
    for size in sizes:
        images = np.random.default_rng(0).random((batch, size, size, 3), "float32") * 255
        for name, arguments in list(_cases(size))[: 2 if report.quick else None]:
            title = f"{name}: {batch} x {size} x {size} x 3"
            if not report.wants(title):
                continue
            ours = list(_contenders("kgs", kgs.layers, name, arguments, images))
            theirs = list(_contenders("Keras", keras.layers, name, arguments, images))
            timings = report.race(title, [*ours, *theirs], unit="batch")
            best = min((timings[c.name] for c in theirs), key=lambda timing: timing.seconds)
            rows[title] = [f"{best.ratio_to(timings[c.name]):.2f}" for c in ours]
    header = ["", *(f"kgs{suffix}" for suffix, _ in modes())]
    report.table("Keras's best time over ours", header, [[k, *v] for k, v in rows.items()])


def _contenders(
    label: str, library: Any, name: str, arguments: tuple, images: np.ndarray
) -> Iterator[Contender]:
    for suffix, compiled in modes():
        layer = getattr(library, name)(*arguments)
        layer(keras.Input(images.shape[1:]))
        call = caller(layer, images, compiled)
        if library is keras.layers and compiled and not _runs(call):
            if len(modes()) > 1:
                continue
            layer = getattr(library, name)(*arguments)
            suffix, call = ", eager", caller(layer, images, compiled=False)
        yield Contender(f"{label}{suffix}", call)


def _runs(call: Any) -> bool:
    """Some of Keras's layers cannot be compiled, and each fails with an error of its own."""
    try:
        harness.wait(call())
    except Exception:
        return False
    return True
