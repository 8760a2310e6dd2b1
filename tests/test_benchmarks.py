"""The benchmark reports each race, with figures that agree. Nothing here depends on speed."""

import math
import re

import pytest

from benchmarks import harness
from benchmarks.__main__ import SUITES
from tests import processes
from tests.sources.helpers import BACKEND

OURS = ["kgs, XLA", "kgs, no XLA"]
LAYERS = [*OURS, "Keras, no XLA", "OpenCV (CPU), workers", "a plain copy"]
SAMPLERS = ["@cuda.jit", "batch, hand-over included", "NumPy"]
OVERLAP = ["both", "the step alone", "the routine alone"]
# For each suite: how each race's title starts, and who must take part on TensorFlow, ours first.
RACES = {
    "sources": {
        "fit with a routine that costs nothing": [
            *("DeviceSource", "one resident batch", "stock PyDataset", "from_generator")
        ],
        "DeviceSource: a routine and a step": OVERLAP,
        "SampleSource: a routine and a step": OVERLAP,
        "ReplaySource": ["reuse=8", "the routine alone", "the step alone"],
        "Scaling": ["as it is", "10 times the steps", "10 times the batch"],
    },
    "compiled": {
        "fit of an MLP on 32 x 64 given inputs": [
            *("compiled, 100 steps an execution", "ordinary, 1 step an execution")
        ],
        "fit of an MLP": [
            "compiled, 100 steps an execution",
            "ordinary, 1 step an execution",
            "by hand, 100 steps a call",
        ],
    },
    "images": {
        "250 x 230, usual, resized": ["ImageSource", "image_dataset_from_directory"],
        "250 x 230, usual, cropped": ["ImageSource"],
        "500 x 375, each with a PNG mask": ["ImageSource", "tf.data"],
    },
    "kernels": {"A Monte Carlo kernel": ["@cuda.jit", "njit(parallel=True)"]},
    "distributions": dict.fromkeys(["gamma", "beta", "poisson", "binomial"], SAMPLERS),
    "layers": dict.fromkeys(
        ["Blur, 9 taps", "Blur, 23 taps", "Flip, rotation", "Colour jitter", "SimCLR"], LAYERS
    ),
    "single_layers": dict.fromkeys(
        ["RandomRotation", "RandomBrightness"], (*OURS, "Keras, no XLA")
    ),
    "volumes": {
        "Affine, elastic and blur": [*OURS, "SciPy"],
        "Time for a million voxels": ["side 32", "side 16", "side 48"],
    },
    "step": {"A small CNN's training step": ["no augmentation", "kgs.layers", "keras.layers"]},
}
# These have no result to compare: they draw at random, or do other work as a yardstick.
NOT_COMPARED = {
    *("250 x 230, usual, cropped", "RandomRotation", "RandomBrightness"),
    *("Time for a million voxels", "a plain copy", "the routine alone"),
}
# The tables that are no race, with the number of their rows.
TABLES = {
    "sources": {"Memory that the source holds": 3},
    "compiled": {"Memory over 400 compiled steps": 4},
    "images": {"Scanning and memory": 4},
    "kernels": {"Start-up": 2},
    "distributions": {"One thread": 4},
    "single_layers": {"Keras's best time over ours": 2},
}


def tables_of(path):
    """For each table's title, the cells of each row under that row's first."""
    tables = {}
    for title, body in re.findall(r"^## (.*)\n\n((?:\|.*\n)+)", path.read_text(), re.MULTILINE):
        rows = [line[2:-2].split(" | ") for line in body.splitlines()[2:]]
        tables[title] = {name: cells for name, *cells in rows}
    return tables


def take(tables, start):
    (title,) = [title for title in tables if title.startswith(start)]
    return tables.pop(title)


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    processes.run("-m", "benchmarks", "--quick", "--out", folder, KERAS_BACKEND="tensorflow")
    return folder


@pytest.mark.example
@pytest.mark.parametrize("suite", SUITES)
def test_the_benchmark_runs(reports, suite):
    tables = tables_of(reports / f"{suite}-tensorflow.md")
    for start, names in RACES[suite].items():
        rows = take(tables, start)
        assert next(iter(rows)) == names[0] and set(rows) >= set(names), start
        for name, (ms, _, ratio, error, *_) in rows.items():
            assert 0 < float(ms) < math.inf, (start, name)
            # With one round a ratio is that of the two times, each rounded to three digits.
            expected = float(ms) / float(rows[names[0]][0])
            assert abs(float(ratio) - expected) <= 0.011 * expected + 0.005, (start, name)
            if not {start, name} & NOT_COMPARED:
                assert error != "not compared" and math.isfinite(float(error)), (start, name)
    for start, count in TABLES.get(suite, {}).items():
        rows = take(tables, start)
        assert len(rows) == count, start
        assert all(math.isfinite(float(cell)) for cells in rows.values() for cell in cells), start
    assert not tables, "Add these to RACES or TABLES."
    assert (reports / f"{suite}-tensorflow.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.once
def test_the_figures_of_a_race_on_a_clock_that_the_test_moves(monkeypatch, tmp_path):
    now = [0.0]

    def taking(seconds, result):
        def run():
            now[0] += seconds
            return result

        return run

    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    monkeypatch.setattr(harness, "installed", lambda module: False)  # so that there is no chart
    report = harness.Report("made up", seconds=0)
    contenders = [
        harness.Contender("ours", taking(0.008, 0.0), units=2),
        harness.Contender("peer", taking(0.012, -0.5), tolerance=0.5),
        harness.Contender("copy", taking(0.002, 9.0), tolerance=None),
    ]
    report.race("A race", contenders, abs, yardstick="copy")
    report.write(tmp_path)
    assert tables_of(tmp_path / f"made up-{BACKEND}.md") == {
        "A race (median of 5 rounds)": {
            "ours": ["4", "4 to 4", "1.00", "0", "2.0"],
            "peer": ["12", "12 to 12", "3.00", "0.5", "6.0"],
            "copy": ["2", "2 to 2", "0.50", "not compared", "1.0"],
        }
    }


@pytest.mark.once
@pytest.mark.parametrize("error", [0.6, math.nan])
def test_a_contender_with_a_wrong_result_is_not_timed(error):
    wrong = harness.Contender("peer", lambda: error, tolerance=0.5)
    with pytest.raises(harness.Disagreement, match=f"peer is off by {error}"):
        harness.Report("made up", quick=True).race("A race", [wrong], abs)
