"""Every notebook runs at a small size, and is its script."""

import re

import pytest

from tests import processes

pytestmark = pytest.mark.example
EXAMPLES = processes.ROOT / "examples"
NOTEBOOKS = ["heston", "blur", "cpu_operation", "segmentation", "image_folder"]


def numbers(pattern, text):
    found = [float(number) for number in re.findall(pattern, text)]
    assert found, text
    return found


def check_heston(printed):
    # About a hundredth of the full run already gives the prices roughly.
    errors = numbers(r"([+-]\d+\.\d+)%", printed)
    assert len(errors) == 3 and max(map(abs, errors)) < 10


def check_cpu_operation(printed):
    before, after = numbers(r"loss (\d+\.\d+)", printed)
    assert before == after


def test_no_notebook_is_left_out():
    assert {path.stem for path in EXAMPLES.glob("*.ipynb")} == set(NOTEBOOKS)


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_is_its_script_and_runs(name, monkeypatch, tmp_path):
    jupytext, nbclient = pytest.importorskip("jupytext"), pytest.importorskip("nbclient")
    notebook, script = (jupytext.read(EXAMPLES / f"{name}.{kind}") for kind in ("ipynb", "py"))
    assert [cell.source for cell in notebook.cells] == [cell.source for cell in script.cells], (
        f"Run: jupytext --update --to ipynb examples/{name}.py"
    )
    assert notebook.metadata["accelerator"] == "GPU"  # what Colab reads
    monkeypatch.setenv("KGS_EXAMPLE_SIZE", "small")
    monkeypatch.setenv("PYTHONPATH", str(processes.ROOT))
    monkeypatch.delenv("MPLBACKEND")
    nbclient.execute(notebook, cwd=tmp_path, kernel_name="python3", timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    printed = [output.text for output in outputs if output.get("name") == "stdout"]
    assert re.match(r"Device: (cpu|cuda:0), with Keras", printed[0])
    if check := {"heston": check_heston, "cpu_operation": check_cpu_operation}.get(name):
        check("".join(output.get("text", "") for output in outputs))


def test_new_collocation_points_solve_the_equation():
    printed = processes.run(EXAMPLES / "collocation.py", KGS_EXAMPLE_SIZE="small")
    assert numbers(r"exact solution: (\d+\.\d+)", printed)[0] < 0.05


def test_the_epidemics_posterior_is_informative_and_calibrated():
    printed = processes.run(EXAMPLES / "epidemic.py", KGS_EXAMPLE_SIZE="small")
    assert numbers(r"error is (\d+\.\d+)%", printed)[0] < 15  # half the prior's spread
    assert numbers(r"the truth in (\d+\.\d+)%", printed) == pytest.approx([50, 80, 95], abs=5)


def test_the_volumes_example_starts_to_find_the_organ():
    printed = processes.run(EXAMPLES / "volumes.py", KGS_EXAMPLE_SIZE="small")
    assert numbers(r"Dice of the organ: (\d\.\d+)", printed)[0] > 0.7


def test_the_benchmark_runs(tmp_path):
    processes.run("-m", "benchmarks", "--quick", "--out", tmp_path)
    written = {path.name.partition("-")[0] + path.suffix for path in tmp_path.iterdir()}
    assert written >= {"sources.md", "sources.png", "layers.md", "layers.png", "kernels.md"}
    assert written >= {"compiled.md", "images.md", "volumes.md", "distributions.md"}
