"""A notebook's first cell installs the package with no edit, where it is not installed yet."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests import processes
from tests.test_examples import EXAMPLES
from tests.test_notebooks import NOTEBOOKS

pytestmark = pytest.mark.example

# As in Colab, it is imported before any cell runs, and an upload lands in the current folder.
COLAB = """
import shutil, sys, types
def upload():
    return {{shutil.copy({upload!r}, ".").removeprefix("./"): b""}}
sys.modules["google.colab"] = types.SimpleNamespace(files=types.SimpleNamespace(upload=upload))
"""


def first_cell(name="heston"):
    cells = json.loads((EXAMPLES / f"{name}.ipynb").read_text())["cells"]
    return "".join(next(cell["source"] for cell in cells if cell["cell_type"] == "code"))


def copy_clone(target):
    shutil.copytree(processes.ROOT / "keras_gpu_sources", target / "keras_gpu_sources")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(processes.ROOT / name, target)
    return target


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    clone = copy_clone(tmp_path_factory.mktemp("clone"))
    processes.run("-m", "build", "--wheel", "--no-isolation", clone)
    return next(clone.glob("dist/*.whl"))


@pytest.fixture
def run_cell(tmp_path):
    """Runs it in an environment with all that this one has but the package, and with no index."""
    venv.create(tmp_path / "env")
    others = tmp_path / "others"
    others.mkdir()
    for folder in (path for path in sys.path if path.endswith("site-packages")):
        for entry in Path(folder).iterdir():
            if "keras_gpu_sources" not in entry.name and not (others / entry.name).exists():
                (others / entry.name).symlink_to(entry)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path / "env"}))
    (site / "others.pth").write_text(str(others))
    # pip reads the second of these inverted.
    environment = {**os.environ, "PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}
    environment.pop("PYTHONPATH", None)

    def run(folder, prelude=""):
        folder.mkdir(exist_ok=True)
        report = "print(importlib.util.find_spec('keras_gpu_sources').origin)"
        command = [tmp_path / "env/bin/python", "-c", "\n".join([prelude, first_cell(), report])]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        installed = [path.name.partition("-")[0] for path in site.glob("*.dist-info")]
        if done.returncode == 0:
            assert str(site) in done.stdout
            assert installed == ["keras_gpu_sources"]  # so nothing else was upgraded
        return done

    return run


def test_all_notebooks_look_for_the_package_alike():
    parts = {first_cell(name).partition("def lacks")[2].partition("raise")[0] for name in NOTEBOOKS}
    assert len(parts) == 1


def test_inside_a_clone(run_cell, tmp_path):
    done = run_cell(copy_clone(tmp_path / "clone") / "examples")
    assert done.returncode == 0, done.stderr


def test_beside_a_clone_that_has_the_packages_name(run_cell, tmp_path):
    copy_clone(tmp_path / "content/keras_gpu_sources")
    done = run_cell(tmp_path / "content")
    assert done.returncode == 0, done.stderr


def test_beside_a_wheel(run_cell, tmp_path, wheel):
    (tmp_path / "content").mkdir()
    shutil.copy(wheel, tmp_path / "content")
    done = run_cell(tmp_path / "content")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("kind", ["wheel", "zip"])
def test_colab_asks_for_an_upload(run_cell, tmp_path, wheel, kind):
    if kind == "zip":
        clone = copy_clone(tmp_path / "elsewhere/main")
        wheel = shutil.make_archive(clone, "zip", clone.parent, clone.name)
    done = run_cell(tmp_path / "content", COLAB.format(upload=str(wheel)))
    assert done.returncode == 0, done.stderr
    assert "Upload the package" in done.stdout


def test_with_nothing_nearby_it_says_what_to_do(run_cell, tmp_path):
    assert "Put a clone or a wheel" in run_cell(tmp_path / "content").stderr
