"""How long a new process waits for its first batch on the CPU, with and without the cache."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.harness import Report

TITLE = "Start-up: the first batch of a new process, on the CPU"


def run(report: Report) -> None:
    if not report.wants(TITLE):
        return
    empty, filled = [], []
    for _ in range(1 if report.quick else 3):
        with tempfile.TemporaryDirectory() as folder:
            empty.append(_in_new_process(folder))
            filled.append(_in_new_process(folder))
    seconds = statistics.median(empty), statistics.median(filled)
    report.table(
        TITLE,
        ["cache", "CPU seconds, after the imports"],
        [["empty", f"{seconds[0]:.2f}"], ["filled", f"{seconds[1]:.2f}"]],
    )


def _in_new_process(folder: str) -> float:
    environment = {**os.environ, "XDG_CACHE_HOME": folder, "NUMBA_CACHE_DIR": folder}
    command = [sys.executable, "-m", "benchmarks.start_up"]
    return float(subprocess.check_output(command, env=environment, text=True).split()[-1])


def _first_batch() -> float:
    import keras
    from numba import cuda

    import keras_gpu_sources as kgs
    from benchmarks import kernels

    kernel = cuda.jit(kernels.asian_payoffs.py_func, cache=True)

    def routine(batch: kgs.Batch) -> tuple[object, object]:
        paths, payoffs = batch.empty((batch.size, kernels.DATES)), batch.empty(batch.size)
        batch.launch(kernel, paths, payoffs, batch.new_key())
        return paths, payoffs + batch.normal(batch.size)

    keras.ops.ones(1)  # starts the framework
    source = kgs.DeviceSource(routine, batch_size=256, device="cpu")
    start = time.process_time()
    source.at(0)
    return time.process_time() - start


if __name__ == "__main__":
    print(_first_batch())
