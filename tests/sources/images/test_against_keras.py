"""A folder is read as `keras.utils.image_dataset_from_directory` reads it."""

import keras
import numpy as np
import pytest

from tests.sources.helpers import only_on
from tests.sources.images.pictures import numbered, one_pass, source_of
from tests.sources.images.test_listing import NAMES

pytestmark = only_on("tensorflow")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"label_mode": "categorical", "color_mode": "grayscale"},
        {"label_mode": "binary", "class_names": ["dog", "Cat"], "color_mode": "rgba"},
        {"labels": [2, 0, 1, 1, 0, 2, 2, 0, 1, 0], "label_mode": "categorical"},
        {"labels": [1, 0] * 5, "data_format": "channels_first"},
        {"labels": None},
        {"label_mode": None},
    ],
    ids=str,
)
def test_files_classes_and_labels_are_those_of_keras(tmp_path, options):
    numbered(folder := tmp_path / "data", NAMES)
    options = {"image_size": (2, 5), "batch_size": 4, "shuffle": False, **options}
    stock = keras.utils.image_dataset_from_directory(str(folder), **options)
    source = source_of(str(folder), **options)
    assert source.file_paths == stock.file_paths
    assert (source.class_names, len(source)) == (stock.class_names, len(stock))
    (x, *y), (stock_x, *stock_y) = (keras.tree.flatten(one_pass(each)) for each in (source, stock))
    np.testing.assert_array_equal(x, stock_x.round().astype("uint8"), strict=True)
    np.testing.assert_array_equal(y, stock_y, strict=True)
