"""Any tree of sources, under any schedule, gives the steps that a small model of the rules does."""

import copy
import random

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.sources.helpers import BACKEND, KERAS, host, on_cpu, once, recorder, trained_steps

pytestmark = pytest.mark.colab
LEVEL = 1000  # each cell is its step, and so many times the level that its routine saw


class Rules:
    """docs/sources.md, "Which batch comes when"."""

    def __init__(self, length):
        self.length, self.step, self.loop = length, 0, None

    def current(self):
        return self.step - self.step % self.length if self.length else self.step

    def fit(self, each, epochs, restored=0):
        if self.length:
            self.step += -self.step % self.length  # the rest of a pass that was cut short
        first, self.loop = self.step + restored * each, None
        self.step += epochs * each
        return [list(range(start, start + each)) for start in range(first, self.step, each)]

    def read(self, count):
        first = self.current() if self.loop is None else self.loop
        self.loop = first + (self.length or count)
        return list(range(first, first + count))


def tree(chooser, depth, level, length=None):
    """A source whose first row shows the step of its leftmost leaf, which is its own step too."""
    options = {"num_batches": length, "prefetch": chooser.choice([0, 1, 3]), "device": "cpu"}
    kind = chooser.choice(["mix", "replay"] if depth else ["routine", "samples"])
    if kind == "routine":
        return on_cpu(
            lambda batch: (np.float32([[batch.step + LEVEL * level[0]]]),) * 2,
            batch_size=1,
            num_batches=length,
            prefetch=options["prefetch"],
        )
    if kind == "samples":
        return kgs.SampleSource(
            lambda item, rng: ([float(item + LEVEL * level[0])],) * 2, batch_size=1, **options
        )
    if kind == "mix":
        inner = [tree(chooser, depth - 1, level, chooser.choice([None, 2, 5])) for _ in range(2)]
        return kgs.MixedSource(inner, **options)
    inner = tree(chooser, 0, level, chooser.choice([None, 2, 5]))
    return kgs.ReplaySource(inner, capacity=1, reuse=1, verbose=False, **options)


@pytest.fixture(scope="module")
def models():
    can_group = BACKEND != "torch" or KERAS >= (3, 16)
    return {each: recorder(steps_per_execution=each) for each in ([1, 3] if can_group else [1])}


class Killed(Exception):
    pass


@pytest.mark.parametrize("seed", [*range(8), *map(once, range(8, 60))])
def test_the_steps_seen_are_those_of_the_rules(models, seed, tmp_path):
    chooser, level = random.Random(seed), [1]
    length, execution = chooser.choice([None, 3, 4]), chooser.choice(list(models))
    model, rules = models[execution], Rules(length)
    source = tree(chooser, chooser.randrange(3), level, length)

    def fit(source, given, epochs, *callbacks):
        set_level = keras.callbacks.LambdaCallback(
            on_epoch_begin=lambda epoch, _: level.__setitem__(0, epoch + 1)
        )
        try:
            options = {"steps_per_epoch": given, "epochs": epochs, "verbose": 0}
            model.fit(source, callbacks=[set_level, *callbacks], **options)
        finally:
            level[0] = 1  # as in a first epoch, for the rows that a loop leaves in a replay buffer
        return trained_steps(model)

    def with_levels(epochs, first=0):
        return [step + LEVEL * n for n, steps in enumerate(epochs, first + 1) for step in steps]

    for number, action in enumerate(chooser.choices(["fit", "loop", "resume"], [3, 3, 1], k=4)):
        given = chooser.choice([2, 5, length or 1, None if length else 3])
        each = length if given in (None, length) else -(-given // execution) * execution
        if action == "loop":
            count = chooser.randint(1, length or 4)
            seen = [
                int(host(x)[0, 0]) % LEVEL for _, (x, _) in zip(range(count), source, strict=False)
            ]
            assert seen == rules.read(count)
        elif action == "fit":
            assert fit(source, given, 2) == with_levels(rules.fit(each, 2))
        else:  # a copy stands for the same script, run again up to here
            again = copy.deepcopy(source)
            backup = keras.callbacks.BackupAndRestore(tmp_path / str(number))
            kill = keras.callbacks.LambdaCallback(on_epoch_begin=kill_at_epoch_2)
            with pytest.raises(Killed):
                fit(source, given, 4, backup, kill)
            source, backup = again, keras.callbacks.BackupAndRestore(tmp_path / str(number))
            expected = with_levels(rules.fit(each, 4, restored=2), first=2)
            assert fit(source, given, 4, backup)[-len(expected) :] == expected
            model._initial_epoch = None  # which Keras would keep for every later fit


def kill_at_epoch_2(epoch, logs):
    if epoch == 2:
        raise Killed
