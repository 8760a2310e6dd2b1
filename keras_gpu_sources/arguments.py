"""Checks of user arguments. Each returns plain Python values, and names the argument it refuses."""

import math
import numbers
import operator
from collections.abc import Callable, Collection
from typing import Any, NoReturn

import numpy as np

Range = tuple[float, float]

# Far above real use. Beyond them a layer would seem to hang, or ask for more memory than exists.
MAX_SIGMA = 500
MAX_KERNEL_SIZE = 8 * MAX_SIGMA + 1  # four sigmas each way
MAX_KERNEL_WEIGHTS = 2**20
MAX_NUM_OPS = 100
MAX_CROP_SIDE = 2**23  # float32 holds the centre of each pixel up to here
MAX_CROP_PIXELS = 2**28
MAX_DRAWS = 2**31 - 1  # in one call: they are numbered with int32

_LARGEST_FLOAT32 = float(np.finfo("float32").max)
_SHRINK = "For a wider filter, shrink the images first"


def refuse(name: str, expected: str, value: Any, error: type[Exception] = ValueError) -> NoReturn:
    raise error(f"`{name}` must be {expected}. Received: {name}={value!r}")


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def is_pair(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return isinstance(value, tuple | list) and len(value) == 2 and all(map(is_number, value))


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if not (is_number(value) and low <= value <= high):
        refuse(name, f"a number{_bounds(low, high)}", value)
    return float(value)


def integer(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, strict: bool = False
) -> int:
    """A float that is whole will do, as in Keras. With `strict`, any other type is a TypeError."""
    if strict and hasattr(value, "__index__") and not isinstance(value, bool):
        whole = operator.index(value)
    elif not strict and is_number(value) and value == int(value):
        whole = int(value)
    else:
        refuse(name, "an integer", value, TypeError if strict else ValueError)
    if not low <= whole <= high:
        refuse(name, f"at least {low}" if high == math.inf else f"from {low} to {high}", value)
    return whole


def whole_number(name: str, value: Any, minimum: int = 1, limit: int | None = None) -> int:
    """A source's count or seed: an int from `minimum` up to, but not including, `limit`."""
    return integer(name, value, minimum, math.inf if limit is None else limit - 1, strict=True)


def size(name: str, value: Any, most: int, why: str, minimum: int = 1) -> int:
    """Refuses a size that could only hang or exhaust memory. docs/sources.md lists every limit.

    `why` completes the sentence "It must be at most so many, since".
    """
    whole = whole_number(name, value, minimum)
    if whole > most:
        refuse(name, f"at most {most}, since {why}", value)
    return whole


def batch_size(value: Any) -> int:
    # `kgs.random` numbers the rows with 32 bits.
    return whole_number("batch_size", value, limit=2**31)


def flag(name: str, value: Any, error: type[Exception] = TypeError) -> bool:
    """A layer passes `ValueError`, which each of its bad arguments gets."""
    if value not in (True, False):
        refuse(name, "True or False", value, error)
    return bool(value)


def function(name: str, value: Any, usage: str) -> Any:
    """A plain callable, which a kernel is not."""
    if not callable(value) or (hasattr(value, "py_func") and "cuda" in type(value).__module__):
        expected = (
            f"a Python function, which is called as `{usage}`. To use a kernel, launch it from a "
            "routine with `batch.launch`"
        )
        refuse(name, expected, value, TypeError)
    return value


def choice(name: str, value: Any, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        refuse(name, f"one of {', '.join(map(repr, options))}", value)
    return value


def pair(name: str, value: Any, low: float, high: float = math.inf) -> Range:
    """Two numbers, in the order given. One number stands for both."""
    both = (value, value) if is_number(value) else value
    if not (is_pair(both) and low <= min(both) and max(both) <= high):
        refuse(name, f"a number or a pair of numbers{_bounds(low, high)}", value)
    return float(both[0]), float(both[1])


def range_from_zero(name: str, value: Any, high: float = 1.0) -> Range:
    """A range in `[0, high]`. One number is the range from 0 to it."""
    first, second = sorted(pair(name, value, 0.0, high))
    return (0.0 if is_number(value) else first), second


def range_about_zero(name: str, value: Any, limit: float = 1.0) -> Range:
    """A range in `[-limit, limit]`. One number is the range from its negative to it."""
    first, second = sorted(pair(name, value, -limit, limit))
    return (-abs(first), abs(first)) if is_number(value) else (first, second)


def zoom_range(name: str, value: Any) -> Range:
    low, high = range_about_zero(name, value)
    # Keras takes the one number 1, whose range ends at -1, which no draw reaches.
    if low == -1 and value != 1:
        refuse(name, "above -1, at which nothing of the image is left", value)
    return max(low, -0.999), high


def is_triple(value: Any) -> bool:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return isinstance(value, tuple | list) and len(value) == 3


def for_each_axis(name: str, value: Any, check: Callable[[str, Any], Any]) -> tuple:
    """What `check` gives for a volume's depth, height and width. One value stands for all three."""
    try:
        return tuple(check(name, x) for x in (value if is_triple(value) else [value] * 3))
    except ValueError as error:
        expected = str(error).partition(" must be ")[2].partition(". Received: ")[0]
    refuse(name, f"{expected}; or three of those, for depth, height and width", value)


def positive_range(name: str, value: Any, high: float = math.inf) -> Range:
    if not (is_pair(value) and 0 < value[0] <= value[1] <= high):
        limit = "" if high == math.inf else f" <= {high:g}"
        refuse(name, f"a pair `(low, high)` with 0 < low <= high{limit}", value)
    return float(value[0]), float(value[1])


def value_range(value: Any) -> Range:
    if not is_pair(value) or value[0] == value[1]:
        refuse("value_range", "a pair of different numbers, such as (0, 255)", value)
    return float(min(value)), float(max(value))


def kernel_size(value: Any) -> tuple[int, int]:
    both = (value, value) if is_number(value) else value
    if not (is_pair(both) and all(size > 0 and size % 2 == 1 for size in both)):
        refuse("kernel_size", "a positive odd integer, or a `(height, width)` pair of them", value)
    if max(both) > MAX_KERNEL_SIZE:
        refuse("kernel_size", f"at most {MAX_KERNEL_SIZE}. {_SHRINK}", value)
    return int(both[0]), int(both[1])


def check_reach(sigma: Any) -> None:
    """For a blur whose kernel is as long as its sigmas ask."""
    if np.max(sigma, initial=0) > MAX_SIGMA:
        refuse("sigma", f"at most {MAX_SIGMA}. {_SHRINK}", float(np.max(sigma)))


def check_kernel_shape(shape: tuple) -> None:
    if max(shape) > MAX_KERNEL_SIZE or math.prod(shape) > MAX_KERNEL_WEIGHTS:
        raise ValueError(
            f"`kernel` must be at most {MAX_KERNEL_SIZE} long, with at most {MAX_KERNEL_WEIGHTS} "
            f"weights. {_SHRINK}. Received: kernel.shape={tuple(shape)}"
        )


def fill_mode(value: Any) -> str | None:
    if value is None:
        return None
    return choice("fill_mode", value, ("reflect", "mirror", "nearest", "wrap", "constant"))


def fill_value(name: str, value: Any, dtype: str = "float32") -> float:
    """A number to fill `dtype` images with. In floats, NaN can mark what is missing."""
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        refuse(name, "a number", value)
    if not math.isfinite(value) and "float" not in dtype:
        refuse(name, f"finite, since {dtype} has no NaN or infinity", value)
    if _LARGEST_FLOAT32 < math.fabs(value) < math.inf and dtype != "float64":
        refuse(name, f"within float32's range, up to {_LARGEST_FLOAT32:.1e}", value)
    # Always the same NaN, which then equals itself in a set or a compiler's cache.
    return math.nan if math.isnan(value) else float(value)


def interpolation(value: Any, spatial_axes: int = 2) -> str:
    """In a volume "trilinear" is the usual name of what is "bilinear" in an image."""
    if spatial_axes == 3:
        value = choice("interpolation", value, ("trilinear", "bilinear", "nearest"))
        return "nearest" if value == "nearest" else "bilinear"
    return choice("interpolation", value, ("bilinear", "nearest"))


def filter_kernel(value: Any) -> np.ndarray:
    import keras  # not at the top: the worker processes of a source do without it

    expected = "a 2-D array of finite numbers, of shape `(height, width)`"
    try:
        array = keras.ops.convert_to_numpy(value) if keras.ops.is_tensor(value) else value
        array = np.array(array, dtype="float64")
    except (TypeError, ValueError):
        refuse("kernel", expected, value)
    if array.ndim != 2 or array.size == 0 or not np.isfinite(array).all():
        refuse("kernel", expected, value)
    check_kernel_shape(array.shape)
    return array


def data_format(value: Any) -> str:
    import keras

    if value is None:
        return keras.config.image_data_format()
    return choice("data_format", value, ("channels_last", "channels_first"))


def _bounds(low: float, high: float) -> str:
    if high == math.inf:
        return "" if low == -math.inf else f", {low:g} or more"
    return f" from {low:g} to {high:g}"
