"""Timing contenders fairly, and writing down the result.

A suite calls `report.race(title, contenders, check=...)` for each comparison, and `report.table`
or `report.note` for whatever is not a time. The first contender is the one that the others are
compared with.
"""

import functools
import importlib.metadata
import importlib.util
import os
import platform
import random
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

# Short calls are repeated until one measurement lasts this long, in seconds.
_MIN_MEASUREMENT = 0.03
_MIN_ROUNDS = 5
_PACKAGES = (
    "keras",
    "numpy",
    "numba",
    "kornia",
    "torchvision",
    "dm_pix",
    "albumentationsx",
    "monai",
    "opencv-python-headless",
    "opencv-python",
)


@dataclass(frozen=True)
class Contender:
    """One way to do a piece of work.

    Attributes:
        name: For the table.
        run: Does the work once and returns its result. The harness waits for the device.
        units: How many units of work, such as steps, one call does. Times are for one unit.
        tolerance: The largest error that the race's `check` may find. None skips the check, for
            a yardstick that does other work, such as a plain copy.
    """

    name: str
    run: Callable[[], Any]
    units: float = 1
    tolerance: float | None = 0.0


@dataclass(frozen=True)
class Timing:
    """Seconds for one unit of work, once for each round."""

    name: str
    rounds: list[float]
    error: float | None

    @property
    def seconds(self) -> float:
        return statistics.median(self.rounds)

    def ratio_to(self, other: "Timing") -> float:
        """This time over the other's. Pairing by round cancels slow drifts of the machine."""
        return statistics.median(a / b for a, b in zip(self.rounds, other.rounds, strict=True))


class Disagreement(AssertionError):
    """A contender's output is wrong, so its time would mean nothing."""


