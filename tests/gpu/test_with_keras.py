"""`fit` and `kgs.check` on a source that makes its batches on a GPU."""

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.gpu import routines
from tests.gpu.routines import source_of

pytestmark = pytest.mark.gpu


def test_fit_with_class_weights_trains_as_on_the_same_arrays(keras_on_gpu):
    labels = np.arange(routines.ROWS, dtype=np.int32) % 3
    weights = {0: 0.5, 2: 3.0}

    def routine(batch):
        return batch.normal((batch.size, 4)), batch.resident(labels)

    def trained(*data, **options):
        dense = keras.layers.Dense(3, "softmax", kernel_initializer="zeros")
        model = keras.Sequential([keras.Input((4,)), dense])
        model.compile("sgd", "sparse_categorical_crossentropy")
        model.fit(*data, class_weight=weights, shuffle=False, verbose=0, **options)
        return model.get_weights()[0]

    source = source_of(routine, num_batches=6, seed=0)
    batches = [tuple(map(keras.ops.convert_to_numpy, batch)) for batch in source]
    x, y = map(np.concatenate, zip(*batches, strict=True))
    expected = trained(x, y, batch_size=routines.ROWS)
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(trained(source), expected, atol=1e-6)


def test_check_reads_a_gpu_source(keras_on_gpu):
    assert "cuda:0" in str(kgs.check(source_of(routines.pooled(1))))
    with pytest.raises(kgs.CheckError, match="never written"):
        kgs.check(source_of(lambda batch: batch.empty((batch.size, 2))))
