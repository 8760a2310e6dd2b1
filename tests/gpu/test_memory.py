"""A batch stays on the device, in the routine's own buffer, and memory does not creep."""

import itertools
import warnings

import numpy as np
import pytest

from tests.gpu import routines
from tests.gpu.routines import source_of

pytestmark = pytest.mark.gpu

MEGABYTE = 1 << 20


def free_bytes():
    import cupy

    return cupy.cuda.runtime.memGetInfo()[0]


def test_the_model_reads_the_very_buffer_that_the_routine_wrote(framework):
    written = {}

    def routine(batch):
        x = routines.pooled(0)(batch)
        written[batch.step] = x.data.ptr
        return x

    read = framework.addresses_read(source_of(routine))
    assert read == [written[step] for step in range(routines.STEPS)]


def test_an_output_is_not_copied_because_a_slice_of_it_is(framework):
    import cupy

    written = []

    def routine(batch):
        x = routines.pooled(0)(batch)
        written.append(x.data.ptr)
        return x, x[:, :1]

    x, y = source_of(routine)[0]
    assert framework.address_of(x) == written[-1]
    assert cupy.cuda.runtime.pointerGetAttributes(framework.address_of(y)).type == 2  # device


def test_int32_labels_stay_on_the_device(framework):
    import cupy

    source = source_of(lambda batch: batch.zeros(batch.size, "int32"), num_batches=2)
    addresses = framework.addresses_read(source)
    assert [cupy.cuda.runtime.pointerGetAttributes(a or 0).type for a in addresses] == [2, 2]


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8", "bool", "float16", "float64"])
def test_values_arrive_intact(framework, dtype):
    values = np.array([0, 1, 2]).astype(dtype)

    def routine(batch):
        return {"device": batch.resident(values), "host": values[::-1]}

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*narrowed")
        x = source_of(routine, batch_size=3)[0]
    np.testing.assert_array_equal(framework.to_numpy(x["device"]), values)
    np.testing.assert_array_equal(framework.to_numpy(x["host"]), values[::-1])


def test_transposed_reversed_and_unaligned_views_arrive_in_order(framework):
    numbers = np.arange(9, dtype=np.float32)

    def routine(batch):
        x = batch.resident(numbers)
        return {"a": x[:6].reshape(2, 3).T, "b": x[:4][::-1], "c": x[1:], "d": x[:0]}

    batch = source_of(routine)[0]
    assert [framework.to_numpy(batch[name]).tolist() for name in "abcd"] == [
        [[0, 3], [1, 4], [2, 5]],
        [3, 2, 1, 0],
        [1, 2, 3, 4, 5, 6, 7, 8],
        [],
    ]


@pytest.mark.parametrize("varying", [False, True], ids=["one shape", "varying shapes"])
def test_memory_is_flat_over_2000_steps_of_4_mb(framework, varying):
    def routine(batch):
        return (batch.empty if batch.step else batch.zeros)(
            MEGABYTE - varying * (batch.step * 7919 % 200_000)
        )

    batches = iter(source_of(routine, num_batches=2000))
    assert sum(1 for _ in itertools.islice(batches, 100)) == 100
    before = free_bytes()
    assert sum(1 for _ in batches) == 1900
    assert before - free_bytes() <= 4 * 4 * MEGABYTE


def test_a_batch_larger_than_the_card_names_the_remedy(framework):
    with pytest.raises(MemoryError, match="Lower `batch_size`"):
        source_of(lambda batch: batch.empty((batch.size, 1 << 36)))[0]
