"""Which files are read, with which labels, and for which subset."""

import inspect
import os
import shutil

import numpy as np
import pytest
from PIL import Image

import keras_gpu_sources as kgs
from keras_gpu_sources.sources.images import scanning
from tests.sources.images.pictures import greys, numbered, one_pass, source_of

pytestmark = pytest.mark.once
NAMES = [
    *("dog/2.png", "dog/10.PNG", "dog/b/1.jpg", "dog/b c/1.png", "dog/b/a/1.png", "dog/z.png"),
    *("Émeu gris/é à.JPEG", "Émeu gris/名.bmp", "Cat/1.png", "Cat/x.png/1.png"),
]


@pytest.fixture
def folder(tmp_path):
    numbered(tmp_path / "data", NAMES)
    return tmp_path / "data"


@pytest.fixture
def paths(tmp_path):
    return numbered(tmp_path, [f"{number}.png" for number in range(4)])


def test_what_other_programs_leave_behind_changes_nothing(folder, capsys):
    clean = source_of(folder).file_paths
    litter = [".DS_Store", "dog/._2.png", "dog/Thumbs.db", "dog/.ipynb_checkpoints/2.png"]
    numbered(folder, [*litter, "__MACOSX/dog/2.png", ".git/a.png", "dog/a.txt", "Cat/a.MOV"])
    assert source_of(folder, verbose=True).file_paths == clean
    printed = capsys.readouterr().out
    assert printed.startswith("Found 10 images in 3 classes. Left out 2 other files (.")
    assert ".mov" in printed and printed.count("\n") == 1


def test_links(tmp_path):
    _, one, *_ = numbered(tmp_path, ["a/0.png", "b/1.png", "c/2.png"])
    data = tmp_path / "data"
    data.mkdir()
    (data / "first").symlink_to(tmp_path / "a")
    (data / "second").mkdir()
    (data / "second/file.png").symlink_to(one)
    (data / "second/more").symlink_to(tmp_path / "c")
    (data / "second/loop").symlink_to(data)
    (tmp_path / "c/loop").symlink_to(data / "second")
    x, y = one_pass(source_of(data))
    assert (greys(x), y.tolist()) == ([0, 1, 2], [0, 1, 1])
    assert greys(one_pass(source_of(data, follow_links=False))[0]) == [0, 1]
    (data / "third").symlink_to(tmp_path / "gone")
    with pytest.raises(FileNotFoundError, match=r"third' leads nowhere.*numbered anew"):
        source_of(data)
    assert source_of(data, class_names=["second", "first"]).labels.tolist() == [0, 0, 1]


def test_each_folder_and_file_is_listed_once(tmp_path):
    first, _ = numbered(tmp_path, ["a/2024/0.png", "b/1.png"])
    (tmp_path / "a/0 latest").symlink_to("2024")
    (tmp_path / "a/best.png").symlink_to(first)
    for level in range(14):  # which make 2**14 ways to the last folder
        (tmp_path / f"b/{level}").mkdir()
        for name in "xy":
            (tmp_path / f"b/{level}/{name}").symlink_to(f"../{level + 1}" if level < 13 else "..")
    assert source_of(tmp_path).file_paths == [str(first), str(tmp_path / "b/1.png")]
    (tmp_path / "0").symlink_to("b")
    with pytest.raises(ValueError, match=r"/0' is the same as .*/b'"):
        source_of(tmp_path)


def test_1100_nested_folders(tmp_path):
    folders = [str(tmp_path) + "/a" * depth for depth in range(1, 1101)]
    for folder in folders:
        os.mkdir(folder)
    Image.new("L", (1, 1), 7).save(path := folders[-1] + "/x.png")
    try:
        assert greys(one_pass(source_of(tmp_path))[0]) == [7]
    finally:
        os.remove(path)
        os.removedirs(folders[-1])  # pytest's own way is recursive


def test_paths_as_people_type_them(tmp_path, monkeypatch):
    numbered(tmp_path, ["a/0.png", "a/1.png", "\u00e9/e\u0301.png"])
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    typed = ["~/a/0.png", "a\\1.png", f"{tmp_path}/e\u0301/\u00e9.png"]
    assert greys(one_pass(source_of(typed, labels=None))) == [0, 1, 2]


