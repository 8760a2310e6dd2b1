"""Settings that have to be made before a framework starts."""

import atexit
import gc
import importlib.util
import os
import shutil
import signal
import tempfile

from hypothesis import settings

installed = filter(importlib.util.find_spec, ("tensorflow", "jax", "torch"))
os.environ.setdefault("KERAS_BACKEND", next(installed, "tensorflow"))
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("MPLBACKEND", "Agg")

# A shell's background job ignores Ctrl-C, and the tests of it would then run for minutes and fail.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Compiled kernels stay out of the home and the source tree. All processes of a run share them.
if "KGS_TEST_CACHE" not in os.environ:
    os.environ["KGS_TEST_CACHE"] = tempfile.mkdtemp(prefix="kgs-tests-")
    atexit.register(shutil.rmtree, os.environ["KGS_TEST_CACHE"], ignore_errors=True)
os.environ["XDG_CACHE_HOME"] = os.environ["NUMBA_CACHE_DIR"] = os.environ["KGS_TEST_CACHE"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk through all of the frameworks' modules
