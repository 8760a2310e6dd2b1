"""Uses of `batch.asarray` and `batch.astensor`, each of which needs an ordering of its own.

Each function takes the `KerasModel`, and gives the steps whose values were wrong.
"""

from keras_gpu_sources.checking.races import stamp_slowly
from tests.gpu.routines import SHAPE, source_of, wrong_steps


def _source(routine):
    return source_of(routine, isolated_stream=True, prefetch=0, num_batches=6)


def _stamped(model, batch):
    x = batch.empty(SHAPE)
    batch.launch(stamp_slowly, x, batch.step + 1, model.kernel_rounds, batch.new_key())
    return batch.astensor(x)


def still_being_written(model):
    return wrong_steps(model, _source(lambda b: b.asarray(model.queue_read(_stamped(model, b)))))


def dropped_at_once(model):
    """The framework would like to put its next result into the same memory."""

    def routine(batch):
        tensor, zeros = _stamped(model, batch), batch.astensor(batch.zeros(SHAPE))
        array = batch.asarray(model.queue_read(tensor))
        model.to_numpy(model.queue_read(zeros))
        return array

    return wrong_steps(model, _source(routine))


def read_after_the_routine(model):
    """Meanwhile later steps run, in the pool's same buffers."""
    kept = []

    def routine(batch):
        kept.append(_stamped(model, batch))
        batch.stream.synchronize()
        return batch.zeros(1)

    list(_source(routine))
    return [step for step, x in enumerate(model.to_numpy(kept)) if (x != step + 1).any()]


ALL = [still_being_written, dropped_at_once, read_after_the_routine]