def test_a_test_set_may_lack_a_class_that_is_named(tmp_path):
    numbered(tmp_path, ["cat/0.png", "cat /1.png", "fox/2.png"])
    assert source_of(tmp_path).class_names == ["cat", "fox"]
    assert one_pass(source_of(tmp_path, class_names=["cat", "dog", "fox"]))[1].tolist() == [0, 0, 2]


def test_a_name_that_is_not_utf8_and_a_change_of_folder(tmp_path, monkeypatch):
    numbered(tmp_path, ["a/0.png", os.fsdecode(b"a/caf\xe9.png")])
    monkeypatch.chdir(tmp_path)
    source = source_of(".")
    monkeypatch.chdir("/")
    source.file_paths.reverse()
    assert greys(one_pass(source)[0]) == [0, 1]


def test_a_long_scan_shows_its_count(folder, capsys, monkeypatch):
    monkeypatch.setattr(scanning, "_QUIET_SECONDS", 0)
    source_of(folder)
    assert capsys.readouterr().out == ""
    source_of(folder, verbose=True)
    assert "10/Unknown" in capsys.readouterr().out


def test_images_with_no_class_are_reported(folder):
    numbered(folder, ["stray.jpg"])
    with pytest.warns(UserWarning, match=r"stray.jpg.*left out"):
        assert len(source_of(folder).file_paths) == 10


@pytest.mark.parametrize(
    ("options", "class_names", "expected"),
    [
        ({"labels": ["b", "a", "b", "c"]}, ["a", "b", "c"], np.int32([1, 0, 1, 2])),
        ({"labels": list("baba"), "class_names": list("bxa")}, list("bxa"), np.int32([0, 2, 0, 2])),
        ({"labels": np.array([3, 1, 3.0, 2])}, list("0123"), np.int32([3, 1, 3, 2])),
        ({"labels": ["\u00e9", " e\u0301 ", "a", "a "]}, ["a", "\u00e9"], np.int32([1, 1, 0, 0])),
        ({"labels": list("aAaA"), "class_names": list("aA")}, list("aA"), np.int32([0, 1, 0, 1])),
        (
            {"labels": [0, 2, 2, 0], "class_names": list("abc"), "label_mode": "categorical"},
            list("abc"),
            np.eye(3, dtype="float32")[[0, 2, 2, 0]],
        ),
        (
            {"labels": [True, False, True, True], "label_mode": "binary"},
            ["0", "1"],
            np.float32([[1], [0], [1], [1]]),
        ),
        ({"labels": [[0.5, 1]] * 4, "label_mode": "raw"}, None, np.float32([[0.5, 1]] * 4)),
    ],
)
def test_labels_beside_a_list_of_paths(paths, options, class_names, expected):
    source = source_of(paths, **options)
    assert source.class_names == class_names
    np.testing.assert_array_equal(one_pass(source)[1], expected, strict=True)
    again = source_of(paths, **{**options, "class_names": class_names})
    np.testing.assert_array_equal(again.labels, source.labels)


def test_the_columns_of_a_table(paths):
    columns = {"path": list(map(str, paths)), "kind": list("baab"), "tags": [[0, 1]] * 4}
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame(columns, index=[9, 3, 5, 1])
    for labels in (table.kind, table.kind.astype("category")):
        x, y = one_pass(source_of(table.path, labels=labels))
        assert (greys(x), y.tolist()) == ([0, 1, 2, 3], [1, 0, 0, 1])
    tagged = source_of(table.path, labels=table.tags, label_mode="raw")
    assert one_pass(tagged)[1].tolist() == columns["tags"]
    ages = source_of(table.path, labels=table.assign(age=0.5)[["age"]], label_mode="raw")
    np.testing.assert_array_equal(one_pass(ages)[1], np.float32([[0.5]] * 4), strict=True)
    grades = pandas.Categorical(["low", "mid", "high", "low"], ["low", "mid", "high"], ordered=True)
    assert source_of(table.path, labels=grades).labels.tolist() == [0, 1, 2, 0]
    with pytest.raises(ValueError, match="same index in different orders"):
        source_of(table.path, labels=table.kind.sort_values())
    with pytest.raises(TypeError, match=r"list of at least one path.*DataFrame"):
        source_of(table, labels=None)


