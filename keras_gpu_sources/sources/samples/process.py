"""What runs in a worker process of a `SampleSource`. It must not import Keras."""

import contextlib
import os
import pickle
import signal
import threading
import time
import traceback
from typing import Any, NamedTuple

import cloudpickle

from keras_gpu_sources.sources.samples.making import Sample, make_samples

_function: dict[str, Any] = {}


def start(pickled_function: bytes, parent: int) -> None:
    # A terminal or a notebook sends Ctrl-C to the workers too. What follows is up to the parent.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _function["pickled"] = pickled_function
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()


def _exit_with(parent: int) -> None:
    """A parent that is killed cannot shut its workers down."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def make(seed: int, pickled_tasks: bytes) -> "list[Sample] | Failure":
    # Both are loaded here: the pool takes whatever it cannot load itself for a worker's death.
    try:
        if "loaded" not in _function:
            _function["loaded"] = pickle.loads(_function["pickled"])
        return make_samples(_function["loaded"], seed, pickle.loads(pickled_tasks))
    except Exception as error:
        return Failure.of(error)


class WorkerError(Exception):
    """The traceback of an exception in a worker process, as that exception's cause."""


class _WithoutConstructor(NamedTuple):
    """Pickles an exception whose constructor does not take its `args`."""

    error: Exception

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self.error), self.error.args, vars(self.error))


def _rebuild(kind: type[Exception], args: tuple[Any, ...], state: dict[str, Any]) -> Exception:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(state)
    return error


class Failure(NamedTuple):
    """An exception on its way to the parent. Where it cannot be pickled, its text still arrives."""

    pickled: bytes
    text: str
    notes: list[str]
    trace: str

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        pickled = b""
        for candidate in (error, _WithoutConstructor(error)):
            with contextlib.suppress(Exception):
                copy = pickle.loads(attempt := cloudpickle.dumps(candidate))
                if type(copy) is type(error) and str(copy) == str(error):
                    pickled = attempt
                    break
        text, trace = f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error))
        return cls(pickled, text, getattr(error, "__notes__", []), trace)

    def as_error(self) -> Exception:
        try:
            error = pickle.loads(self.pickled)
        except Exception:
            error = RuntimeError(f"A worker process raised {self.text}")
        vars(error)["__notes__"] = self.notes
        error.__cause__ = WorkerError(f"\n{self.trace}")
        return error
