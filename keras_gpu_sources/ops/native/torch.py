"""Image primitives for torch, where each operation is a kernel of its own."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import torch
from torch.nn import functional

from keras_gpu_sources.ops.native import counter
from keras_gpu_sources.ops.native.interface import PairReader, Plain, Result, Strips

amax = torch.amax
amin = torch.amin
clip = torch.clamp
concatenate = torch.cat
flip = torch.flip
lerp = torch.lerp
reshape = torch.reshape
transpose = torch.permute
where = torch.where

# For each fill mode that `grid_sample` has: its `padding_mode` and `align_corners`.
_GRID_MODES = {
    "reflect": ("reflection", False),
    "mirror": ("reflection", True),
    "nearest": ("border", False),
    "constant": ("zeros", False),
}
_ONE_CALL = np.array([0, 1])


def entry_point(function: Callable) -> Callable:
    return function


def compiled(function: Callable) -> Callable:
    return function


def fuses() -> bool:
    return False


def merged(function: Plain, images: Any) -> Any:
    return function(images)


def by_device(on_cpu: Plain, elsewhere: Plain, x: Any) -> Any:
    return on_cpu(x) if x.is_cpu else elsewhere(x)


def may_use_routines(is_random: bool) -> bool:
    """Each of these would miss a routine, and keep its result as a constant."""
    return not (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._len_torch_dispatch_stack()  # noqa: SLF001 (`make_fx` and fake tensors)
        or torch._C._are_functorch_transforms_active()  # noqa: SLF001 (`vmap` and `grad`)
        or torch.autograd.forward_ad._current_level >= 0  # noqa: SLF001
    )


def choose(routine: Callable, portable: Callable, tensors: list, result: Result) -> Any:
    tracks = torch.is_grad_enabled()
    suits = all(
        type(x) is torch.Tensor and x.is_cpu and not (tracks and x.requires_grad) for x in tensors
    )
    return (routine if suits else portable)(*tensors)


def calls_directly() -> bool:
    return True


def on_host(x: Any) -> np.ndarray:
    return x.contiguous().numpy(force=True)


def from_host(array: np.ndarray) -> Any:
    return torch.from_numpy(array)


def threads(cores: int) -> int:
    return min(cores, torch.get_num_threads())  # which is 1 in a `DataLoader`'s worker


def eager_device(x: Any) -> str | None:
    return x.device.type if may_use_routines(True) and type(x) is torch.Tensor else None


def materialize(x: Any) -> Any:
    return x


def after(earlier: Any, x: Any) -> Any:
    return x


def is_concrete(x: Any) -> bool:
    return not getattr(x, "is_meta", False)


def is_known_within(x: Any, low: float, high: float) -> bool:
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or not x.is_cpu:
        return False
    x = x.detach()
    try:
        # `aminmax` is one pass, but would first copy images that are stored by planes.
        least, most = torch.aminmax(x) if x.is_contiguous() else (x.amin(), x.amax())
        return low <= least.item() and most.item() <= high
    except (RuntimeError, IndexError):  # it is empty, or has no values to read, as under `vmap`
        return False


def replica() -> int:
    distributed = torch.distributed
    return (
        distributed.get_rank() if distributed.is_available() and distributed.is_initialized() else 0
    )


def advance(state: Any) -> Any:
    # A lock would break the graph.
    return _step(state) if torch.compiler.is_compiling() else counter.advance(state, _step)


def _step(state: Any) -> Any:
    # `SeedGenerator.next` would upload its increment at each call.
    value = state.value.clone()
    state.assign(value + constant(_ONE_CALL, value))
    return value


@torch.compiler.disable
def at_each_call(make: Callable[[], Any]) -> Any:
    return make()


def cast(x: Any, dtype: Any) -> Any:
    if not isinstance(x, torch.Tensor):
        x = keras.ops.convert_to_tensor(x)
    return x.to(getattr(torch, dtype) if isinstance(dtype, str) else dtype)


def constant(values: Any, like: Any) -> Any:
    # An upload blocks the host, so a number goes as a kernel's argument, and an array goes once.
    if isinstance(values, int | float):
        return like.new_full((), values)
    if torch.compiler.is_compiling() or type(like) is not torch.Tensor:  # tracing: keep nothing
        return torch.as_tensor(values, dtype=like.dtype, device=like.device)
    return _uploaded(values.astype("float64").tobytes(), values.shape, like.dtype, like.device)


@functools.lru_cache(maxsize=256)
def _uploaded(data: bytes, shape: tuple, dtype: Any, device: Any) -> Any:
    with torch.inference_mode(False):  # or no later backward pass could use it
        return torch.tensor(np.frombuffer(data).reshape(shape), dtype=dtype, device=device)


def minimum(a: Any, b: Any) -> Any:
    return b.clamp(max=a) if isinstance(a, int | float) else a.clamp(max=b)


def maximum(a: Any, b: Any) -> Any:
    return b.clamp(min=a) if isinstance(a, int | float) else a.clamp(min=b)


def writable(x: Any) -> Any:
    return x.clone()


def to_index(x: Any) -> Any:
    return x.long() if isinstance(x, torch.Tensor) else int(x)


def indices(count: int) -> Any:
    return keras.ops.arange(count, dtype="int32").long()


def take(x: Any, index: Any, axis: int = 0) -> Any:
    if axis == 0 and x.is_contiguous():
        return x.index_select(0, index.reshape(-1)).unflatten(0, index.shape)
    return x[(slice(None),) * axis + (index,)]


def pair_reader(pixels: Any) -> PairReader | None:
    return None


def count(index: Any, size: int) -> Any:
    # `bincount` would wait for the device, to learn the largest index.
    return index.new_zeros(size).scatter_add_(0, index, index.new_ones(1).expand_as(index)).float()


def to_words(x: Any) -> Any:
    """torch has only signed ones."""
    return (x + 2**31) % 2**32 - 2**31 if isinstance(x, int) else x.int()


def shift_right(words: Any, bits: int) -> Any:
    return (words >> bits).bitwise_and_((1 << (32 - bits)) - 1)


def matmul(a: Any, b: Any) -> Any:
    # A GPU's matrix kernels may use TF32.
    with _without_autocast(a):
        return a @ b if a.is_cpu else (a[..., None] * b[..., None, :, :]).sum(-2)


def correlate(padded: Any, weights: Any) -> Any:
    # Under `torch.jit.trace` sizes are tensors, and ONNX needs the kernel's as numbers.
    weights = weights.expand(int(padded.shape[-1]), 1, *map(int, weights.shape))
    return _depthwise(padded.permute(0, 3, 1, 2), weights).permute(0, 2, 3, 1)


def correlate_separable(images: Any, taps: tuple[Any, Any], strips: Strips, plain: Plain) -> Any:
    """The samples become channels of one image, which one depthwise convolution serves."""
    batch, height, width, channels = images.shape
    if not batch:  # no channel to convolve
        return images
    top, left = taps[0].shape[1] // 2, taps[1].shape[1] // 2
    rows, columns = slice(top, top + height), slice(left, left + width)
    # One buffer, filled in place: each large allocation costs about as much as a pass.
    # oneDNN would copy any other layout twice.
    layout = torch.channels_last if images.is_cpu else torch.contiguous_format
    shape = (1, batch * channels, height + 2 * top, width + 2 * left)
    x = torch.empty(shape, dtype=images.dtype, device=images.device, memory_format=layout)
    x[0, :, rows, columns].unflatten(0, (batch, channels)).copy_(images.permute(0, 3, 1, 2))
    x[:, :, rows, :left], x[:, :, rows, columns.stop :] = strips(x[:, :, rows, columns], 3, left)
    x[:, :, :top], x[:, :, rows.stop :] = strips(x[:, :, rows], 2, top)
    for along, axis in zip(taps, (3, 2), strict=True):
        weights = along[:, None].expand(batch, channels, -1).reshape(batch * channels, 1, -1)
        x = _depthwise(x, weights.unsqueeze(axis))
    return x[0].unflatten(0, (batch, channels)).permute(0, 2, 3, 1)


def _depthwise(x: Any, weights: Any) -> Any:
    if not x.is_cpu:
        # One channel, or anything stored channels last, would go to cuDNN, and so to TF32.
        if x.shape[1] == 1:
            return _depthwise(x.expand(-1, 2, -1, -1), weights.expand(2, -1, -1, -1))[:, :1]
        x, weights = (v.flatten().view(v.shape) for v in (x, weights))
    with _without_autocast(x):
        return functional.conv2d(x, weights, groups=x.shape[1])


def sum_taps(images: Any, index: Any, weights: Any, axis: int, plain: Plain) -> Any:
    """One kernel gathers, weighs and adds, where each tap would take three."""
    # A compiler merges those itself, and an export may have no such kernel.
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or not images.numel():
        return plain(images)
    images = images.transpose(1, axis)
    batch, length, *rest = images.shape
    count, taps = index.shape[1:]
    rows = (index + indices(batch)[:, None, None] * length).reshape(-1, taps)
    weights = weights.expand(batch, count, taps).reshape(-1, taps)
    table = images.reshape(batch * length, -1)
    sums = functional.embedding_bag(rows, table, mode="sum", per_sample_weights=weights)
    return sums.view(batch, count, *rest).transpose(1, axis)


def warp_bilinear(
    images: Any, matrix: Any, size: tuple, mode: str, fill: float, plain: Plain
) -> Any:
    spans = _spans(images, mode)
    if spans is None:
        return plain(images)
    points = matrix.normalized(spans, images.shape[1:-1]).grid(*size)
    grid = torch.stack([v.expand(len(images), *size) for v in points], 1)
    return _blended(images, grid, mode, fill)


def sample_bilinear(images: Any, points: Any, mode: str, fill: float, plain: Plain) -> Any:
    spans = _spans(images, mode)
    if spans is None:
        return plain(images)
    return _blended(images, _normalized(points, spans, images), mode, fill)


def sample_nearest(images: Any, points: Any, mode: str, fill: float, plain: Plain) -> Any:
    """`grid_sample` takes floats only, so it reads the pixels' numbers, which start at 1."""
    batch, *size, channels = images.shape
    spans, count = _spans(images, mode), math.prod(size)
    if spans is None or count >= 2**24:
        return plain(images)
    numbers = (indices(count) + 1).float().view(1, 1, *size).expand(batch, 1, *size)
    found = _grid_sample(numbers, _normalized(points, spans, images), mode, "nearest")[:, 0]
    before = (indices(batch) * count - 1).view(batch, *[1] * len(size))
    values = take(images.reshape(batch * count, channels), found.long().clamp_(min=1).add_(before))
    if mode != "constant":
        return values
    return torch.where(found[..., None] == 0, constant(fill, values), values)


