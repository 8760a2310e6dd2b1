"""Checks of arguments that several sources share."""

import operator
from typing import Any


def whole_number(name: str, value: Any, minimum: int = 1, limit: int | None = None) -> int:
    """Returns `value` as an int from `minimum` up to, but not including, `limit`."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"`{name}` must be an integer. Received: {name}={value!r}")
    number = operator.index(value)
    if number < minimum or (limit is not None and number >= limit):
        bounds = f"at least {minimum}" if limit is None else f"from {minimum} to {limit - 1}"
        raise ValueError(f"`{name}` must be {bounds}. Received: {name}={value!r}")
    return number


def flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise TypeError(f"`{name}` must be True or False. Received: {name}={value!r}")
    return bool(value)


def function(name: str, value: Any, usage: str) -> Any:
    """Returns `value` if it is a plain callable, which a kernel is not."""
    if not callable(value) or (hasattr(value, "py_func") and "cuda" in type(value).__module__):
        raise TypeError(
            f"`{name}` must be a Python function, which is called as `{usage}`. To use a kernel, "
            f"launch it from a routine with `batch.launch`. Received: {name}={value!r}"
        )
    return value


def batch_size(value: Any) -> int:
    # `kgs.random` numbers the rows with 32 bits.
    return whole_number("batch_size", value, limit=2**31)
