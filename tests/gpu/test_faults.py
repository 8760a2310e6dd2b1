"""The checks that run by themselves, where the values are a GPU's."""

import pytest

from tests.feed.test_faults import (  # noqa: F401 (these tests run here too)
    test_a_column_that_nothing_writes_is_refused,
    test_a_last_batch_with_no_finite_row_takes_one_of_the_batch_before,
    test_a_parameter_that_goes_wrong_at_a_later_step_ends_fit,
    test_an_int64_that_jax_would_wrap_is_refused,
    test_nor_do_arrays_and_samples_wrap,
)

pytestmark = [pytest.mark.gpu, pytest.mark.framework_kernels, pytest.mark.usefixtures("framework")]


@pytest.mark.parametrize("compiled", [False, True])
def test_a_fault_on_either_replica_ends_fit(scope, compiled):
    with scope():
        test_a_parameter_that_goes_wrong_at_a_later_step_ends_fit(compiled)
