"""Whether a layer is being traced for an export, which Keras does not tell it."""

import sys
import traceback

_EXPORTERS = (
    "jax2onnx.",
    "keras.src.export.",
    "tensorflow.lite.",
    "tensorflow.python.saved_model.",
    "tf2onnx.",
    "torch.export.",
    "torch.jit.",
    "torch.onnx.",
)


def by_jax2onnx() -> bool:
    return "jax2onnx" in sys.modules and _is_called_by(("jax2onnx.",))


def by_any_tool() -> bool:
    return _is_called_by(_EXPORTERS)


def _is_called_by(packages: tuple[str, ...]) -> bool:
    return any(
        f"{frame.f_globals.get('__name__')}.".startswith(packages)
        for frame, _ in traceback.walk_stack(None)
    )
