"""Runs the hardware tests on each installed backend, then the benchmark, and writes one report.

It installs nothing. This Python needs the package's dependencies, a CUDA extra, pytest, hypothesis
and SciPy. The exit status is 0 only if a GPU was used and everything on it passed.
"""

import argparse
import datetime
import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BACKENDS = ("tensorflow", "jax", "torch")
_NEEDS = ("keras", "numba", "numba_cuda", "cupy", "loky", "optree", "pytest", "hypothesis", "scipy")
_LINES_KEPT = 150


class Report:
    """Written again after each step, so that a run which is cut short still leaves one."""

    def __init__(self, path: Path, python: Sequence[str]) -> None:
        self.path = path
        self.card: str | None = None
        self.passed = True
        self._python = python
        self._verdicts: list[str] = []
        self._sections: list[str] = []

    def run(self, backend: str, *arguments: str) -> tuple[bool, str]:
        """Whether the command passed, and what it printed."""
        print(f"{backend}: python {' '.join(arguments)}", flush=True)
        done = subprocess.run(
            [*self._python, *arguments],
            cwd=ROOT,
            env={**os.environ, "KERAS_BACKEND": backend, "KGS_EXPECT_GPU": "1"},
            capture_output=True,
            text=True,
        )
        return done.returncode == 0, done.stdout + (done.stderr if done.returncode else "")

    def add(self, backend: str, step: str, verdict: str, details: str) -> None:
        print(f"{backend}, {step}: {verdict}", flush=True)
        self.passed &= verdict != "FAILED"
        self._verdicts.append(f"| {backend} | {step} | {verdict} |")
        self._sections.append(f"## {backend}: {step}\n\n{details}")
        table = "\n".join(["| backend | step | result |", "| --- | --- | --- |", *self._verdicts])
        title = f"# {self.card or 'No GPU was used'}, {datetime.date.today()}"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text("\n\n".join([title, table, *self._sections]) + "\n")


def _verdict(passed: bool) -> str:
    return "passed" if passed else "FAILED"


def _quoted(output: str) -> str:
    return "\n".join(["```", *output.strip().splitlines()[-_LINES_KEPT:], "```"])


def _self_test(report: Report, backend: str) -> bool:
    """Returns whether this backend uses a GPU."""
    passed, output = report.run(backend, "-m", "keras_gpu_sources")
    card = re.search(r"^device +cuda:\d+ \((.*)\)$", output, re.MULTILINE)
    report.card = report.card or (card and card[1])
    verdict = "not tested: this build uses no GPU" if passed and not card else _verdict(passed)
    report.add(backend, "self-test", verdict, _quoted(output))
    return bool(card)


def _hardware_tests(report: Report, backend: str, selection: str) -> None:
    options = ["-q", "-p", "no:cacheprovider", "-rfEs", "--tb=short", "--show-capture=no"]
    passed, output = report.run(
        backend, "-m", "pytest", *options, "-m", "gpu", "-k", selection, "tests/gpu"
    )
    report.add(backend, "hardware tests", _verdict(passed), _quoted(output))


def _benchmark(report: Report, backend: str, suite: str, options: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        passed, output = report.run(backend, "-m", "benchmarks", suite, "--out", folder, *options)
        tables = "".join(path.read_text() for path in Path(folder).glob("*.md"))
    details = re.sub(r"^#", "###", tables, flags=re.MULTILINE) if passed else _quoted(output)
    report.add(backend, f"benchmark of {suite}", _verdict(passed), details)


def main(argv: Sequence[str], python: Sequence[str] = (sys.executable,)) -> int:
    sys.path.insert(0, str(ROOT))
    from benchmarks.__main__ import SUITES

    parser = argparse.ArgumentParser(prog="scripts/test gpu", description=__doc__)
    installed = [name for name in BACKENDS if importlib.util.find_spec(name)]
    parser.add_argument("--backends", nargs="+", choices=installed, default=installed)
    parser.add_argument("--benchmarks", nargs="*", choices=SUITES, default=SUITES)
    parser.add_argument("--quick", action="store_true", help="benchmark at tiny sizes")
    parser.add_argument("-k", default="", metavar="TEXT", help="only these tests, as in pytest")
    parser.add_argument("--out", type=Path, default=ROOT / "build/gpu-report.md", metavar="FILE")
    options = parser.parse_args(argv)
    missing = [name for name in _NEEDS if not importlib.util.find_spec(name)]
    if missing := missing + ([] if installed else ["a backend"]):
        parser.error(
            f"{sys.executable} lacks {', '.join(missing)}. Install the package for a GPU as the "
            "README says, with pytest, hypothesis and scipy, or name another Python in PYTHON."
        )

    report, on_gpu = Report(options.out, python), []
    for backend in options.backends:
        if _self_test(report, backend):
            on_gpu.append(backend)
            _hardware_tests(report, backend, options.k)
    for backend in on_gpu:
        for suite in options.benchmarks:
            _benchmark(report, backend, suite, ["--quick"] if options.quick else [])
    print(f"Wrote {report.path}")
    return 0 if on_gpu and report.passed else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
