"""What `compiled=True` gains, beside an ordinary source and a loop that is written by hand."""

import itertools
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
from numba import cuda

import keras_gpu_sources as kgs
from benchmarks.harness import Contender, Report, wait

WIDTH, EACH = 64, 100
BACKEND = keras.config.backend()


@cuda.jit
def generate(x: Any, y: Any, key: Any) -> None:
    i = cuda.grid(1)
    if i < x.shape[0]:
        total = np.float32(0)
        for j in range(x.shape[1]):
            x[i, j] = kgs.random.normal(key, i, j)
            total += x[i, j]
        y[i, 0] = total


@cuda.jit
def generate_by_fours(x: Any, y: Any, key: Any) -> None:
    """It uses all four words of each run of Philox, as the frameworks' own generators do."""
    i = cuda.grid(1)
    if i < x.shape[0]:
        total = np.float32(0)
        for j in range(0, x.shape[1], 4):
            a, b, c, d = kgs.random.normal4(key, i, j)
            x[i, j], x[i, j + 1], x[i, j + 2], x[i, j + 3] = a, b, c, d
            total += a + b + c + d
        y[i, 0] = total


def simulate(batch: kgs.Batch) -> Any:
    x, y = batch.empty((batch.size, WIDTH)), batch.empty((batch.size, 1))
    batch.launch(generate, x, y, batch.new_key())
    return x, y


def simulate_by_fours(batch: kgs.Batch) -> Any:
    x, y = batch.empty((batch.size, WIDTH)), batch.empty((batch.size, 1))
    batch.launch(generate_by_fours, x, y, batch.new_key())
    return x, y


@cuda.jit
def label(y: Any, x: Any) -> None:
    i = cuda.grid(1)
    if i < x.shape[0]:
        total = np.float32(0)
        for j in range(x.shape[1]):
            total += x[i, j]
        y[i, 0] = total


def labelled(batch: kgs.Batch, x: Any) -> Any:
    y = batch.empty((batch.size, 1))
    batch.launch(label, y, x)
    return x, y


def mlp(each: int) -> keras.Model:
    """It predicts 0 and learns nothing, so its loss is the variance of `y`: `WIDTH`."""
    layers = [keras.layers.Dense(64, "relu"), keras.layers.Dense(1, kernel_initializer="zeros")]
    model = keras.Sequential([keras.Input((WIDTH,)), *layers])
    options = {"steps_per_execution": each, "jit_compile": True} if BACKEND != "torch" else {}
    model.compile(keras.optimizers.SGD(0.0), "mse", **options)
    return model


def run(report: Report) -> None:
    for rows, few, many in (
        ((32, 4, 200),) if report.quick else ((32, 1000, 10_000), (4096, 200, 200))
    ):
        _race(report, rows, few, many)
    _given_inputs(report, *((32, 4, 200) if report.quick else (32, 1000, 10_000)))
    _memory(report, 400 if report.quick else 1_000_000)


def _race(report: Report, rows: int, few: int, many: int) -> None:
    title = f"fit of an MLP on {rows} x {WIDTH} normal numbers"
    if not report.wants(title):
        return
    many = few if BACKEND == "torch" else many
    runs = {
        f"compiled, {EACH} steps an execution": (_fitter(rows, many, EACH, True), many),
        "ordinary, 1 step an execution": (_fitter(rows, few, 1, False), few),
    }
    if BACKEND != "torch":
        by_hand = _by_hand_on_jax if BACKEND == "jax" else _by_hand_on_tensorflow
        runs[f"by hand, {EACH} steps a call"] = by_hand(rows, many), many
    if BACKEND != "torch" and not report.quick:
        runs["compiled, with `normal4`"] = _fitter(rows, many, EACH, True, simulate_by_fours), many
        runs["compiled, 1 step an execution"] = _fitter(rows, few, 1, True), few
        runs[f"ordinary, {EACH} steps an execution"] = _fitter(rows, few, EACH, False), few
    _run_race(report, title, rows, runs)


