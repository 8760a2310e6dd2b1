"""`SampleSource` pads unequal samples, and replaces items that fail."""

import re
import warnings

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.sources.helpers import host, only_on

once = pytest.mark.once
quiet = pytest.mark.filterwarnings("ignore:SampleSource skipped")


def detection(count, rng):
    boxes = {"boxes": [[1.0, 2, 3, 4 + n] for n in range(count)], "labels": list(range(count))}
    return np.full((8, 8, 3), count, "uint8"), boxes


def batches(function, items, batch_size=3, **options):
    source = kgs.SampleSource(function, items, batch_size=batch_size, seed=0, **options)
    return host(list(source))


@only_on("tensorflow")
def test_longest_is_tensorflows_padded_batch():
    import tensorflow as tf

    def make(size, rng=None):
        return np.ones((size, 5 - size), "float32"), np.arange(size, dtype="int32"), np.int32(size)

    specs = tf.TensorSpec((None, None)), tf.TensorSpec((None,), "int32"), tf.TensorSpec((), "int32")
    dataset = tf.data.Dataset.from_generator(
        lambda: map(make, [1, 3, 2, 4]), output_signature=specs
    )
    for pad_to, shapes in (("longest", None), (((4, 6), 7, None), ((4, 6), (7,), ()))):
        expected = list(dataset.padded_batch(3, shapes, (0.5, -7, 0)).as_numpy_iterator())
        found = batches(make, [1, 3, 2, 4], pad_to=pad_to, pad_value=(0.5, -7))
        keras.tree.map_structure(np.testing.assert_array_equal, found, expected)


@once
@pytest.mark.parametrize(("pad_to", "lengths"), [("longest", [2, 1]), ((None, 4), [4, 4])])
def test_boxes_get_the_label_minus_one_even_if_a_batch_has_none(pad_to, lengths):
    (_, first), (_, last) = batches(detection, [0, 2, 1, 0], pad_to=pad_to)
    assert [y["boxes"].shape for y in (first, last)] == [(3, lengths[0], 4), (1, lengths[1], 4)]
    assert first["labels"][:, :2].tolist() == [[-1, -1], [0, 1], [0, -1]]
    assert first["boxes"][2, :2].tolist() == [[1, 2, 3, 4], [0, 0, 0, 0]]
    assert (last["labels"] == -1).all() and last["labels"].dtype == "int32"


def test_padded_boxes_train_in_augmented():
    class CountsBoxes(keras.Sequential):
        def compute_loss(self, x, y, y_pred, sample_weight=None):
            return keras.ops.sum(keras.ops.cast(y["labels"] >= 0, "float32") + 0 * y_pred[0, 0, 0])

    model = CountsBoxes([keras.Input((8, 8, 3)), keras.layers.Dense(1)])
    flip = kgs.layers.RandomFlip(bounding_box_format="xyxy")
    trainer = kgs.Augmented(model, flip, "bounding_boxes")
    trainer.compile("sgd")
    source = kgs.SampleSource(detection, [0, 2, 3], batch_size=3, pad_to=(None, 5))
    assert trainer.fit(source, verbose=0).history["loss"] == [5]


@once
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give the source `pad_to`"),
        ({"pad_to": (None, 2)}, r"cannot be padded to \(2, 4\).*for item 1"),
        ({"pad_to": (None, {"boxs": 4})}, r"an entry for \['boxs'\]"),
        ({"pad_to": ((8, 8, 3, 1), 4)}, "lengths for its first axes"),
        ({"pad_to": ((2**20, 2**20), 4)}, "small enough"),
        ({"pad_to": (9, 4), "pad_value": -1}, "`x` is uint8, which cannot hold"),
        ({"pad_to": (None, 4), "pad_value": np.nan}, "is int32, which cannot hold"),
        ({"pad_to": (None, 4), "pad_value": 1e39}, "is float32, which cannot hold"),
        ({"pad_to": "max"}, "`pad_to` must be"),
        ({"pad_to": 0}, "`pad_to` must be"),
        ({"pad_value": 1}, "together with `pad_to`"),
        ({"pad_to": 4, "pad_value": "x"}, "`pad_value` must be"),
        ({"on_error": "ignore"}, "`on_error` must be"),
    ],
    ids=str,
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        batches(detection, [1, 3], **options)


