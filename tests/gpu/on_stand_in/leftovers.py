"""Keeps one test's sources from disturbing the next."""

import gc
import threading

import cupy

from keras_gpu_sources.devices import finalisers, pool
from tests.stand_in import driver


def free_old_sources():
    """Freeing memory waits for the whole device. Left until later, it could hide a race."""
    gc.collect()
    tidied = threading.Event()
    finalisers.after_release(tidied.set)  # dropped at once, so it follows the chores before it
    assert tidied.wait(10)
    for thread in threading.enumerate():
        if thread.name == "kgs-prefetch":
            thread.join(10)
    gc.collect()
    pool._free_orphans()
    gc.freeze()  # so that the next collection has little to look at


def finish_all_work():
    for number in range(driver.DEVICES):
        cupy.cuda.Device(number).synchronize()
