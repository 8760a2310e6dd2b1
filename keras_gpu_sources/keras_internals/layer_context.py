"""What Keras does not tell a layer: who gave `training`, and which model it is running in.

Keras keeps one `training` value for a whole call tree. Any sibling can overwrite it, its own
image layers default it to True, and `Functional.call` and `stateless_call` drop it in some
releases. So the answer is read from the calls that enclose the layer, on the Python stack.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

import keras
from keras.src.backend.common import global_state

from keras_gpu_sources.keras_internals.errors import KerasChangedError

_LAYER_MODULE = keras.Layer.__module__
_CALL_NAMES = ("call", "tf__call")  # AutoGraph renames what it rewrites
_TRAIN_NAMES = ("train_step", "tf__train_step")
_STEP_NAMES = (*_TRAIN_NAMES, "test_step", "tf__test_step", "predict_step", "tf__predict_step")
# Building a model writes `keras.layers.Pipeline`'s default, `training=True`, into its graph.
_RECORDS_PIPELINE_DEFAULT = tuple(map(int, keras.__version__.split(".")[:2])) < (3, 16)


@dataclass(frozen=True)
class Step:
    """The step of `fit`, `evaluate` or `predict` that is running. Outside one, `model` is None."""

    model: Any = None
    trains: bool = False


_NO_STEP = Step()


@dataclass(frozen=True)
class CallContext:
    """How a layer was reached."""

    training: bool | None  # what the nearest caller gave, if any did
    outermost: Any  # the layer or model that was called first
    step: Step


@dataclass
class _Call:
    layer: Any
    given: Any = None  # the `training` that its caller wrote
    passes_on: Any = None  # the `training` that it hands down unasked, if it is one of Keras's
    dispatched: bool = False  # entered through `__call__` or `stateless_call`, not `call`


def read(layer: Any, training: Any) -> CallContext:
    """Describe the running call of `layer`, to whose `call` Keras passed `training`."""
    calls, step = _enclosing_calls(None if _dynamo_is_tracing() else sys._getframe(1))

    entry = entry_layer(default=layer)
    if not any(call.layer is entry for call in calls):
        # `torch.compile` has hidden the frames, which leaves Keras's own record.
        return CallContext(None if training is None else bool(training), entry, step)

    for call, outer in zip(calls, [*calls[1:], None], strict=True):
        if call.given is not None and not _is_handed_down(call, outer):
            return CallContext(bool(call.given), calls[-1].layer, step)
    return CallContext(None, calls[-1].layer, step)


def is_in_a_step_or_training() -> bool:
    """Whether the caller is in a step of Keras's, or in a layer that was given `training=True`."""
    calls, step = _enclosing_calls(sys._getframe(1))
    return step.model is not None or bool(calls and calls[-1].given)


def entry_layer(default: Any = None) -> Any:
    """The outermost layer whose `__call__` is running, by Keras's own record."""
    return getattr(global_state.get_global_attribute("current_call_ctx"), "entry_layer", default)


def _is_handed_down(call: _Call, outer: _Call | None) -> bool:
    """Whether Keras wrote this call's `training`, rather than the user."""
    if outer is None:
        return False
    in_graph = isinstance(outer.layer, keras.Function | keras.Sequential)
    if _RECORDS_PIPELINE_DEFAULT and in_graph and isinstance(call.layer, keras.layers.Pipeline):
        return call.given is True or outer.passes_on is call.given
    return outer.passes_on is call.given


def _enclosing_calls(frame: FrameType | None) -> tuple[list[_Call], Step]:
    """The layer calls on the stack, innermost first, and the step that made them."""
    calls: list[_Call] = []
    for outer in _outwards(frame):
        name = outer.f_code.co_name
        module = outer.f_globals.get("__name__", "")
        dispatches = name in ("__call__", "stateless_call") and module == _LAYER_MODULE
        if not (dispatches or name in _CALL_NAMES or name in _STEP_NAMES):
            continue
        variables = outer.f_locals
        layer = variables.get(outer.f_code.co_varnames[0]) if outer.f_code.co_argcount else None
        if not isinstance(layer, keras.Layer):
            continue
        if name in _STEP_NAMES:
            return calls, Step(layer, name in _TRAIN_NAMES)
        if name == "__call__" and "call_spec" not in variables and _is_under_dynamo(outer):
            return [], _NO_STEP  # it rewrote the function, and dropped its variables
        if not calls or calls[-1].layer is not layer or calls[-1].dispatched:
            calls.append(_Call(layer))
        call = calls[-1]
        if dispatches:
            call.given, call.dispatched = _given_training(name, variables), True
        else:
            call.given = variables.get("training")
            if module.startswith("keras.src."):
                call.passes_on = call.given
    return calls, _NO_STEP


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _given_training(function: str, variables: Any) -> Any:
    if "call_spec" in variables:
        return variables["call_spec"].user_arguments_dict.get("training")
    if function == "stateless_call" and "kwargs" in variables:
        return variables["kwargs"].get("training")
    raise KerasChangedError(
        f"`Layer.{function}` has changed, so it cannot tell whether a layer is training"
    )


def _is_under_dynamo(frame: FrameType) -> bool:
    modules = (outer.f_globals.get("__name__", "") for outer in _outwards(frame))
    return any(module.startswith("torch._dynamo.") for module in modules)


def _dynamo_is_tracing() -> bool:
    return keras.config.backend() == "torch" and sys.modules["torch"].compiler.is_compiling()
