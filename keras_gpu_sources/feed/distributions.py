"""The methods of `Batch` that fill an array from a distribution."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from keras_gpu_sources.devices.base import Array, DeviceName, Shape, ShapeLike
from keras_gpu_sources.kernels.random import fills
from keras_gpu_sources.kernels.random.distributions import arrays, scaling, streams
from keras_gpu_sources.kernels.random.distributions.streams import Distribution
from keras_gpu_sources.kernels.random.keys import Key, PerStepValue

Parameter = Any  # a number, or an array, a tensor or a list that broadcasts to the shape

_REALS, _INTEGERS = ("float32", "float64"), ("int32", "int64")
_SURE_TO_FIT = 2e9  # a parameter whose draws fit int32
_LONGEST_TUPLE = 32  # up to here a list travels as arguments, with no upload


class Distributions:
    """Each method takes one key, and cell `d` of a row is `kgs.random`'s draw `d` of that row.

    `shape[0]` must be `size`. A parameter is a number, or an array that broadcasts to `shape`.
    One that is out of range is an error: at once for a number, and for an array on a GPU a few
    steps later.
    """

    # What `Batch` supplies.
    asarray: Callable[..., Array]
    empty: Callable[..., Array]
    new_key: Callable[..., Key]
    _device_name: DeviceName
    _empty_rows: Callable[..., Array]
    _fault_counter: Callable[..., Array]
    _launch_threads: Callable[..., None]

    def uniform(
        self,
        shape: ShapeLike,
        low: Parameter = 0.0,
        high: Parameter = 1.0,
        dtype: DTypeLike = "float32",
    ) -> Array:
        """Uniform numbers in (`low`, `high`), as float32 or float64. `shape[0]` must be `size`."""
        return self._scaled("uniform", shape, dtype, low=low, high=high)

    def normal(
        self,
        shape: ShapeLike,
        mean: Parameter = 0.0,
        stddev: Parameter = 1.0,
        dtype: DTypeLike = "float32",
    ) -> Array:
        """Normal numbers, as float32 or float64. `shape[0]` must be `size`."""
        return self._scaled("normal", shape, dtype, mean=mean, stddev=stddev)

    def uniform64(self, shape: ShapeLike) -> Array:
        """A float64 array of uniform numbers in (0, 1)."""
        return self._draw(Distribution.UNIFORM64, shape, "float64")

    def normal64(self, shape: ShapeLike) -> Array:
        """A float64 array of standard normal numbers."""
        return self._draw(Distribution.NORMAL64, shape, "float64")

    def exponential(self, shape: ShapeLike) -> Array:
        """A float32 array of exponential numbers of rate 1."""
        return self._draw(Distribution.EXPONENTIAL, shape, "float32")

    def gamma(self, shape: ShapeLike, alpha: Parameter, *, dtype: DTypeLike = "float32") -> Array:
        """Gamma numbers of shape `alpha` and scale 1, which are never 0."""
        return self._draw(Distribution.GAMMA, shape, _one_of(_REALS, dtype), alpha=alpha)

    def beta(
        self, shape: ShapeLike, a: Parameter, b: Parameter, *, dtype: DTypeLike = "float32"
    ) -> Array:
        """Beta numbers, which are never 0 or 1."""
        return self._draw(Distribution.BETA, shape, _one_of(_REALS, dtype), a=a, b=b)

    def integers(
        self, shape: ShapeLike, low: Parameter, high: Parameter, *, dtype: DTypeLike = "int32"
    ) -> Array:
        """Integers from `low` to `high - 1`, each with the same probability."""
        dtype = _one_of(_INTEGERS, dtype)
        _require_room(dtype, "low", low)
        _require_room(dtype, "high", high, excluded=dtype == "int32")
        return self._draw(Distribution.INTEGERS, shape, dtype, low=low, high=high)

    def categorical(
        self, shape: ShapeLike, weights: Parameter, *, dtype: DTypeLike = "int32"
    ) -> Array:
        """Indices into the last axis of `weights`, whose other axes broadcast to `shape`."""
        dtype = _one_of(_INTEGERS, dtype)
        return self._draw(Distribution.CATEGORICAL, shape, dtype, weights=weights)

    def poisson(self, shape: ShapeLike, rate: Parameter, *, dtype: DTypeLike = "int32") -> Array:
        """Poisson counts whose mean is `rate`."""
        dtype = _one_of(_INTEGERS, dtype)
        _require_room(dtype, "rate", rate)
        return self._draw(Distribution.POISSON, shape, dtype, rate=rate)

    def binomial(
        self, shape: ShapeLike, n: Parameter, p: Parameter, *, dtype: DTypeLike = "int32"
    ) -> Array:
        """The successes in `n` trials, each of which has the probability `p`."""
        dtype = _one_of(_INTEGERS, dtype)
        _require_room(dtype, "n", n)
        return self._draw(Distribution.BINOMIAL, shape, dtype, n=n, p=p)

    def _is_on_gpu(self) -> bool:
        return self._device_name.kind == "cuda"

    def _draw(
        self, distribution: Distribution, shape: ShapeLike, dtype: str, **given: Parameter
    ) -> Array:
        out, method = self._empty_rows(shape, dtype), distribution.name.lower()
        parameters = [self._spread(method, name, value, out.shape) for name, value in given.items()]
        # A kernel that cannot fail gets a counter that nobody reads.
        is_safe = _cannot_fail(distribution, given)
        counter = self.empty(2, "int32") if is_safe else self._fault_counter()
        key, on_gpu = self.new_key(), self._is_on_gpu()
        arrays.fill(distribution, out, key, parameters, counter, self._launch_threads, on_gpu)
        return out

    def _scaled(self, method: str, shape: ShapeLike, dtype: Any, **given: Parameter) -> Array:
        """`uniform` or `normal`: the standard numbers, which a second kernel moves if need be."""
        dtype, is_uniform = _one_of(_REALS, dtype), method == "uniform"
        if dtype == "float64":
            out = self.uniform64(shape) if is_uniform else self.normal64(shape)
        else:
            out = self._empty_rows(shape)
            fill = fills.fill_uniform if is_uniform else fills.fill_normal
            fill(out, self.new_key(), self._launch_threads)
        a, b = given.values()
        if isinstance(a, int | float) and isinstance(b, int | float) and (a, b) == (0, 1):
            return out
        parameters = [self._spread(method, name, value, out.shape) for name, value in given.items()]
        is_known = _is_plain(a) and _is_plain(b)
        if is_known and not scaling.are_allowed(
            method, np.array(a, float), np.array(b, float), dtype
        ):
            raise _out_of_range(method, scaling.RULES[method], given)
        counter = self.empty(2, "int32") if is_known else self._fault_counter()
        scaling.rescale(method, out, parameters, counter, self._launch_threads, self._is_on_gpu())
        return out

    def _spread(self, method: str, name: str, value: Parameter, shape: Shape) -> arrays.Spread:
        """Checks a parameter, and says where in it each cell finds its value."""
        values, own_shape, dtype = self._flat(value, wants_integers=method == "integers")
        what = f"`{name}` of `batch.{method}`"
        if method == "integers" and dtype.kind not in "iu":
            raise TypeError(f"{what} must be an integer, or an array of them. Received: {dtype}")
        if dtype.kind not in "iu" and dtype.name not in _REALS:
            raise TypeError(f"{what} must hold integers, float32 or float64. Received: {dtype}")
        cells_shape = own_shape
        if method == "categorical":
            if not own_shape or not own_shape[-1]:
                raise ValueError(
                    f"{what} needs a last axis with a weight for each category. Received: an "
                    f"array of shape {own_shape}"
                )
            cells_shape = own_shape[:-1]
            values = (values,) if isinstance(values, tuple) else values.reshape(-1, own_shape[-1])
        pairs = zip(cells_shape[::-1], shape[::-1], strict=False)
        if len(cells_shape) > len(shape) or any(own not in (1, full) for own, full in pairs):
            before_last = ", without its last axis," if method == "categorical" else ""
            raise ValueError(
                f"{what}{before_last} must broadcast to the shape {shape}. For one value a row, "
                f"add axes of length 1, as in `{name}[:, None]`. Received: an array of shape "
                f"{own_shape}"
            )
        return values, arrays.strides(cells_shape, shape)

    def _flat(self, value: Parameter, wants_integers: bool) -> tuple[Any, Shape, np.dtype]:
        """The values as a tuple or a 1-D array, with their shape and dtype."""
        if isinstance(value, PerStepValue) and hasattr(value, "dtype"):  # from `batch.step`
            return (value,), (), value.dtype
        if _is_plain(value):
            items = value if isinstance(value, list | tuple) else [value]
            # One type for all numbers, or the kernel would be compiled for each.
            is_whole = wants_integers and all(isinstance(x, numbers.Integral) for x in items)
            kind = np.int64 if is_whole else np.float64
            return tuple(map(kind, items)), np.shape(value), np.dtype(kind)
        array = self.asarray(value)
        return array.ravel(), array.shape, array.dtype


def _cannot_fail(distribution: Distribution, given: dict[str, Parameter]) -> bool:
    """Refuses plain numbers that are out of range. Of all else only the device can tell."""
    if not all(map(_is_plain, given.values())):
        return False
    values = [np.asarray(value) for value in given.values()]
    if values and not streams.are_allowed(distribution, *values):
        raise _out_of_range(distribution.name.lower(), streams.RULES[distribution], given)
    return distribution in (Distribution.GAMMA, Distribution.BETA) or all(
        np.abs(x).max() <= _SURE_TO_FIT for x in values
    )


def _out_of_range(method: str, rule: str, given: dict[str, Parameter]) -> ValueError:
    received = ", ".join(f"{name}={value}" for name, value in given.items())
    return ValueError(
        f"A parameter of `batch.{method}` is out of range. {rule}. Received: {received}"
    )


def _is_plain(value: Parameter) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return len(items) <= _LONGEST_TUPLE and all(isinstance(x, numbers.Real) for x in items)


def _one_of(names: tuple[str, str], dtype: Any) -> str:
    for name in names:
        if dtype is not None and np.dtype(name) == dtype:
            return name
    raise TypeError(f'`dtype` must be "{names[0]}" or "{names[1]}". Received: dtype={dtype!r}')


def _require_room(dtype: str, name: str, value: Parameter, excluded: bool = False) -> None:
    """A plain number shows at once that the results would not fit."""
    limits = np.iinfo(dtype)
    is_known = isinstance(value, numbers.Real) and math.isfinite(value)
    if is_known and not limits.min <= int(value) <= limits.max + excluded:
        remedy = 'Pass dtype="int64".' if dtype == "int32" else "No wider dtype is offered."
        raise ValueError(f"`{name}` does not fit {dtype}. {remedy} Received: {name}={value}")
