"""Every Python block of the manual runs. Where a page says what comes out, that does."""

import json
import re

import keras
import numba.cuda
import numpy as np
import pytest
from PIL import Image
from scipy import stats

from tests import pages, processes
from tests.augmented.test_tasks import Detector
from tests.sources.helpers import host
from tests.sources.images.pictures import saved

pytestmark = pytest.mark.example
# The test that runs each of these pages, on more backends or section by section.
ELSEWHERE = {
    "compiled.md": "compiled/test_manual.py",
    "own-layer.md": "layers/test_own_layers.py",
    "random-numbers.md": "test_recipes.py",
    "recipes.md": "test_recipes.py",
}


def weights(names):
    return np.hstack(list(map(np.ravel, names["model"].get_weights())))


def learns(*expected, tolerance=0.01):
    return lambda names: np.testing.assert_allclose(weights(names), expected, atol=tolerance)


def first_lesson(names):
    assert names["history"].history["val_loss"][0] < 0.01
    assert names["classifier"].evaluate(names["images"], names["labels"], verbose=0)[1] == 1


def slow_simulators(names):
    learns(1, 2)(names)
    share = np.mean(names["history"].history["nonfinite_share"])
    assert share == pytest.approx(stats.norm.cdf(-2), abs=0.004)


def samples(names):
    learns(0.6, -0.2, 0)(names)  # a row of the inverse
    assert host(names["padded"].at(0))[1]["labels"].tolist() == [[7, -1, -1, -1], [7, 7, 7, -1]]


def checking(names):
    assert names["message"] in (processes.ROOT / "docs/checking.md").read_text()


def using_the_model(names):
    assert names["source"].width == 1.5**2


def images_from_files(names):
    assert (names["breeds"].class_names, len(names["guesses"])) == (["collie", "pug"], 5)
    np.testing.assert_allclose(names["in_files"], [[[4, 5, 14, 25]]], atol=1e-4)
    assert set(host(names["scenes"][0])[1].flat) <= {3, 255}


def fill_variables(names):
    np.testing.assert_allclose(names["model"].predict(np.float32([[-3]])), [[-6]], atol=0.05)


CHECKS = {
    "arrays.md": learns(1, 1, 1, 1, 0),
    "checking.md": checking,
    "fill-variables.md": fill_variables,
    "first-lesson.md": first_lesson,
    "images-from-files.md": images_from_files,
    "many-gpus.md": learns(1, 1, 1, 1, 0, tolerance=0.02),
    "mixing-sources.md": learns(1, 2),
    "porting.md": learns(2, 0, tolerance=0.02),
    "resuming.md": learns(1, 1, 1, 1, 0),
    "samples.md": samples,
    "slow-simulators.md": slow_simulators,
    "using-the-model.md": using_the_model,
}
# KerasHub does not import on the newest Keras, so a model that is built like its own stands in.
GIVEN = {"targets.md": lambda: {"detector": Detector()}}
PAGES = [
    path.name
    for path in sorted((processes.ROOT / "docs").glob("*.md"))
    if "```python" in path.read_text() and path.name not in ELSEWHERE
]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with the files that the pages speak of."""
    for name in ("flowers/daisy", "flowers/rose", "new"):
        (tmp_path / name).mkdir(parents=True)
        for number in range(5):
            Image.new("RGB", (40, 30), (50 * number, 0, 0)).save(tmp_path / name / f"{number}.jpg")
    saved(Image.new("RGB", (40, 30)), tmp_path / "images/a.jpg")
    saved(Image.new("L", (40, 30), 3), tmp_path / "masks/a.png")
    coco = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "categories": [{"id": 1, "name": "dog"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [4, 5, 10, 20]}],
    }
    (tmp_path / "instances.json").write_text(json.dumps(coco))
    table = "path,breed,age,weight\nnew/0.jpg,pug,3,8.5\nnew/1.jpg,collie,5,21.0\n"
    (tmp_path / "dogs.csv").write_text(table)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("numba.cuda.jit", numba.cuda.jit)  # which `allow_signatures` replaces
    return tmp_path


@pytest.mark.parametrize("page", PAGES)
def test_the_page_runs(page, folder):
    keras.utils.set_random_seed(0)
    names = pages.run(page, folder, **GIVEN.get(page, dict)())
    if page in CHECKS:
        CHECKS[page](names)


def test_no_block_is_left_out():
    assert set(CHECKS) <= set(PAGES)
    texts = {page: (processes.ROOT / "docs" / page).read_text() for page in [*PAGES, *ELSEWHERE]}
    # gpu/test_recipes.py runs those.
    assert [page for page, text in texts.items() if "<!-- needs a GPU" in text] == ["porting.md"]
    for page, test in ELSEWHERE.items():
        assert page in (processes.ROOT / "tests" / test).read_text()
    sections = (processes.ROOT / "docs/recipes.md").read_text().split("\n## ")[1:]
    tested = re.findall(
        r'recipe\("(.*?)"\)', (processes.ROOT / "tests/test_recipes.py").read_text()
    )
    assert sorted(section.partition("\n")[0] for section in sections) == sorted(tested)