def _normalized(points: Any, spans: list[int], images: Any) -> Any:
    grid = torch.stack(torch.broadcast_tensors(*points), 1)
    for axis, (side, span) in enumerate(zip(images.shape[1:-1][::-1], spans[::-1], strict=True)):
        grid[:, axis].sub_(side / 2).mul_(2 / span)
    return grid


def _spans(images: Any, mode: str) -> list[int] | None:
    """The length along each axis that `grid_sample` calls -1 to 1. None if it cannot serve."""
    if mode not in _GRID_MODES or min(images.shape[1:-1]) == 1:
        return None
    return [side - _GRID_MODES[mode][1] for side in images.shape[1:-1]]


def _grid_sample(planes: Any, grid: Any, mode: str, interpolation: str) -> Any:
    """Both tensors have their channels first. Those of `grid` are x, y and perhaps z."""
    grid = grid.movedim(1, -1).to(planes.dtype)
    return functional.grid_sample(planes, grid, interpolation, *_GRID_MODES[mode])


def _blended(images: Any, grid: Any, mode: str, fill: float) -> Any:
    warped = _grid_sample(images.movedim(-1, 1), grid, mode, "bilinear").movedim(1, -1)
    if mode != "constant" or not fill:
        return warped
    # `grid_sample` fills with zeros only. The fill's share is exactly 0 inside the image, so that
    # a large fill costs the pixels there no digits.
    inside, *others = (
        (v.abs() * (-n / 2)).add_(n / 2 + 0.5).clamp_(0, 1)
        for v, n in zip(grid.unbind(1), images.shape[1:-1][::-1], strict=True)
    )
    for share in others:
        inside = inside * share
    return warped.add((1 - inside)[..., None], alpha=fill)


def _without_autocast(x: Any) -> Any:
    """A caller's `torch.autocast` would compute in half precision."""
    return contextlib.nullcontext() if x.is_meta else torch.autocast(x.device.type, enabled=False)
