"""Whether a layer is being traced for an export, which Keras does not tell it."""

import sys
import traceback


def by_jax2onnx() -> bool:
    return "jax2onnx" in sys.modules and any(
        frame.f_globals.get("__name__", "").startswith("jax2onnx.")
        for frame, _ in traceback.walk_stack(None)
    )
