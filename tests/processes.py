"""Runs test code in a new interpreter, for what can be set only at a process's start."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
# For an interpreter whose backend does not matter. With JAX, Keras loads in half the time.
ANY_BACKEND = {"KERAS_BACKEND": "jax"} if importlib.util.find_spec("jax") else {}


def start(*arguments, **environment):
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(*processes, returncode=0, timeout=400):
    """Waits for the processes, and returns what the last one printed."""
    try:
        for process in processes:
            out, err = process.communicate(timeout=timeout)
            assert process.returncode == returncode, f"{out[-6000:]}\n{err[-6000:]}"
    finally:
        for process in processes:
            process.kill()
    return out


def run(*arguments, returncode=0, **environment):
    return finish(start(*arguments, **environment), returncode=returncode)
