"""Runs a script or a module as `python` would, on the stand-in driver.

KERAS_BACKEND=jax python -m tests.stand_in script.py [arguments]
KERAS_BACKEND=jax python -m tests.stand_in -m pytest tests/gpu
"""

import os
import runpy
import sys

from tests.stand_in import driver
from tests.stand_in.install import install


def main():
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    install(os.environ.setdefault("KERAS_BACKEND", "tensorflow"))
    try:
        if sys.argv[1] == "-m":
            del sys.argv[:2]
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            del sys.argv[0]
            runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        if faults := driver.take_faults():
            sys.exit("\n".join(["The stand-in driver saw faults:", *faults]))


if __name__ == "__main__":
    main()