class Report:
    """The results of one suite. Each is printed as it comes."""

    def __init__(
        self,
        suite: str,
        quick: bool = False,
        only: str = "",
        seconds: float = 4.0,
        without: Sequence[str] = (),
    ) -> None:
        self.suite = suite
        self.quick = quick
        self._only, self._without = only, without
        self._seconds = 0.0 if quick else seconds
        self._blocks: list[str] = []
        self._races: dict[str, list[Timing]] = {}
        self.note(f"# Benchmark: {suite}\n\n{describe_machine()}")
        if quick:
            self.note("These are `--quick` sizes. The times say nothing about speed.")

    def wants(self, title: str) -> bool:
        """Whether `--only` lets this race run. Ask before costly preparations."""
        return self._only.lower() in title.lower()

    def race(
        self,
        title: str,
        contenders: Sequence[Contender],
        check: Callable[[Any], float] | None = None,
        unit: str = "call",
        yardstick: str | None = None,
    ) -> dict[str, Timing]:
        """Warm up, check and time the contenders, in a new order each round.

        Args:
            title: The table's heading.
            contenders: Ours first.
            check: Gives the error of one contender's result, which it gets as NumPy arrays.
            unit: What one unit of work is called.
            yardstick: The name of a contender of which each time is also shown as a multiple.
        """
        if not self.wants(title):
            return {}
        contenders = [
            c for c in contenders if not any(x.lower() in c.name.lower() for x in self._without)
        ]
        errors = [_checked(contender, check) for contender in contenders]
        repeats = [max(1, round(self._least / _measure(c, 1))) for c in contenders]
        rounds: list[list[float]] = [[] for _ in contenders]
        order, shuffler = list(range(len(contenders))), random.Random(0)
        deadline = time.perf_counter() + self._seconds
        while len(rounds[0]) < (1 if self.quick else _MIN_ROUNDS) or time.perf_counter() < deadline:
            shuffler.shuffle(order)
            for i in order:
                rounds[i].append(_measure(contenders[i], repeats[i]) / contenders[i].units)

        timings = {
            c.name: Timing(c.name, times, error)
            for c, times, error in zip(contenders, rounds, errors, strict=True)
        }
        self._races[title] = list(timings.values())
        first = self._races[title][0]
        header = ["", f"ms a {unit}", "fastest to slowest", f"time over {first.name}'s", "error"]
        rows = [
            [
                timing.name,
                _digits(timing.seconds * 1e3),
                f"{_digits(min(timing.rounds) * 1e3)} to {_digits(max(timing.rounds) * 1e3)}",
                f"{timing.ratio_to(first):.2f}",
                "not compared" if timing.error is None else f"{timing.error:.1g}",
            ]
            for timing in timings.values()
        ]
        if yardstick is not None:
            header.append(f"over {yardstick}")
            for row, timing in zip(rows, timings.values(), strict=True):
                row.append(f"{timing.ratio_to(timings[yardstick]):.1f}")
        self.table(f"{title} (median of {len(first.rounds)} rounds)", header, rows)
        return timings

    def table(self, title: str, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        lines = [header, ["---"] * len(header), *rows]
        body = "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
        self.note(f"## {title}\n\n{body}")

    def note(self, text: str) -> None:
        self._blocks.append(text)
        print(text, end="\n\n", flush=True)

    def write(self, folder: Path) -> list[Path]:
        """Write the tables as Markdown, and the races as a chart if Matplotlib is installed."""
        folder.mkdir(parents=True, exist_ok=True)
        stem = f"{self.suite}-{keras.config.backend()}"
        paths = [folder / f"{stem}.md"]
        if self._races and installed("matplotlib"):
            paths.append(folder / f"{stem}.png")
            _chart(self._races).savefig(paths[1], dpi=110)
        elif self._races:
            self.note("There is no chart, because Matplotlib is not installed.")
        paths[0].write_text("\n\n".join(self._blocks) + "\n")
        return paths

    @property
    def _least(self) -> float:
        return 0.0 if self.quick else _MIN_MEASUREMENT


def installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def gpu_name() -> str | None:
    """The GPU that the active framework computes on, if any."""
    backend = keras.config.backend()
    framework = sys.modules[backend]
    if backend == "tensorflow":
        gpus = framework.config.get_visible_devices("GPU")
        details = framework.config.experimental.get_device_details
        return details(gpus[0]).get("device_name", "GPU") if gpus else None
    if backend == "jax":
        device = framework.devices()[0]
        return device.device_kind if device.platform == "gpu" else None
    return framework.cuda.get_device_name() if framework.cuda.is_available() else None


def wait(result: Any) -> Any:
    """Return once the device has finished computing `result`."""
    backend = keras.config.backend()
    framework = sys.modules[backend]
    if backend == "jax":
        framework.block_until_ready(result)
    elif gpu_name() and backend == "tensorflow":
        framework.test.experimental.sync_devices()
    elif gpu_name():
        framework.cuda.synchronize()
    return result


def describe_machine() -> str:
    cpu = platform.processor() or platform.machine()
    info = Path("/proc/cpuinfo")
    if info.exists():
        names = [line for line in info.read_text().splitlines() if line.startswith("model name")]
        cpu = names[0].split(":", 1)[1].strip() if names else cpu
    backend = keras.config.backend()
    versions = [f"{backend} {sys.modules[backend].__version__}"]
    for package in _PACKAGES:
        try:
            versions.append(f"{package} {importlib.metadata.version(package)}")
        except importlib.metadata.PackageNotFoundError:
            continue
    if backend == "tensorflow":  # on a CPU it changes convolutions tenfold
        versions.append(f"TF_ENABLE_ONEDNN_OPTS={os.environ.get('TF_ENABLE_ONEDNN_OPTS', 'unset')}")
    return f"{gpu_name() or 'No GPU'}; {cpu}, {cores()} cores. {', '.join(versions)}."


def _checked(contender: Contender, check: Callable[[Any], float] | None) -> float | None:
    """Run once, which also compiles, and return the result's error."""
    result = wait(contender.run())
    if check is None or contender.tolerance is None:
        return None
    error = float(check(keras.tree.map_structure(_to_numpy, result)))
    if not error <= contender.tolerance:
        raise Disagreement(f"{contender.name} is off by {error:g}, above {contender.tolerance:g}.")
    return error


def _to_numpy(x: Any) -> np.ndarray:
    return keras.ops.convert_to_numpy(x) if keras.ops.is_tensor(x) else np.asarray(x)


def _measure(contender: Contender, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        wait(contender.run())
    return (time.perf_counter() - start) / repeats


def _digits(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _chart(races: dict[str, list[Timing]]) -> Any:
    from matplotlib.figure import Figure

    heights = [len(timings) + 2.5 for timings in races.values()]
    figure = Figure(figsize=(9, 0.6 + 0.22 * sum(heights)), layout="constrained")
    figure.suptitle(describe_machine().split(". ")[0] + f". Keras on {keras.config.backend()}.")
    axes = figure.subplots(len(races), height_ratios=heights, squeeze=False, sharex=True)[:, 0]
    for ax, (title, timings) in zip(axes, races.items(), strict=True):
        milliseconds = [timing.seconds * 1e3 for timing in timings]
        colors = ["tab:blue"] + ["0.7"] * (len(timings) - 1)
        bars = ax.barh([timing.name for timing in timings], milliseconds, color=colors, log=True)
        ax.bar_label(bars, [_digits(value) for value in milliseconds], padding=3, fontsize=8)
        ax.set_title(title, loc="left", fontsize=10)
        ax.tick_params(labelsize=8)
        ax.invert_yaxis()
        ax.margins(x=0.08)
    axes[-1].set_xlabel("milliseconds (shorter is faster)")
    return figure
