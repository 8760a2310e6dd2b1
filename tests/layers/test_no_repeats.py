"""Draws never repeat: across threads, parallel calls of a graph, workers, samples and epochs."""

import copy
import multiprocessing
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from keras_gpu_sources import current_sample
from tests.layers.helpers import BACKEND, RANDOM, make, noise, numpy, once_but, slow_on

on_tensorflow = pytest.mark.skipif(BACKEND != "tensorflow", reason="uses TensorFlow's graphs")
GREY = np.full((4, 1, 1, 1), 128, "float32")


def brightness(seed=7):
    return kgs.layers.RandomBrightness(0.4, seed=seed)


def slow_to_write(layer):
    """Pause between the read of the seed state and its write, so that any race shows."""
    state = layer.generator.state
    assign = state.assign

    def pause(value):
        time.sleep(0.001)
        return value

    def assign_later(value):
        if BACKEND != "tensorflow":
            return assign(pause(value))
        tf = sys.modules["tensorflow"]
        return assign(tf.reshape(tf.numpy_function(pause, [value], value.dtype), (2,)))

    state.assign = assign_later
    return layer


def outcomes(results):
    return sorted(numpy(result).tobytes() for result in results)


def in_turn(count):
    layer = brightness()
    expected = outcomes(layer(GREY) for _ in range(count))
    assert len(set(expected)) == count
    return expected


def compile_function(function, **options):
    if BACKEND == "tensorflow":
        return sys.modules["tensorflow"].function(function, autograph=False, **options)
    if BACKEND == "jax":
        return sys.modules["jax"].jit(function)
    return sys.modules["torch"].compile(function, backend="eager")


@pytest.mark.parametrize(
    "xla", [None, pytest.param(False, marks=on_tensorflow), pytest.param(True, marks=on_tensorflow)]
)
def test_threads_share_out_the_draws_of_one_thread(xla):
    def new_function():
        layer = brightness() if xla else slow_to_write(brightness())
        return layer if xla is None else compile_function(lambda x: layer(x), jit_compile=xla)

    call, alone = new_function(), new_function()
    expected = outcomes(alone(GREY) for _ in range(200))
    assert len(set(expected)) == 200
    first, interval = call(GREY), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(16) as pool:
            results = list(pool.map(call, [GREY] * 199))
    finally:
        sys.setswitchinterval(interval)
    assert outcomes([first, *results]) == expected


@on_tensorflow
def test_parallel_calls_of_dataset_map_over_two_epochs():
    import tensorflow as tf

    layer = slow_to_write(brightness())
    data = tf.data.Dataset.from_tensors(GREY).repeat(64)
    data = data.map(lambda x: (layer(x), layer(x)), num_parallel_calls=16)
    assert outcomes(x for _ in range(2) for pair in data for x in pair) == in_turn(256)


def for_sample(function, number, seed=0, x=GREY):
    with current_sample.making(seed, number):
        return numpy(function(x))


@pytest.mark.parametrize("name", once_but(RANDOM, "RandomBrightness"))
def test_every_layer_follows_the_sample_and_not_its_own_state(name):
    layer, other, x = make(name, seed=None), make(name, seed=None), noise()
    other(x)
    first = for_sample(layer, 5, x=x)
    np.testing.assert_array_equal(for_sample(other, 5, x=x), first)
    assert not np.array_equal(for_sample(layer, 6, x=x), first)
    assert not np.array_equal(for_sample(layer, 5, seed=1, x=x), first)
    assert numpy(layer.generator.state)[1] == 0


@pytest.mark.once
def test_within_a_sample_only_layers_with_one_seed_draw_alike():
    first, twin = brightness(), brightness()
    layers = [first, twin, first, brightness(8), brightness(None), brightness(None)]
    results = for_sample(lambda x: [layer(x) for layer in layers], 0)
    np.testing.assert_array_equal(results[0], results[1])
    assert len(set(outcomes(results))) == 5


@slow_on("torch")
@pytest.mark.parametrize("options", [{}, pytest.param({"jit_compile": True}, marks=on_tensorflow)])
def test_code_compiled_for_one_sample_does_not_keep_its_draws(options):
    layer = brightness()
    function = compile_function(lambda x: layer(x, training=True), **options)
    x = keras.ops.convert_to_tensor(GREY)
    if BACKEND == "jax":
        with pytest.raises(RuntimeError, match="would repeat its draws"):
            for_sample(function, 0, x=x)
        return
    for number in range(3):
        expected = for_sample(layer, number)
        np.testing.assert_allclose(for_sample(function, number, x=x), expected, atol=1e-4)
    np.testing.assert_allclose(numpy(function(x)), numpy(brightness()(x)), atol=1e-4)


@on_tensorflow
def test_a_loop_compiled_for_a_sample_is_refused():
    import tensorflow as tf

    layer = brightness()
    for function in (
        compile_function(lambda x: tf.map_fn(layer, x)),
        lambda x: list(tf.data.Dataset.from_tensor_slices(x).map(lambda image: layer(image))),
    ):
        with pytest.raises(RuntimeError, match="cannot follow the sample"):
            for_sample(function, 0)


UNSEEDED = brightness(None)  # each worker process makes its own, with another seed


def brighten(item, rng):
    return UNSEEDED(GREY)


def two_epochs(**options):
    source = kgs.SampleSource(brighten, items=range(32), batch_size=8, seed=3, **options)
    return np.concatenate([numpy(keras.tree.flatten(source.at(step))[0]) for step in range(8)])


def test_a_source_gives_the_same_distinct_samples_with_any_threads():
    expected = two_epochs(workers=1)
    assert len(set(outcomes(expected))) == 64
    np.testing.assert_array_equal(two_epochs(workers=4), expected)


@pytest.mark.slow
@pytest.mark.skipif(BACKEND != "jax", reason="each worker imports Keras, which is quickest on JAX")
def test_a_source_gives_those_samples_with_processes_too():
    expected = two_epochs(workers=1)
    np.testing.assert_array_equal(two_epochs(workers=2, use_multiprocessing=True), expected)


def report(layer, queue):
    queue.put([numpy(each(GREY)) for each in (layer, brightness())])


@pytest.mark.skipif(BACKEND != "torch", reason="the other frameworks do not survive a fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("method", "count"), [("fork", 3), pytest.param("spawn", 1, marks=pytest.mark.slow)]
)
def test_workers_of_other_loaders_draw_their_own(method, count):
    context, layer = multiprocessing.get_context(method), brightness()
    queue = context.Queue()
    workers = [
        context.Process(target=report, args=(layer, queue), daemon=True) for _ in range(count)
    ]
    for worker in workers:
        worker.start()
    inherited, made_there = zip(*(queue.get(timeout=120) for _ in workers), strict=True)
    for worker in workers:
        worker.join()
    assert len(set(outcomes([*inherited, layer(GREY)]))) == count + 1
    assert outcomes(made_there) == in_turn(1) * count


def test_copies_go_on_with_the_next_draws():
    layer = brightness()
    layer(GREY)
    copies = [copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))]
    assert outcomes(each(GREY) for each in copies) == outcomes([layer(GREY)]) * 2
