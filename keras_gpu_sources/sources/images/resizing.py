"""Resizes a window of a host image, with the filter that Pillow calls bilinear.

OpenCV's one filter that antialiases, `INTER_AREA`, takes only whole pixels, and longer than
decoding does. Here each pass blends whole rows, which compiles to vector instructions, and OpenCV
transposes the image between the two.
"""

import functools
import math
from typing import Any

import cv2
import numba
import numpy as np

from keras_gpu_sources.kernels.cache import machine_code
from keras_gpu_sources.kernels.cpu import workers
from keras_gpu_sources.sources.images.windows import Axis, Cropping, Window


def resize(image: np.ndarray, window: Window, cropping: Cropping, reduction: int = 1) -> np.ndarray:
    """`image` is `(height, width, channels)`, and `reduction` times smaller than the stored one."""
    y, x = window.y.reduced(reduction), window.x.reduced(reduction)
    reach_y, reach_x = (0.0 if cropping.is_nearest else _reach(a, reduction) for a in (y, x))
    low, high = sorted((x.start, x.end))
    left = max(math.floor(low - reach_x), 0)
    right = min(math.ceil(high + reach_x), image.shape[1])
    rows, (first, end) = y.padded(image.shape[0]), x.padded(image.shape[1])
    strip = _transposed(_blended(image, y, rows, reach_y, range(left, right), cropping.fill_value))
    x, columns = x._replace(start=x.start - left), (first - left, end - left)
    small = _blended(strip, x, columns, reach_x, range(y.size), cropping.fill_value)
    return small if window.is_transposed else _transposed(small)


def _reach(axis: Axis, reduction: int) -> float:
    """Half the triangle's base. A reduced image is an average, and so has some of the blur."""
    return math.sqrt(max(axis.step**2 - (1 - reduction**-2) / 2, 1))


def _transposed(image: np.ndarray) -> np.ndarray:
    if image.shape[2] > 4:  # which OpenCV cannot always take
        return image.swapaxes(0, 1)
    return cv2.transpose(image).reshape(image.shape[1], image.shape[0], -1)


def _blended(
    image: np.ndarray, axis: Axis, rows: tuple[int, int], reach: float, columns: range, fill: float
) -> np.ndarray:
    """These columns, resampled along `axis`. Those of `rows` that the image lacks are the fill."""
    channels, is_float = image.shape[2], image.dtype.kind == "f"
    out = np.empty((axis.size, len(columns) * channels), image.dtype)
    lines, sums = np.ascontiguousarray(image).reshape(len(image), -1), np.empty(out.shape[1], "f4")
    place = columns.start * channels, *rows, axis.start, axis.step, reach
    _compiled(image.dtype)(lines, *place, float(fill), is_float, sums, out)
    return out.reshape(axis.size, -1, channels)


def _blend_rows(
    rows: Any,
    left: int,
    top: int,
    end: int,
    start: float,
    step: float,
    reach: float,
    fill: float,
    is_float: bool,
    sums: Any,
    out: Any,
) -> None:
    """A `reach` of 0 takes the nearest row. crop_resize.cu has the same weights."""
    width = out.shape[1]
    slope, beyond = (1 / reach, reach - 0.5) if reach else (0.0, 0.0)
    for i in range(out.shape[0]):
        centre, target = start + step * (i + 0.5), out[i]
        first = min(max(math.floor(centre - beyond), top), end - 1)
        last = min(max(math.floor(centre + beyond), top), end - 1)
        inside = outside = 0.0
        for k in range(first, last + 1):
            weight = np.float32(max(1 - abs(k + 0.5 - centre) * slope, 0.0))
            if not 0 <= k < rows.shape[0]:
                outside += np.float64(weight)
            elif weight:  # 0 times NaN is NaN
                row = rows[k][left:]
                if inside:
                    for j in range(width):
                        sums[j] += weight * np.float32(row[j])
                else:
                    for j in range(width):
                        sums[j] = weight * np.float32(row[j])
                inside += np.float64(weight)
        scale = np.float32(1 / (inside + outside))
        rest = np.float32(fill * outside * scale if outside else 0.0)
        if not inside:
            for j in range(width):
                target[j] = fill
        elif is_float:
            for j in range(width):
                target[j] = sums[j] * scale + rest
        else:
            rest += np.float32(0.5)
            for j in range(width):
                target[j] = np.int32(sums[j] * scale + rest)


@functools.cache
def _compiled(dtype: np.dtype) -> Any:
    def build() -> tuple[Any, None]:
        kind = numba.from_dtype(dtype)
        rows = numba.types.Array(kind, 2, "C", readonly=True)
        numbers = *[numba.intp] * 3, *[numba.float64] * 4, numba.boolean
        signature = rows, *numbers, numba.float32[::1], kind[:, ::1]
        return numba.njit(signature, nogil=True, error_model="numpy", _nrt=False)(_blend_rows), None

    load = functools.partial(machine_code.load_or_compile, _blend_rows, dtype.name, build)
    return workers.on_fresh_stack(load).call
