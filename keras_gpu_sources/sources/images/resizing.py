"""Resizes a window of a host image, with the filter that Pillow calls bilinear.

OpenCV's one filter that antialiases, `INTER_AREA`, takes only whole pixels, and longer than
decoding does. Here each pass blends whole rows, which compiles to vector instructions, and OpenCV
transposes the image between the two.
"""

import math
from typing import Any

import cv2
import numba
import numpy as np

from keras_gpu_sources.kernels.cache import machine_code
from keras_gpu_sources.sources.images.windows import Axis, Window

_ROWS = numba.types.Array(numba.uint8, 2, "C", readonly=True)
_FLOAT, _INT = numba.float64, numba.intp


def resize(image: np.ndarray, window: Window, reduction: int, is_nearest: bool) -> np.ndarray:
    """`image` is `(height, width, channels)`, and `reduction` times smaller than the stored one."""
    y, x = window.y.reduced(reduction), window.x.reduced(reduction)
    reach_y, reach_x = (0.0 if is_nearest else _reach(axis, reduction) for axis in (y, x))
    low, high = sorted((x.start, x.start + x.size * x.step))
    left = max(math.floor(low - reach_x), 0)
    right = min(math.ceil(high + reach_x), image.shape[1])
    strip = _transposed(_blended(image, y, reach_y, left, right))
    small = _blended(strip, x._replace(start=x.start - left), reach_x, 0, y.size)
    return small if window.is_transposed else _transposed(small)


def _reach(axis: Axis, reduction: int) -> float:
    """Half the triangle's base. A reduced image is an average, and so has some of the blur."""
    return math.sqrt(max(axis.step**2 - (1 - reduction**-2) / 2, 1))


def _transposed(image: np.ndarray) -> np.ndarray:
    return cv2.transpose(image).reshape(image.shape[1], image.shape[0], -1)


def _blended(image: np.ndarray, axis: Axis, reach: float, left: int, right: int) -> np.ndarray:
    """The columns from `left` up to `right`, with their rows resampled along `axis`."""
    channels = image.shape[2]
    out = np.empty((axis.size, (right - left) * channels), np.uint8)
    rows = image.reshape(len(image), -1).astype(np.uint8, "C", "no", copy=False)
    sums = np.empty(out.shape[1], np.float32)
    _compiled(rows, left * channels, axis.start, axis.step, reach, sums, out)
    return out.reshape(axis.size, -1, channels)


def _blend_rows(
    rows: Any, left: int, start: float, step: float, reach: float, sums: Any, out: Any
) -> None:
    """A `reach` of 0 takes the nearest row. crop_resize.cu has the same weights."""
    width, bottom = out.shape[1], rows.shape[0] - 1
    slope, beyond = (1 / reach, reach - 0.5) if reach else (0.0, 0.0)
    for i in range(out.shape[0]):
        centre = start + step * (i + 0.5)
        first = min(max(math.floor(centre - beyond), 0), bottom)
        last = min(max(math.floor(centre + beyond), 0), bottom)
        total = 0.0
        for k in range(first, last + 1):
            weight = np.float32(max(1 - abs(k + 0.5 - centre) * slope, 0.0))
            total += np.float64(weight)
            row = rows[k][left:]
            if k == first:
                for j in range(width):
                    sums[j] = weight * np.float32(row[j])
            else:
                for j in range(width):
                    sums[j] += weight * np.float32(row[j])
        scale, target = np.float32(1 / total), out[i]
        for j in range(width):
            target[j] = np.int32(sums[j] * scale + np.float32(0.5))


def _build() -> tuple[Any, None]:
    signature = (_ROWS, _INT, _FLOAT, _FLOAT, _FLOAT, numba.float32[::1], numba.uint8[:, ::1])
    return numba.njit(signature, nogil=True, error_model="numpy", _nrt=False)(_blend_rows), None


_compiled = machine_code.load_or_compile(_blend_rows, (), _build).call
