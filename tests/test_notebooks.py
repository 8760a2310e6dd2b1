"""Every notebook runs at a small size, and is its script."""

import re

import pytest

from tests import processes
from tests.test_examples import EXAMPLES, numbers

pytestmark = pytest.mark.example
NOTEBOOKS = ["heston", "blur", "cpu_operation", "segmentation", "image_folder"]


def check_heston(printed):
    # About a hundredth of the full run already gives the prices roughly.
    errors = numbers(r"([+-]\d+\.\d+)%", printed)
    assert len(errors) == 3 and max(map(abs, errors)) < 10


def check_cpu_operation(printed):
    before, after = numbers(r"loss (\d+\.\d+)", printed)
    assert before == after


def check_segmentation(printed):
    assert numbers(r"agree on (\d+\.\d+)%", printed)[0] > 98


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
    if check := globals().get(f"check_{name}"):
        check("".join(output.get("text", "") for output in outputs))
