"""The public surface, what an import loads, and the installed wheel."""

import doctest
import inspect
import re
import shutil
import subprocess
import sys
import zipfile

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests import processes


@pytest.mark.once
def test_every_public_name_loads():
    assert all(getattr(kgs, name) is not None for name in kgs.__all__)
    with pytest.raises(AttributeError, match="no attribute 'Source'"):
        _ = kgs.Source


@pytest.mark.once
@pytest.mark.parametrize(
    "name", ["DeviceSource", "SampleSource", "ArraySource", "ReplaySource", "MixedSource"]
)
def test_the_docstrings_examples_run(name):
    failed, attempted = doctest.testmod(
        inspect.getmodule(getattr(kgs, name)), extraglobs={"kgs": kgs, "keras": keras, "np": np}
    )
    assert attempted and not failed


FRESH_PROCESS = """
import sys

def loaded():
    return {name.partition(".")[0] for name in sys.modules}

import keras
by_keras = loaded()
import numpy as np
import keras_gpu_sources as kgs

assert any(name.endswith(">RandomFlip") and cls is kgs.layers.RandomFlip
           for name, cls in keras.saving.get_custom_objects().items())
assert not (loaded() - by_keras) & {"numba", "cupy", "cuda", "tensorflow", "jax", "torch"}

# The first batch comes before any other call into the framework.
x = kgs.DeviceSource(lambda batch: batch.zeros(3) + 1, batch_size=3, device="cpu").at(0)
assert keras.ops.convert_to_numpy(x).tolist() == [1, 1, 1]
assert not (loaded() - by_keras) & {"cupy", "tensorflow", "jax", "torch"}
print("fine")
"""


@pytest.mark.slow
def test_a_fresh_process_loads_only_what_it_needs():
    assert "fine" in processes.run("-c", FRESH_PROCESS)


@pytest.mark.slow
@pytest.mark.once
def test_the_readmes_code_runs_from_an_installed_wheel(tmp_path):
    tree, site = tmp_path / "tree", tmp_path / "site"
    shutil.copytree(processes.ROOT / "keras_gpu_sources", tree / "keras_gpu_sources")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(processes.ROOT / name, tree)
    processes.run("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, tree)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)

    def files(root):
        paths = (root / "keras_gpu_sources").rglob("*.*")
        return {path.relative_to(root) for path in paths if path.suffix != ".pyc"}

    assert files(site) == files(tree)
    blocks = re.findall(r"```python\n(.*?)```", (tree / "README.md").read_text(), re.DOTALL)
    assert len(blocks) >= 2
    script = site / "readme.py"  # so that Python looks beside it first
    script.write_text("\n".join([*blocks, "print(kgs.__file__)"]))
    done = subprocess.run([sys.executable, script], cwd=site, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert str(site) in done.stdout
    assert "loss" in done.stdout
