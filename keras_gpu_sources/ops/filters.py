"""Linear filters: the gaussian blur, and correlation with any kernel."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gpu_sources import arguments
from keras_gpu_sources.ops import borders, clips, tensors
from keras_gpu_sources.ops.cpu import calling, choice, codes
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Tensor, span

# SciPy cuts its gaussian off at this many sigmas.
_TRUNCATE = 4.0
# Up to this many weights, a compiler does better with shifted copies than with a convolution.
_MAX_SHIFTS = 81


@native.entry_point
def gaussian_blur(
    images: Tensor,
    sigma: Any,
    kernel_size: Any = None,
    fill_mode: str | None = None,
    *,
    fill_value: float = 0.0,
    data_format: str | None = None,
) -> Tensor:
    """Blur images. With the defaults this is `scipy.ndimage.gaussian_filter` over height and width.

    Args:
        images: `(batch, height, width, channels)`, or one image with no batch axis.
        sigma: In pixels. A number or a `(height, width)` tuple; or an array or tensor with one
            number a sample, `(batch,)`, or one pair, `(batch, 2)`. 0 leaves an axis as it is.
        kernel_size: An odd number of taps, or a `(height, width)` pair. By default the kernel
            reaches four sigmas, for which `sigma` is read on the host. So give it if `sigma` is a
            tensor in compiled code, or needs a gradient.
        fill_mode: "reflect", "mirror", "nearest", "wrap" or "constant". By default "reflect", or
            "constant" if `fill_value` is not 0.
        fill_value: What lies outside the image when `fill_mode="constant"`.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.

    Returns:
        A tensor of the same shape. Floats keep their dtype, and integers become float32.

    Examples:
        >>> images = np.tile(np.reshape([0, 0, 100, 0, 0], (1, 1, 5, 1)), (2, 1, 1, 1))
        >>> blurred = kgs.ops.gaussian_blur(images, sigma=np.array([0.5, 1.0]))  # one for each
        >>> keras.ops.convert_to_numpy(blurred)[:, 0, :, 0].round().tolist()
        [[0.0, 11.0, 79.0, 11.0, 0.0], [6.0, 24.0, 40.0, 24.0, 6.0]]
    """
    options = fill_options(fill_mode, fill_value)
    data_format = arguments.data_format(data_format)
    images = _as_tensor(images, "GaussianBlur")
    batch = _as_working_batch(images, data_format)
    if kernel_size is None and ops.is_tensor(sigma) and native.is_concrete(sigma):
        sigma = ops.convert_to_numpy(sigma)
    given, sigma = sigma, _sigma_pairs(sigma, batch.shape[0])
    # Weights of 0 would spread a NaN, so what is known to stay as it is goes round them.
    blurs = _which_blur(given, sigma)
    if kernel_size is not None:
        asked = arguments.kernel_size(kernel_size)
        sizes = [asked[axis] if any(row[axis] for row in blurs) else 1 for axis in (0, 1)]
        sigma = native.constant(sigma, batch) if isinstance(sigma, np.ndarray) else sigma
        taps = [gaussian_taps(sigma[:, axis], sizes[axis]) for axis in (0, 1)]
    elif isinstance(sigma, np.ndarray):
        arguments.check_reach(sigma)
        taps = [native.constant(_truncated_taps(sigma[:, axis]), batch) for axis in (0, 1)]
    else:
        raise ValueError(
            "In compiled code a tensor `sigma` needs a `kernel_size`, because shapes are fixed "
            "before values are known. Use `2 * ceil(4 * largest_sigma) + 1`. "
            "Received: kernel_size=None"
        )
    result = correlate_separable(batch, *taps, **options)
    changed = [any(row) for row in blurs]
    if any(changed) and not all(changed):
        result = tensors.select(native.constant(np.array(changed), batch) > 0, result, batch)
    return _like(result, images, data_format)


@native.entry_point
def filter2d(
    images: Tensor,
    kernel: Any,
    fill_mode: str | None = None,
    *,
    fill_value: float = 0.0,
    data_format: str | None = None,
) -> Tensor:
    """Slide `kernel` over each channel, as `scipy.ndimage.correlate` does.

    Args:
        images: `(batch, height, width, channels)`, or one image with no batch axis.
        kernel: `(height, width)`, as an array, nested lists or a tensor. It is neither flipped
            nor normalised, and its centre is at `(height // 2, width // 2)`.
        fill_mode: "reflect", "mirror", "nearest", "wrap" or "constant". By default "reflect", or
            "constant" if `fill_value` is not 0.
        fill_value: What lies outside the image when `fill_mode="constant"`.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.

    Returns:
        A tensor of the same shape. Floats keep their dtype, and integers become float32.

    Examples:
        >>> image = np.reshape([0.0, 0.0, 10.0, 30.0, 30.0], (1, 5, 1))
        >>> slopes = kgs.ops.filter2d(image, [[-1, 0, 1]])  # the right neighbour minus the left
        >>> [round(float(value)) for value in slopes[0, :, 0]]
        [0, 10, 30, 20, 0]
    """
    options = fill_options(fill_mode, fill_value)
    data_format = arguments.data_format(data_format)
    images = _as_tensor(images, "Filter2D")
    batch = _as_working_batch(images, data_format)
    if not (ops.is_tensor(kernel) or isinstance(kernel, keras.Variable)):
        kernel = native.constant(arguments.filter_kernel(kernel), batch)
    elif len(kernel.shape) != 2 or not all(kernel.shape):
        arguments.refuse("kernel", "2-D, with a known `(height, width)`", kernel)
    else:
        arguments.check_kernel_shape(tuple(kernel.shape))
    kernel = ops.convert_to_tensor(kernel, tensors.dtype_of(batch))
    return _like(correlate(batch, kernel, **options), images, data_format)


def blur_alike(images: Tensor, sigmas: Sequence[float], **fill: Any) -> Tensor:
    """Blur a batch of images or volumes as SciPy does, with a sigma for each axis."""
    taps = [native.constant(_truncated_taps(np.array([sigma])), images) for sigma in sigmas]
    return correlate_separable(images, *taps, **fill)


def kernel_size_for(sigma: float) -> int:
    """As many taps as SciPy would use."""
    return 2 * int(_TRUNCATE * sigma + 0.5) + 1


def gaussian_taps(sigma: Tensor, size: int, truncate: bool = False) -> Tensor:
    """`(n, size)` weights that sum to 1, for `(n,)` sigmas. `truncate` cuts each as SciPy does."""
    distance = tensors.positions(size) - size // 2
    sigma = native.maximum(native.cast(sigma, "float32"), 1e-3)
    weights = ops.exp(-0.5 * ops.square(distance / sigma[:, None]))
    if truncate:
        weights = tensors.fill_where(abs(distance) > _TRUNCATE * sigma[:, None] + 0.5, 0.0, weights)
    # Weights this small change nothing, and a CPU is very slow at their subnormal products.
    weights = tensors.fill_where(weights < 1e-10, 0.0, weights)
    return weights / ops.sum(weights, axis=1, keepdims=True)


def _truncated_taps(sigma: np.ndarray) -> np.ndarray:
    """Like `gaussian_taps`, with each row cut off where SciPy would cut it."""
    radius = (_TRUNCATE * sigma[:, None] + 0.5).astype(int)
    distance = np.arange(-radius.max(initial=0), radius.max(initial=0) + 1)
    weights = np.exp(-0.5 * (distance / np.maximum(sigma[:, None], 1e-3)) ** 2)
    weights *= np.abs(distance) <= radius
    return weights / weights.sum(axis=1, keepdims=True)


def correlate_separable(
    images: Tensor,
    *taps: Tensor,
    fill_mode: str,
    fill_value: float = 0.0,
    chosen: Tensor | None = None,
    is_random: bool = False,
) -> Tensor:
    """Filter along each axis with symmetric taps: `(batch, size)`, or `(1, size)` for all.

    Only the `chosen` samples change. The images are floats, or uint8 that stands for floats.
    """
    fill: dict[str, Any] = {"fill_mode": fill_mode, "fill_value": fill_value}
    if fill_mode == "constant" and not math.isfinite(fill_value):
        images = tensors.as_working(images)
        blurred = correlate_separable(images, *taps, fill_mode=fill_mode)
        blurred = blurred + _where_reached(correlate_separable, images, taps, fill_value)
        return tensors.select(chosen, blurred, images)
    dtype, sides = tensors.working_dtype(tensors.dtype_of(images)), images.shape[1:-1]
    taps = tuple(
        _folded(native.cast(x, dtype), side, fill_mode) for x, side in zip(taps, sides, strict=True)
    )
    if len(taps) == 3:
        images = tensors.as_working(images)
        return tensors.select(chosen, _separable_in_volumes(images, taps, fill, is_random), images)

    def portable(x: Tensor, taps: tuple, chosen: Tensor | None) -> Tensor:
        x = tensors.as_working(x)
        return tensors.select(chosen, _separable(x, *taps, **fill), x)

    routine = functools.partial(separable_by_routine, **fill)
    return choice.either(routine, portable, images, taps, chosen, is_random=is_random)


def separable_by_routine(
    images: Tensor, taps: tuple, chosen: Tensor | None, fill_mode: str, fill_value: float
) -> Tensor:
    args = codes.MODES.index(fill_mode), float(fill_value), calling.given(chosen, 1)
    return calling.run("cpu.blur", ops.shape(images), images, *taps, *args)


@native.compiled
def _separable(
    images: Tensor, taps_y: Tensor, taps_x: Tensor, *, fill_mode: str, fill_value: float
) -> Tensor:
    def strips(x: Tensor, axis: int, radius: int) -> list[Tensor]:
        return borders.strips(x, axis, (radius, radius), fill_mode, fill_value)

    def by_shifts(x: Tensor) -> Tensor:
        return _separable_by_shifts(x, taps_y, taps_x, (fill_mode, fill_value))

    if taps_y.shape[0] == 1 and not native.fuses() and not tensors.is_known(images.shape[0]):
        # The native way folds the batch into the channels. To export, their number must be fixed.
        for kernel in (taps_y[0, :, None], taps_x):
            images = correlate(images, kernel, fill_mode=fill_mode, fill_value=fill_value)
        return images
    return native.correlate_separable(images, (taps_y, taps_x), strips, by_shifts)


def _folded(taps: Tensor, side: Any, fill_mode: str) -> Tensor:
    """Taps that do the same, and reach no further than the image is long."""
    radius = taps.shape[1] // 2
    if not (isinstance(side, int) and 0 < side < radius):
        return taps
    if fill_mode in ("nearest", "constant"):  # all taps from `side` on read one value
        end = ops.sum(taps[:, : radius - side + 1], axis=1, keepdims=True)
        return native.concatenate([end, taps[:, radius - side + 1 : radius + side], end], 1)
    # The border repeats, so taps that are a period apart read one pixel.
    half = max(side - 1, 1) if fill_mode == "mirror" else side
    before = (half - radius) % (2 * half)
    after = -(before + taps.shape[1]) % (2 * half)
    padded = ops.pad(taps, ((0, 0), (before, after)))
    periods = padded.shape[1] // (2 * half)
    sums = ops.sum(native.reshape(padded, (ops.shape(taps)[0], periods, 2 * half)), axis=1)
    return native.concatenate([sums[:, :1] / 2, sums[:, 1:], sums[:, :1] / 2], 1)


def _separable_in_volumes(volumes: Tensor, taps: tuple, fill: dict, is_random: bool) -> Tensor:
    """Each slice as an image, and then along the depth, where a slice is one long row."""
    batch, depth, height, width, channels = shape = ops.shape(volumes)
    deep, *within = taps
    within = [x if x.shape[0] == 1 else clips.repeat(x, depth) for x in within]
    x = correlate_separable(clips.fold(volumes), *within, **fill, is_random=is_random)
    if deep.shape[1] > 1:
        x = native.reshape(x, (batch, depth, height * width, channels))

        def routine(x: Tensor, deep: Tensor) -> Tensor:
            return separable_by_routine(x, (deep, ops.ones((1, 1), "float32")), None, **fill)

        x = choice.either(routine, functools.partial(_down, **fill), x, deep, is_random=is_random)
    return native.reshape(x, shape)


@native.compiled
def _down(images: Tensor, taps: Tensor, *, fill_mode: str, fill_value: float) -> Tensor:
    batch, height, width, channels = shape = ops.shape(images)
    x = native.materialize(native.reshape(images, (batch, height, width * channels)))
    padded = borders.pad_rows_by_gather(x, taps.shape[1] // 2, fill_mode, fill_value)
    return native.reshape(_sum_of_shifts(padded, taps, 1, height, 1), shape)


def _separable_by_shifts(images: Tensor, taps_y: Tensor, taps_x: Tensor, fill: tuple) -> Tensor:
    # A compiler does best with sums of shifted copies. Each row is one flat vector, so that three
    # channels do not cut the loops short, and each pass is kept from being folded into the next.
    batch, height, width, channels = ops.shape(images)
    top, left = taps_y.shape[1] // 2, taps_x.shape[1] // 2
    x = borders.pad(native.materialize(images), 2, (left, left), *fill)
    x = native.reshape(x, (batch, height, (width + 2 * left) * channels))
    x = native.materialize(borders.pad_rows_by_gather(x, top, *fill))
    x = native.materialize(_sum_of_shifts(x, taps_y, 1, height, 1))
    x = _sum_of_shifts(x, taps_x, 2, width * channels, channels)
    return native.reshape(x, (batch, height, width, channels))


@native.compiled
def correlate(images: Tensor, kernel: Tensor, *, fill_mode: str, fill_value: float = 0.0) -> Tensor:
    """Correlate each channel with a `(height, width)` kernel."""
    if fill_mode == "constant" and not math.isfinite(fill_value):
        return (
            correlate(images, kernel, fill_mode=fill_mode)
            + _where_reached(correlate, images, (kernel,), fill_value)
            + _where_reached(correlate, images, (-kernel,), -fill_value)
        )
    rows, columns = kernel.shape
    _, height, width, _ = ops.shape(images)
    padded = native.materialize(images)
    for axis, size in ((1, rows), (2, columns)):
        padded = borders.pad(padded, axis, (size // 2, (size - 1) // 2), fill_mode, fill_value)

    def by_convolution(x: Tensor) -> Tensor:
        # Given an empty batch, TensorFlow with oneDNN returns the padded size.
        return native.correlate(x, kernel)[:, :height, :width]

    def by_shifts(x: Tensor) -> Tensor:
        x = native.materialize(x)
        terms = [
            kernel[i, j] * x[:, i : i + height, j : j + width]
            for i in range(rows)
            for j in range(columns)
        ]
        return sum(terms[1:], terms[0])

    def by_windows(x: Tensor) -> Tensor:  # XLA gives a convolution to cuDNN, which may use TF32
        x = native.materialize(x)
        across = ops.stack([x[:, :, j : j + width] for j in range(columns)])
        terms = [
            kernel[i, :, None, None, None, None] * across[:, :, i : i + height] for i in range(rows)
        ]
        return ops.sum(sum(terms[1:], terms[0]), axis=0)

    if not native.fuses():
        return by_convolution(padded)
    if rows * columns > _MAX_SHIFTS:
        return native.by_device(by_convolution, by_windows, padded)
    return by_shifts(padded)


def _where_reached(function: Callable, images: Tensor, weights: tuple, fill_value: float) -> Tensor:
    """The fill where a positive weight lies outside the image, and 0 elsewhere.

    Padding with NaN or an infinity would let weights of 0 spread it too.
    """
    zeros = native.cast(ops.zeros_like(images[..., :1]), images.dtype)
    positive = (native.cast(x > 0, images.dtype) for x in weights)
    outside = function(zeros, *positive, fill_mode="constant", fill_value=1.0)
    return tensors.fill_where(outside > 0.5, fill_value, zeros)


def _sum_of_shifts(padded: Tensor, taps: Tensor, axis: int, length: Any, step: Any) -> Tensor:
    radius = taps.shape[1] // 2
    taps = native.materialize(taps)[:, :, None, None]
    total = taps[:, radius] * span(padded, axis, radius * step, length)
    for i in range(radius):
        near, far = (span(padded, axis, j * step, length) for j in (i, 2 * radius - i))
        total = total + taps[:, i] * (near + far)
    return total


def fill_options(fill_mode: Any, fill_value: Any) -> dict[str, Any]:
    """A filter's keywords for what lies outside the image, checked, and with the default mode."""
    value = arguments.fill_value("fill_value", fill_value, "float64")
    mode = arguments.fill_mode(fill_mode) or ("reflect" if value == 0 else "constant")
    return {"fill_mode": mode, "fill_value": value}


