"""What holds for every source, and for a user's subclass of it."""

import copy
import gc
import re
import weakref
from pathlib import Path

import pytest

import keras_gpu_sources as kgs
from tests.sources.every_source import STEPS, every_source, make
from tests.sources.helpers import eventually, host, identity, on_cpu, recorder, stamp, trained_steps

# The release took these, and Keras the others, so no working subclass has them for itself.
TAKEN = {
    *("batch_size", "num_batches", "seed", "device", "epoch", "at", "generate"),
    *("on_epoch_begin", "on_epoch_end", "workers", "use_multiprocessing", "builtin_prefetch"),
    *("_workers", "_use_multiprocessing", "_max_queue_size"),
    *("get_tf_dataset", "get_jax_iterator", "get_torch_dataloader", "get_numpy_iterator"),
}


@pytest.fixture(scope="module")
def names():
    code = " ".join(path.read_text() for path in Path(kgs.__file__).parent.rglob("*.py"))
    words = {word.strip("_") for word in re.findall(r"\w+", code)} - {""}
    return {prefix + word for word in words for prefix in ("", "_")} - TAKEN


@pytest.mark.colab
@every_source
def test_a_subclass_may_use_any_name_that_the_package_uses(cls, names):
    own = object()
    source = make(type("Mine", (cls,), dict.fromkeys(names, own)))
    assert [name for name in names if getattr(source, name) is not own] == []
    model = recorder()
    model.fit(source, callbacks=[kgs.callbacks.SourceStats(source)], verbose=0)
    assert trained_steps(model) == [0, 1, 2]
    assert (source.epoch, source.device, len(list(source))) == (1, "cpu", 3)
    assert kgs.check(source).outputs[0].shape == (4, 1)


@every_source
def test_a_source_lives_as_long_as_its_iterator_and_needs_no_collector(cls):
    gc.disable()
    try:
        source = make(cls)
        batches, alive = iter(source), weakref.ref(source)
        del source
        assert [host(x)[0, 0] for x, _ in batches] == [0, 1, 2]
        assert eventually(lambda: alive() is None)  # the prefetch thread lets go of it last
    finally:
        gc.enable()


@pytest.mark.once
def test_a_copy_has_a_batch_size_of_its_own():
    source = on_cpu(stamp, batch_size=4)
    larger = copy.copy(source)
    larger.batch_size = 6
    assert [len(each.at(0)[0]) for each in (source, larger)] == [4, 6]


@pytest.mark.colab
@every_source
@pytest.mark.parametrize("each", [1, 2])
@pytest.mark.filterwarnings("ignore:Your input ran out")  # which Keras says of the arrays
def test_a_negative_step_count_takes_all_the_data_as_with_arrays(cls, each):
    model, source = identity(steps_per_execution=each), make(cls)
    stock = model.predict(STEPS, batch_size=4, steps=-1, verbose=0)
    assert model.predict(source, steps=-1, verbose=0).tolist() == stock.tolist() == STEPS.tolist()
    model = recorder(steps_per_execution=each)
    validation = {"validation_data": make(cls), "validation_steps": -1}
    model.fit(source, steps_per_epoch=-1, epochs=2, **validation, verbose=0)
    assert (trained_steps(model), source.epoch) == ([0, 1, 2, 0, 1, 2], 2)
