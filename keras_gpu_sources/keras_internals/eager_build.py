"""Builds a layer outside the trace in which it is first called.

Keras builds the layers inside a layer while it traces the outer `call`. A tensor that a `build`
keeps, such as the mean of `Normalization`, then belongs to that trace: it is a leaked tracer on
TensorFlow and JAX, and uninitialised memory on torch.
"""

import contextlib
import inspect
import sys
from collections.abc import Iterator
from typing import Any

import keras
from keras.src.backend.common import global_state


def build(layer: Any, inputs: Any) -> None:
    """Run the `build` that a first call on `inputs` would run, if `layer` defines one."""
    if getattr(layer.build, "_is_default", False) or _is_under_torch_compile():
        return
    if len(inspect.signature(layer.build).parameters) != 1:
        return  # Keras matches such a `build` to the arguments of `call` by name
    shapes = keras.tree.map_structure(_shape, inputs)
    with _outside_traces():
        layer.build(shapes)


def _shape(x: Any) -> tuple | None:
    return None if x is None else tuple(n if isinstance(n, int) else None for n in x.shape)


def _is_under_torch_compile() -> bool:
    return keras.config.backend() == "torch" and sys.modules["torch"].compiler.is_compiling()


def _outside_traces() -> contextlib.AbstractContextManager:
    backend = keras.config.backend()
    if backend == "tensorflow":
        return sys.modules[backend].init_scope()
    if backend == "jax":
        return sys.modules[backend].ensure_compile_time_eval()
    return _off_the_meta_device()


@contextlib.contextmanager
def _off_the_meta_device() -> Iterator[None]:
    scoped = global_state.get_global_attribute("torch_device")
    if str(scoped) != "meta":
        yield
        return
    global_state.set_global_attribute("torch_device", None)
    try:
        with keras.device(str(keras.ops.zeros(()).device)):
            yield
    finally:
        global_state.set_global_attribute("torch_device", scoped)
