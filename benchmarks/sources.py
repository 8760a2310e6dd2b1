"""How fast a source feeds `fit`, how well it overlaps the step, and how it scales."""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

import keras_gpu_sources as kgs
from benchmarks.harness import Contender, Report, gpu_name, wait
from keras_gpu_sources.keras_internals.epoch_iterator import DirectDataset, attach

WIDTH = 64
PAUSE = 0.02
INPUT, LABEL = 1.0, 3.0  # neither is 0, which memory that was never written often holds


class Resident(DirectDataset):
    """The ceiling: one batch that is on the device already, with no work between steps."""

    executions = None

    def __init__(self, batch: Any, steps: int) -> None:
        super().__init__()
        self._batch, self._steps = batch, steps

    @property
    def num_batches(self) -> int | None:
        return attach(self._steps, lambda call: self)

    def batches(self) -> Iterator[Any]:
        return itertools.repeat(self._batch, self._steps)

    def end(self) -> None:
        pass


class Stock(keras.utils.PyDataset):
    def __init__(self, make: Callable[[], Any], steps: int) -> None:
        super().__init__()
        self._make, self._steps = make, steps

    def __len__(self) -> int:
        return self._steps

    def __getitem__(self, index: int) -> Any:
        return self._make()


class SlowStep(keras.callbacks.Callback):
    """Stands for a device that is busy: it takes time, and no core."""

    def __init__(self, seconds: float = PAUSE) -> None:
        super().__init__()
        self._seconds = seconds

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        time.sleep(self._seconds)


def run(report: Report) -> None:
    for rows, steps in ((64, 3),) if report.quick else ((4096, 150), (32, 500)):
        _feeding(report, rows, steps)
    _overlap(report, steps=3 if report.quick else 40)
    _replay(report, steps=8 if report.quick else 64)
    _scaling(report, *((32, 3) if report.quick else (4096, 100)))


def _fitter(data: Any, steps: int, **options: Any) -> Callable[[], np.ndarray]:
    """Returns a call that fits an MLP for an epoch, and gives its loss and the steps it missed."""
    mean = keras.initializers.Constant(1 / WIDTH)  # so the model predicts the mean of its input
    layers = [
        keras.layers.Dense(WIDTH, activation="relu", kernel_initializer=mean),
        keras.layers.Dense(1, kernel_initializer=mean),
    ]
    model = keras.Sequential([keras.Input((WIDTH,)), *layers])
    model.compile(keras.optimizers.SGD(0.0), "mse")  # nothing is learnt, so the loss stays fixed
    owed = itertools.count(steps, steps)

    def fit() -> np.ndarray:
        loss = model.fit(data, shuffle=False, verbose=0, **options).history["loss"][0]
        return np.array([loss, next(owed) - int(model.optimizer.iterations)])

    return fit


def _error(result: np.ndarray) -> float:
    loss, missed_steps = result
    return abs(loss - (LABEL - INPUT) ** 2) + abs(missed_steps)


class FreeRoutine:
    """Costs nothing once it is warm: it fills each of the pool's buffers only the first time."""

    def __init__(self) -> None:
        self.buffers: dict[int, int] = {}  # bytes, by address

    def __call__(self, batch: kgs.Batch) -> Any:
        x, y = batch.empty((batch.size, WIDTH)), batch.empty((batch.size, 1))
        for array, value in ((x, INPUT), (y, LABEL)):
            address = array.ctypes.data if batch.stream is None else array.data.ptr
            if self.buffers.get(address) != array.nbytes:
                self.buffers[address] = array.nbytes
                array.fill(value)
        return x, y


def _source(rows: int, steps: int, routine: Any = None) -> Any:
    routine = routine or FreeRoutine()
    return kgs.DeviceSource(routine, batch_size=rows, num_batches=steps, isolated_stream=True)


def _feeding(report: Report, rows: int, steps: int) -> None:
    title = f"fit with a routine that costs nothing: {rows} x {WIDTH}"
    if not report.wants(title):
        return

    on_host = np.full((rows, WIDTH), INPUT, "float32"), np.full((rows, 1), LABEL, "float32")
    source = _source(rows, steps)
    feeds = {
        "DeviceSource": source,
        "one resident batch": Resident(source.at(0), steps),
        "stock PyDataset": Stock(lambda: on_host, steps),
    }
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        feeds["from_generator"] = tf.data.Dataset.from_generator(
            lambda: itertools.repeat(on_host, steps),
            output_signature=tuple(map(tf.TensorSpec.from_tensor, map(tf.constant, on_host))),
        ).apply(tf.data.experimental.assert_cardinality(steps))
    if gpu_name():
        import cupy

        on_gpu = [cupy.asarray(array) for array in on_host]
        feeds["round trip through the host"] = Stock(lambda: tuple(a.get() for a in on_gpu), steps)
    contenders = [
        Contender(name, _fitter(data, steps), steps, 1e-4) for name, data in feeds.items()
    ]
    report.race(title, contenders, _error, unit="step")


