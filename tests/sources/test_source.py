"""What holds for every source, and for a user's subclass of it."""

import copy
import gc
import re
import weakref
from pathlib import Path

import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.sources.helpers import eventually, host, on_cpu, recorder, stamp, trained_steps

STEPS = np.repeat(np.arange(3, dtype="float32"), 4)[:, None]
ARGUMENTS = {
    kgs.DeviceSource: {"routine": stamp, "num_batches": 3},
    kgs.SampleSource: {"function": lambda item, rng: (item, item), "items": STEPS},
    kgs.ArraySource: {"data": (STEPS, STEPS), "shuffle": False},
}
# The release took these, and Keras the others, so no working subclass has them for itself.
TAKEN = {
    *("_batch_size", "_routine_for", "_batches_for", "_epoch_trained"),
    *("batch_size", "num_batches", "seed", "device", "epoch", "at", "generate"),
    *("on_epoch_begin", "on_epoch_end", "workers", "use_multiprocessing", "builtin_prefetch"),
    *("_workers", "_use_multiprocessing", "_max_queue_size"),
    *("get_tf_dataset", "get_jax_iterator", "get_torch_dataloader", "get_numpy_iterator"),
}


def make(cls, base=None):
    return cls(**ARGUMENTS[base or cls], batch_size=4, device="cpu")


@pytest.mark.parametrize("base", ARGUMENTS)
def test_a_subclass_may_use_any_name_that_the_package_uses(base):
    code = " ".join(path.read_text() for path in Path(kgs.__file__).parent.rglob("*.py"))
    words = {word.strip("_") for word in re.findall(r"\w+", code)} - {""}
    names = {prefix + word for word in words for prefix in ("", "_")} - TAKEN
    own = object()

    source = make(type("Mine", (base,), dict.fromkeys(names, own)), base)
    assert [name for name in names if getattr(source, name) is not own] == []
    model = recorder()
    model.fit(source, callbacks=[kgs.callbacks.SourceStats(source)], verbose=0)
    assert trained_steps(model) == [0, 1, 2]
    assert (source.epoch, source.device, len(list(source))) == (1, "cpu", 3)
    assert kgs.check(source).outputs[0].shape == (4, 1)


@pytest.mark.parametrize("cls", ARGUMENTS)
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


def test_a_copy_has_a_batch_size_of_its_own():
    source = on_cpu(stamp, batch_size=4)
    larger = copy.copy(source)
    larger.batch_size = 6
    assert [len(each.at(0)[0]) for each in (source, larger)] == [4, 6]
