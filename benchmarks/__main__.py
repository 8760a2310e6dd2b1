"""Measure this package beside whichever of its peers are installed.

KERAS_BACKEND picks the framework. The work runs on a GPU if that framework sees one.
"""

import argparse
import importlib
from pathlib import Path

# Each names a module here with a function `run(report: harness.Report) -> None`.
SUITES = (
    "sources",
    "compiled",
    "images",
    "kernels",
    "distributions",
    "layers",
    "single_layers",
    "volumes",
    "step",
)
# These need something more installed, so they run only when named.
OPTIONAL_SUITES = ("h100",)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    known = ", ".join(SUITES + OPTIONAL_SUITES)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"any of {known}")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it works")
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="only races with TEXT in the title"
    )
    parser.add_argument(
        "--without", nargs="+", default=(), metavar="TEXT", help="no contender so named"
    )
    parser.add_argument("--seconds", type=float, default=4.0, help="time to spend on each race")
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"), metavar="FOLDER")
    options = parser.parse_args()
    for suite in options.suites:
        if suite not in SUITES + OPTIONAL_SUITES:
            parser.error(f"unknown suite {suite!r}: choose from {known}")

    from benchmarks import harness  # after the parser, so that `--help` need not load Keras

    for suite in options.suites or SUITES:
        report = harness.Report(
            suite,
            quick=options.quick,
            only=options.only,
            without=options.without,
            seconds=options.seconds,
        )
        importlib.import_module(f"benchmarks.{suite}").run(report)
        for path in report.write(options.out):
            print(f"Wrote {path}")


if __name__ == "__main__":
    main()
