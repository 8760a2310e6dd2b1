"""Tests and measures the package on a card for a set time, and writes one report.

It installs nothing. This Python needs the package's dependencies, a CUDA extra, pytest and
hypothesis. The exit status is 0 only if a GPU was used and nothing failed.
"""

import argparse
import importlib.util
import re
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from scripts.gpu_report import running
from scripts.gpu_report.items import ROOT, SELF_TEST, Item, plan
from scripts.gpu_report.report import BEGUN, NO_GPU, Report

_BACKENDS = ("tensorflow", "jax", "torch")
_NEEDS = ("keras", "numba", "numba_cuda", "cupy", "loky", "optree", "pytest", "hypothesis", "scipy")


def work_through(items: list[Item], report: Report, python: Sequence[str], deadline: float) -> None:
    off_the_gpu = set()
    for item in items:
        if item.backend in off_the_gpu:
            report.mark(item, NO_GPU)
        elif time.monotonic() < deadline:
            print(f"\n== {item}", flush=True)
            report.mark(item, BEGUN)
            outcome = running.run(item, python, deadline)
            if item.name == SELF_TEST and outcome.verdict != running.OUT_OF_TIME:
                if card := re.search(r"^device +cuda:\d+ \((.*)\)$", outcome.output, re.MULTILINE):
                    report.card = card[1]
                else:
                    off_the_gpu.add(item.backend)
                    if outcome.verdict == running.PASSED:
                        outcome = outcome._replace(verdict=NO_GPU)
            report.add(item, outcome)
            print(f"== {item}: {outcome.verdict}", flush=True)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="scripts/test gpu", description=__doc__)
    installed = [name for name in _BACKENDS if importlib.util.find_spec(name)]
    add = parser.add_argument
    add("--minutes", type=float, default=9, metavar="N", help="when to stop (default: 9)")
    add("--start", metavar="ITEM", help="go on from this item, and add to the report")
    add("--backends", nargs="+", choices=installed, default=installed)
    add("--out", type=Path, default=ROOT / "build/gpu-report.md", metavar="FILE")
    add("--stand-in", action="store_true", help="rehearse on the stand-in driver, at tiny sizes")
    return parser


def main(argv: Sequence[str]) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    deadline = time.monotonic() + 60 * options.minutes
    missing = [name for name in _NEEDS if not importlib.util.find_spec(name)]
    if missing := missing + ([] if options.backends else ["a backend"]):
        parser.error(
            f"{sys.executable} lacks {', '.join(missing)}. Install the package for a GPU as the "
            "README says, with pytest and hypothesis, or name another Python in PYTHON."
        )

    # Keras's layers need cuDNN, which the stand-in lacks.
    items = plan(options.backends, options.stand_in, ["Keras"] if options.stand_in else [])
    names, earlier = list(map(str, items)), ""
    if options.start:
        if options.start not in names:
            parser.error(f"--start takes one of {', '.join(names)}")
        # The self-tests run at each call, since they tell which card this is and who uses it.
        first = names.index(options.start)
        items = [item for n, item in enumerate(items) if n >= first or item.name == SELF_TEST]
        earlier = options.out.read_text() if options.out.exists() else ""

    report = Report(options.out, items, earlier)
    python = [sys.executable, *(["-m", "tests.stand_in"] if options.stand_in else [])]
    work_through(items, report, python, deadline)
    print(f"\n{report.summary()}\n\nWrote {options.out}")
    return 0 if report.card and not report.has_failure else 1


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the item is ended too
    sys.exit(main(sys.argv[1:]))
