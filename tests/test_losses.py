import keras
import pytest

from keras_gpu_sources import losses

pytestmark = pytest.mark.once


def sparse_dice(y_true, y_pred):
    return y_pred


@pytest.mark.parametrize(
    ("loss", "is_sparse", "is_sparse_crossentropy"),
    [
        ("sparse_categorical_crossentropy", True, True),
        (keras.losses.sparse_categorical_crossentropy, True, True),
        (keras.losses.SparseCategoricalCrossentropy(name="other"), True, True),
        (sparse_dice, True, False),
        ({"a": "mse", "b": ["sparse_categorical_crossentropy"]}, True, False),
        (keras.losses.CategoricalCrossentropy(), False, False),
        (["mse", None], False, False),
        (None, False, False),
    ],
)
def test_what_counts_as_sparse(loss, is_sparse, is_sparse_crossentropy):
    assert losses.is_sparse(loss) is is_sparse
    assert losses.is_sparse_crossentropy(loss) is is_sparse_crossentropy