def test_the_subsets_never_overlap(tmp_path):
    paths = numbered(tmp_path / "here", [f"{n // 20}/{n:02}.png" for n in range(42)])

    def numbers(files, subset, **options):
        x, y = one_pass(source_of(files, validation_split=0.3, subset=subset, **options))
        assert y.tolist() == [number // 20 for number in greys(x)]
        return sorted(greys(x))

    held_out = numbers(tmp_path / "here", "validation")
    assert len(held_out) == int(0.3 * 42) and {0, 1} <= {number // 20 for number in held_out}
    others = sorted(set(range(42)) - set(held_out))
    for options in ({}, {"shuffle": True}, {"shuffle": True, "seed": 1}):
        assert numbers(tmp_path / "here", "training", **options) == others
    assert numbers(paths[::-1], "training", labels=np.arange(42)[::-1] // 20) == others
    assert numbers(shutil.move(tmp_path / "here", tmp_path / "there"), "training") == others


def test_a_files_subset_does_not_depend_on_the_others(tmp_path):
    def subset(files, name, **options):
        return set(source_of(files, validation_split=0.2, subset=name, **options).file_paths)

    names = [f"/data/flat/{number}.jpg" for number in range(1000)]
    joined = subset([*names, "/other/a.jpg"], "validation", labels=None)
    assert len(joined & subset(names, "training", labels=None)) <= 1
    numbered(tmp_path, [f"{'ab'[number % 2]}/{number}.png" for number in range(200)])
    assert len(subset(tmp_path, "validation", class_names=["a"]) & subset(tmp_path, "training")) < 5
    with pytest.raises(ValueError, match="end in the same folder and name"):
        subset([f"/case{number}/images/a.png" for number in range(50)], "training", labels=None)


def test_stratify_splits_each_class():
    names, labels = [f"{n}.jpg" for n in range(112)], np.repeat([0, 1, 2], [100, 10, 2])
    options = {"labels": labels, "validation_split": 0.2, "subset": "both", "stratify": True}
    training, validation = source_of(names, **options)
    assert np.bincount(validation.labels).tolist() == [20, 2, 1]
    assert sorted(training.file_paths + validation.file_paths) == sorted(names)
    assert [labels[names.index(name)] for name in training.file_paths] == list(training.labels)


def test_sampling_draws_training_files_by_their_weights(tmp_path):
    paths, labels = numbered(tmp_path, [f"{n}.png" for n in range(200)]), np.arange(200) < 20
    options = {"labels": labels, "validation_split": 0.25, "subset": "both", "seed": 0}
    for sampling, share in (("balanced", 0.5), (labels * 1.0, 1.0)):
        training, validation = source_of(paths, sampling=sampling, batch_size=50, **options)
        x, y = one_pass(training)
        assert (labels[greys(x)] == y).all() and abs(y.mean() - share) < 0.13
        np.testing.assert_array_equal(one_pass(validation)[1], validation.labels)


def test_both_subsets_at_once(paths):
    options = {"labels": None, "validation_split": 0.45, "shuffle": True, "seed": 0}
    training, validation = source_of(iter(paths * 3), subset="both", **options)
    assert set(training.file_paths) ^ set(validation.file_paths) == set(map(str, paths))
    for source, is_in_order in ((training, False), (validation, True)):
        listed = [int(path[-5]) for path in source.file_paths]
        assert (greys(one_pass(source)) == listed) == is_in_order
    assert "image_size" in inspect.signature(kgs.ImageSource).parameters


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": "inferred"}, "list of paths needs `labels`"),
        ({"labels": "infer"}, "`labels` must be.*'infer'"),
        ({"labels": {"0.png": 1}}, "`labels` must be.*dict"),
        ({"labels": [0, 1]}, r"each of the 4 files, from '.*0\.png'.*Received: 2 labels"),
        ({"labels": [0, 1, 0.5, 1]}, r'"raw".*0\.5, for the file.*2\.png'),
        ({"labels": [0, 1, 2**40, 1]}, r"int32.*2\.png"),
        ({"labels": ["a", float("nan"), "a", "b"]}, r"nan, for the file.*1\.png"),
        ({"labels": [0, 1, None, 1]}, r"None, for the file.*2\.png"),
        ({"labels": [[0, 1]] * 4}, '"raw".*shape'),
        ({"labels": [[0, 1], [1], [0], [1]], "label_mode": "raw"}, "same shape"),
        ({"labels": list("abcd"), "label_mode": "raw"}, "`labels`"),
        ({"labels": [1, 2, -1, 1]}, r"from 0 to.*as strings.*-1, for.*2\.png"),
        ({"labels": [1, 2, np.nan, 1], "label_mode": "raw"}, r"NaN.*2\.png"),
        ({"labels": ["cat", "Cat", "cat", "dog"]}, "'Cat' and 'cat' differ only in case"),
        ({"labels": ["a", " ", "a", "b"]}, r"not blank.*1\.png"),
        ({"labels": [f"masks/{n}.png" for n in range(4)]}, "pass `masks=`"),
        ({"dtype": "int8"}, "`dtype` must be"),
        ({"background": (1, 2)}, "`background` must be"),
        ({"stratify": True, "validation_split": 0.5, "subset": "both"}, "`stratify` must be"),
        ({"labels": [1, 2, 2, 1], "label_mode": "binary"}, r"from 0 to 1.*1\.png"),
        ({"labels": list("abca"), "label_mode": "binary"}, "exactly 2 classes"),
        ({"labels": list("abca"), "class_names": ["a", "b"]}, r"`class_names`.*'c'.*2\.png"),
        ({"labels": list("abab"), "class_names": "ab"}, "`class_names` must be a list"),
        ({"labels": list("abab"), "class_names": list("aba")}, "different strings"),
        ({"class_names": ["a"]}, "`class_names` must be None"),
        ({"label_mode": "sparse"}, "`label_mode` must be"),
        ({"subset": "training"}, "`validation_split` must be"),
        ({"validation_split": 0.5}, "`subset` must be"),
        ({"validation_split": 20, "subset": "both"}, "between 0 and 1"),
        ({"validation_split": 0.1, "subset": "training"}, "none is left for validation"),
        ({"image_size": (2, 2, 3)}, "`image_size` must be"),
        ({"image_size": (2, 0)}, "`image_size` must be"),
        ({"color_mode": "bgr"}, "`color_mode` must be"),
        ({"on_error": "ignore"}, "`on_error` must be"),
        ({"decoder": "pillow"}, "`decoder` must be"),
        ({"interpolation": "bicubic"}, "`interpolation` must be"),
        ({"crop": "random"}, "`crop` must be"),
    ],
    ids=lambda value: None if isinstance(value, dict) else "",
)
def test_bad_arguments(paths, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        source_of(paths, **{"labels": None, **options})


def test_bad_folders(folder):
    with pytest.raises(FileNotFoundError, match=r"must be a folder.*nowhere"):
        source_of(folder / "nowhere")
    with pytest.raises(NotADirectoryError, match=r"or a list of files.*z\.png"):
        source_of(folder / "dog/z.png")
    with pytest.raises(ValueError, match=r"a subfolder for each class.*labels=None"):
        source_of(folder / "dog/b c")
    with pytest.raises(ValueError, match=r"but not \['cat'\]"):
        source_of(folder, class_names=["dog", "cat"])
    numbered(folder, ["fox/._1.png"])
    with pytest.raises(ValueError, match=r"The class 'fox' has no image.*data/fox'"):
        source_of(folder)
    with pytest.raises(ValueError, match=r"no image in the folder.*\.webp"):
        source_of(folder / "fox", labels=None)
    with pytest.raises(ValueError, match="an empty list"):
        source_of([], labels=None)
    with pytest.raises(TypeError, match="None at place 1"):
        source_of(["a.png", None], labels=None)