@once
def test_a_box_with_too_few_coordinates_is_not_padded():
    with pytest.raises(ValueError, match="cannot be padded"):
        batches(lambda n, rng: {"boxes": np.ones((1, n))}, [4, 3], pad_to="longest")


@once
def test_processes_that_share_a_batch_need_fixed_lengths(monkeypatch):
    monkeypatch.setattr("keras_gpu_sources.handover.base.Placement.spans_processes", True)
    assert batches(detection, [1, 3], pad_to=(None, 3))[0][1]["labels"].shape == (2, 3)
    with pytest.raises(ValueError, match="sees only its own rows"):
        batches(detection, [1, 3], pad_to="longest")


def unless_bad(item, rng):
    if item in (1, 2, 9):
        raise OSError(f"cannot read {item}")
    return np.float32([item, rng.random()])


class Stream:
    def __iter__(self):
        return iter(range(10))


class FailsToFetch:
    def __len__(self):
        return 10

    def __getitem__(self, position):
        return int(unless_bad(position, np.random.default_rng(0))[0])


ITEMS = {"list": range(10), "stream": Stream(), "fetch": FailsToFetch(), "none": None}


@once
@pytest.mark.parametrize("kind", ITEMS)
def test_a_good_item_takes_a_bad_ones_place_and_the_batches_replay(kind):
    def source(function=unless_bad, items=ITEMS[kind], **options):
        return kgs.SampleSource(function, items, batch_size=3, num_batches=4, seed=0, **options)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = np.concatenate(host(list(source(on_error="skip", workers=3))))[:10]
        alone = source(on_error="skip", workers=1, prefetch=0)
        backwards = [host(alone.at(step)) for step in (3, 2, 1, 0)]
    np.testing.assert_array_equal(np.concatenate(backwards[::-1])[:10], found)

    messages = "\n".join(str(warning.message) for warning in caught)
    named = re.findall(r"skipped item (\d+).* OSError: cannot read \1", messages)
    assert set(named) == {"1", "2", "9"} and not {1, 2, 9} & set(found[:, 0])
    whole = source(lambda item, rng: np.float32([item, rng.random()]), range(10))
    good = [0, 3, 4, 5, 6, 7, 8]
    np.testing.assert_array_equal(found[good], np.concatenate(host(list(whole)))[good])
    assert len(set(found[:, 1])) == 10
    with pytest.raises(OSError, match="cannot read"):
        list(source())


@once
@quiet
def test_processes_pad_and_skip_as_threads_do():
    def make(item, rng):
        return {"boxes": [[1 / (item - 2), rng.random(), 3, 4]] * item, "labels": [7] * item}

    options = {"pad_to": 4, "on_error": "skip", "shuffle": True, "workers": 1}
    by_threads = batches(make, range(5), **options)
    by_processes = batches(make, range(5), use_multiprocessing=True, **options)
    keras.tree.map_structure(np.testing.assert_array_equal, by_processes, by_threads)


@once
@quiet
def test_a_streamed_item_that_the_function_writes_into_is_fresh_as_a_substitute():
    class Arrays:
        def __iter__(self):
            return (np.float32([n]) for n in (0, 1))

    def make(item, rng):
        item += 1 / int(item[0])
        return item

    assert batches(make, Arrays(), on_error="skip")[0].tolist() == [[2], [2]]


@once
@quiet
def test_what_skipping_cannot_mend_is_raised():
    def out_of_memory(item, rng):
        return item if item else np.empty(2**58)

    with pytest.raises(OSError, match="32 tries before it"):
        batches(unless_bad, [1, 2], on_error="skip")
    with pytest.raises(TypeError, match="returned no array"):
        batches(lambda item, rng: item or None, range(3), on_error="skip")
    with pytest.raises(MemoryError):
        batches(out_of_memory, range(3), on_error="skip")