def _as_tensor(images: Any, layer: str) -> Tensor:
    if isinstance(images, keras.KerasTensor):
        raise TypeError(
            f"`kgs.ops` takes real tensors. To build a Functional model use `kgs.layers.{layer}`, "
            f"or call the function in a layer's `call`. Received: images={images}"
        )
    return ops.convert_to_tensor(images)


def _as_working_batch(images: Tensor, data_format: str) -> Tensor:
    dtype = tensors.working_dtype(tensors.dtype_of(images))
    return native.cast(tensors.to_batch(images, data_format), dtype)


def _like(batch: Tensor, images: Tensor, data_format: str) -> Tensor:
    result = tensors.from_batch(batch, data_format, batched=len(images.shape) == 4)
    return native.cast(result, images.dtype) if tensors.is_float(images) else result


def _which_blur(given: Any, pairs: Any) -> list:
    """Whether each sigma may be above 0. NumPy would break the graph under `torch.compile`."""
    if not isinstance(pairs, np.ndarray):
        return [[True, True]]
    rows = pairs.tolist() if isinstance(given, np.ndarray) else [arguments.pair("sigma", given, 0)]
    return [[value > 0 for value in row] for row in rows]


def _sigma_pairs(sigma: Any, batch: Any) -> Any:
    """`sigma` as `(1, 2)` or `(batch, 2)`: a NumPy array if its values are known."""
    if isinstance(sigma, keras.Variable) or ops.is_tensor(sigma):
        sigma = ops.convert_to_tensor(sigma)
    if not (ops.is_tensor(sigma) or isinstance(sigma, np.ndarray)):
        return np.array([arguments.pair("sigma", sigma, 0.0)])

    shape = tuple(sigma.shape)
    rows = shape[0] if shape else 1
    mismatch = isinstance(rows, int) and isinstance(batch, int) and rows not in (1, batch)
    if mismatch or shape[1:] not in ((), (2,)):
        raise ValueError(
            f"An array `sigma` must have shape ({batch},) or ({batch}, 2): a number or a pair for "
            f"each image. Give one `(height, width)` pair as a tuple. Received: sigma.shape={shape}"
        )
    if isinstance(sigma, np.ndarray):
        if not np.all(np.isfinite(sigma) & (sigma >= 0)):
            arguments.refuse("sigma", "finite, and 0 or more", sigma)
        return np.broadcast_to(sigma.astype("float64").reshape(rows, *shape[1:] or (1,)), (rows, 2))
    return sigma if len(shape) == 2 else ops.stack([ops.reshape(sigma, (-1,))] * 2, axis=1)
