"""What KerasHub does not declare about its tasks."""

import contextlib
import sys


def on_the_device() -> contextlib.AbstractContextManager:
    """Outside this scope a preprocessor moves torch's tensors to the host."""
    utilities = sys.modules.get("keras_hub.src.utils.tensor_utils")
    return getattr(utilities, "no_convert_scope", contextlib.nullcontext)()