def _given_inputs(report: Report, rows: int, few: int, many: int) -> None:
    title = f"fit of an MLP on {rows} x {WIDTH} given inputs, which a kernel labels"
    if not report.wants(title):
        return
    many = few if BACKEND == "torch" else many
    x = np.random.default_rng(0).standard_normal((rows * many, WIDTH), "float32")

    def fitter(steps: int, each: int, compiled: bool) -> tuple[Work, int]:
        options = {"batch_size": rows, "shuffle": True, "compiled": compiled}
        source = kgs.ArraySource(x[: rows * steps], transform=labelled, **options)
        return _fitting(source, each), steps

    runs = {
        f"compiled, {EACH} steps an execution": fitter(many, EACH, True),
        "ordinary, 1 step an execution": fitter(few, 1, False),
    }
    if BACKEND != "torch" and not report.quick:
        runs[f"ordinary, {EACH} steps an execution"] = fitter(few, EACH, False)
    _run_race(report, title, rows, runs)


def _run_race(report: Report, title: str, rows: int, runs: dict[str, tuple["Work", int]]) -> None:
    contenders = [
        # Five standard errors of the mean of so many squares.
        Contender(name, _counted(*work), work[1], 5 * math.sqrt(2 / (rows * work[1])))
        for name, work in runs.items()
    ]
    report.race(title, contenders, lambda r: abs(r[0] / WIDTH - 1) + abs(r[1]), unit="step")


# Runs the steps, and gives their mean loss and the optimizer's count.
Work = Callable[[], tuple[Any, Any]]


def _counted(work: Work, steps: int) -> Callable[[], np.ndarray]:
    owed = itertools.count(steps, steps)

    def run() -> np.ndarray:
        loss, iterations = work()
        return np.array([float(loss), next(owed) - int(iterations)])

    return run


def _fitter(
    rows: int, steps: int, each: int, compiled: bool, routine: Any = simulate, **options: Any
) -> Work:
    source = kgs.DeviceSource(routine, batch_size=rows, num_batches=steps, compiled=compiled)
    return _fitting(source, each, **options)


def _fitting(source: Any, each: int, **options: Any) -> Work:
    model = mlp(each)

    def fit() -> tuple[Any, Any]:
        history = model.fit(source, shuffle=False, verbose=0, **options).history
        return history["loss"][0], model.optimizer.iterations

    return fit


def _by_hand_on_jax(rows: int, steps: int) -> Work:
    import jax

    model = mlp(1)
    model.fit(np.zeros((rows, WIDTH)), np.zeros((rows, 1)), verbose=0)  # to build it
    model.optimizer.iterations.assign(0)
    model.reset_metrics()
    groups = model.trainable_variables, [], model.optimizer.variables, model.metrics_variables
    carry = tuple([variable.value for variable in group] for group in groups), jax.random.key(0)

    def one(carry: Any, _: None) -> Any:
        state, key = carry
        key, now = jax.random.split(key)
        x = jax.random.normal(now, (rows, WIDTH))
        logs, state = model.train_step(state, (x, x.sum(1, keepdims=True)))
        return (tuple(map(list, state)), key), logs["loss"]

    execution = jax.jit(lambda carry: jax.lax.scan(one, carry, length=EACH), donate_argnums=0)

    def train() -> tuple[Any, Any]:
        nonlocal carry
        for _ in range(steps // EACH):
            carry, losses = execution(carry)
        return wait(losses)[-1], carry[0][2][0]

    return train


def _by_hand_on_tensorflow(rows: int, steps: int) -> Work:
    import tensorflow as tf

    model, generator = mlp(1), tf.random.Generator.from_seed(0)

    @tf.function(jit_compile=True)
    def one() -> Any:
        x = generator.normal((rows, WIDTH))
        return model.train_step((x, tf.reduce_sum(x, 1, keepdims=True)))["loss"]

    @tf.function(jit_compile=True)
    def execution() -> Any:
        loss = 0.0
        for _ in tf.range(EACH):
            loss = one()
        return loss

    one.get_concrete_function()  # which makes the variables

    def train() -> tuple[Any, Any]:
        for _ in range(steps // EACH):
            loss = execution()
        return loss, model.optimizer.iterations

    return train


def _memory(report: Report, steps: int) -> None:
    title, status = f"Memory over {steps:,} compiled steps", Path("/proc/self/statm")
    if BACKEND == "torch" or not report.wants(title) or not status.exists():
        return
    marks, rows = {steps // 4 * n: n for n in range(1, 5)}, []

    def note(batch: int, logs: Any) -> None:
        if batch + 1 in marks:
            resident = int(status.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            rows.append([f"{batch + 1:,}", f"{resident / 2**20:.1f}"])

    class Watch(keras.callbacks.Callback):
        on_train_batch_end = staticmethod(note)

    _fitter(32, steps, EACH, True, callbacks=[Watch()])()
    report.table(title, ["after step", "MiB of the process"], rows)
