"""Runs the hardware tests' own Keras model on the CPU, so that it is known to work."""

from tests.gpu import routines
from tests.gpu.keras_model import KerasModel
from tests.gpu.routines import source_of, wrong_steps


def test_it_finds_the_wrong_step_and_no_other():
    def routine(batch):
        x = routines.pooled(1)(batch)
        x[-1, -1] += batch.step == 5
        return x

    source = source_of(routine, num_batches=8, device="cpu")
    assert wrong_steps(KerasModel(1, 1), source, slow=True, steps_per_execution=4) == [5]


def test_it_reports_the_addresses_that_the_model_read():
    written = {}

    def routine(batch):
        x = batch.zeros((batch.size, 2))
        written[batch.step] = x.ctypes.data
        return x

    source = source_of(routine, num_batches=5, device="cpu")
    assert KerasModel(1, 1).addresses_read(source) == [written[step] for step in range(5)]
