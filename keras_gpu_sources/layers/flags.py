"""A layer's arguments that are True or False."""

from typing import Any

from keras_gpu_sources import arguments


def checked(name: str, value: Any) -> bool:
    """As `arguments.flag`, with the `ValueError` that every bad argument of a layer gets."""
    if value not in (True, False):
        arguments.refuse(name, "True or False", value)
    return bool(value)
