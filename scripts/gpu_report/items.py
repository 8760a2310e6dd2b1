"""What a run on a card does, with the most telling things first."""

from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
SELF_TEST = "self-test"

# By name, the files of tests/gpu. These are of the main job, and come before the races.
_FIRST_TESTS = {
    "readme": ["readme"],
    "hand-over": ["races", "memory", "tensors", "checking"],
    "training": ["training", "in_step"],
}
# These take long to compile, so they come after. Any file that is not named is among the "others".
_LATER_TESTS = {"layers": ["layers"], "kernels": ["kernels", "arithmetic", "distributions"]}
# By name, the benchmark's suite and a part of the race's title.
_RACES = {
    "source-race": ("sources", "costs nothing"),
    "compiled-race": ("compiled", "MLP on 32 x"),
    "blur-race": ("layers", "taps: {size}"),
    "geometry-race": ("layers", "shear: {size}"),
    "simclr-race": ("layers", "SimCLR chain: {size}"),
    "jitter-race": ("layers", "Colour jitter: {size}"),
}
_LAST_RACE = {"step-race": ("step", "")}


class Item(NamedTuple):
    """One process, and one row of the report."""

    backend: str
    name: str
    arguments: list[str]  # Python's

    def __str__(self) -> str:
        return f"{self.backend}:{self.name}"

    @property
    def is_race(self) -> bool:
        return self.name.endswith("-race")


def plan(backends: list[str], is_quick: bool, without: list[str]) -> list[Item]:
    """`without` names contenders to leave out of the races, besides those that use only a CPU."""
    named = {stem for stems in (_FIRST_TESTS | _LATER_TESTS).values() for stem in stems}
    stems = {path.stem.removeprefix("test_") for path in ROOT.glob("tests/gpu/test_*.py")}

    def races(table: dict[str, tuple[str, str]]) -> dict[str, list[str]]:
        options = ["--seconds", "2", "--without", "(CPU)", *without]
        options += ["--quick"] if is_quick else []
        size = "" if is_quick else "32 x 224"
        return {
            name: ["-m", "benchmarks", suite, "--only", title.format(size=size), *options]
            for name, (suite, title) in table.items()
        }

    commands = {
        SELF_TEST: ["-m", "keras_gpu_sources"],
        **_tests(_FIRST_TESTS),
        **races(_RACES),
        **_tests(_LATER_TESTS | {"others": sorted(stems - named)}),
        **races(_LAST_RACE),
    }
    return [Item(backend, *command) for command in commands.items() for backend in backends]


def _tests(table: dict[str, list[str]]) -> dict[str, list[str]]:
    # With -v each test's name is printed as it begins, so the output names one that hangs.
    options = ["-v", "-p", "no:cacheprovider", "-rfEs", "--tb=short", "--disable-warnings"]
    return {
        name: ["-m", "pytest", *options, "-m", "gpu", *(f"tests/gpu/test_{s}.py" for s in stems)]
        for name, stems in table.items()
    }