def _overlap(report: Report, steps: int) -> None:
    rows, workers, free_routine = 8, 4, FreeRoutine()

    def slow_routine(batch: kgs.Batch) -> Any:
        time.sleep(PAUSE)
        return free_routine(batch)

    def slow_sample(item: int, rng: np.random.Generator) -> Any:
        time.sleep(PAUSE * workers / rows)
        return np.full(WIDTH, INPUT, "float32"), [LABEL]

    sources = {
        "DeviceSource": _source(rows, steps, slow_routine),
        "SampleSource": kgs.SampleSource(
            slow_sample, batch_size=rows, num_batches=steps, workers=workers
        ),
    }
    for name, source in sources.items():
        step_alone = Resident(source.at(0), steps)
        contenders = [
            Contender("both", _fitter(source, steps, callbacks=[SlowStep()]), steps, 1e-4),
            Contender(
                "the step alone", _fitter(step_alone, steps, callbacks=[SlowStep()]), steps, 1e-4
            ),
            Contender("the routine alone", _reader(source), steps, tolerance=None),
        ]
        title = f"{name}: a routine and a step that each wait {PAUSE * 1e3:.0f} ms"
        report.race(title, contenders, _error, unit="step")


def _replay(report: Report, steps: int) -> None:
    rows, reuse, step_seconds = 256, 8, PAUSE / 4
    title = f"ReplaySource: a routine that waits {reuse} times as long as the step takes"
    if not report.wants(title):
        return
    busy = [SlowStep(step_seconds)]
    step_alone = _fitter(Resident(_source(rows, steps).at(0), steps), steps, callbacks=busy)
    step_alone()
    began = time.perf_counter()
    step_alone()
    pause = reuse * (time.perf_counter() - began) / steps

    def slow_source() -> Any:
        def routine(batch: kgs.Batch) -> Any:
            time.sleep(pause)
            return free_routine(batch)

        free_routine = FreeRoutine()
        return _source(rows, steps, routine)

    # Long, since what is prefetched while the others run is a head start of a few batches.
    length = reuse * steps
    replay = kgs.ReplaySource(
        slow_source(), capacity=16 * rows, reuse=reuse, num_batches=length, verbose=False
    )
    contenders = [
        Contender(f"reuse={reuse}", _fitter(replay, length, callbacks=busy), length, 1e-4),
        Contender("the routine alone", _fitter(slow_source(), steps, callbacks=busy), steps, 1e-4),
        Contender("the step alone", step_alone, steps, 1e-4),
    ]
    report.race(title, contenders, _error, unit="step")


def _reader(source: Any) -> Callable[[], None]:
    def read() -> None:
        for batch in source:
            wait(batch)

    return read


def _scaling(report: Report, rows: int, steps: int) -> None:
    title = f"Scaling from {steps} steps of {rows} x {WIDTH}"
    if not report.wants(title):
        return
    sizes = {
        "as it is": (rows, steps),
        "10 times the steps": (rows, 10 * steps),
        "10 times the batch": (10 * rows, steps),
    }
    contenders = [
        Contender(name, _fitter(_source(*size), size[1]), 1, 1e-4) for name, size in sizes.items()
    ]
    report.race(title, contenders, _error, unit="fit")
    peaks = [
        (name, _peak_mib(*size), size[0] * (WIDTH + 1) * 4 / 2**20) for name, size in sizes.items()
    ]
    report.table(
        "Memory that the source holds at its peak in `fit`",
        ["", "MiB", "batches"],
        [[name, f"{peak:.1f}", f"{peak / batch:.1f}"] for name, peak, batch in peaks],
    )


def _peak_mib(rows: int, steps: int) -> float:
    """Every pooled buffer is given to the routine at some time, so their addresses add up."""
    routine = FreeRoutine()
    _fitter(_source(rows, steps, routine), steps)()
    return sum(routine.buffers.values()) / 2**20
