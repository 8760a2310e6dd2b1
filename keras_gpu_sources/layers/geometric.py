"""Layers that move pixels, and how masks, boxes and keypoints follow them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from keras import ops

from keras_gpu_sources.backends.images import native
from keras_gpu_sources.layers.base import RandomLayer
from keras_gpu_sources.layers.batch import Batch
from keras_gpu_sources.ops import arguments, boxes, tensors, warping
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Scalar, Tensor

Size = tuple[Scalar, Scalar]


@dataclass(frozen=True)
class Fill:
    """What appears where the output reaches beyond the input."""

    mode: str
    value: float = 0.0
    mask_value: float = 0.0

    @classmethod
    def of(cls, layer: Any) -> "Fill":
        if layer.fill_mode != "constant":
            return cls(layer.fill_mode)
        return cls("constant", layer.fill_value, layer.mask_fill_value)


class MatrixLayer(RandomLayer):
    """A layer that only returns a matrix, so that a Pipeline can merge it with its neighbours."""

    # None agrees with any neighbour: the layer never looks outside, or only moves whole pixels.
    _fill: Fill | None = None
    _interpolation: str | None = None

    def _matrix(self, draws: Draws, height: Scalar, width: Scalar) -> Homography:
        """The map from output to input, for images whose size is given in floats."""
        raise NotImplementedError

    def _resting_matrix(self, height: Scalar, width: Scalar) -> Homography:
        """The map at inference, and for the samples that `p` passes over."""
        return Homography()

    def _moves_whole_pixels(self, height: Scalar, width: Scalar) -> bool:
        return False

    def _transform(self, batch: Batch, training: bool) -> None:
        move_by_layers([self], batch, training)


class CropLayer(MatrixLayer):
    """A layer with a fixed output size, which it also keeps at inference."""

    def __init__(self, height: int, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.height = arguments.integer("height", height, 1)
        self.width = arguments.integer("width", width, 1)

    def _acts(self, training: bool) -> bool:
        return True

    def _output_size(self, height: Scalar, width: Scalar) -> Size:
        return self.height, self.width


class FillingLayer(RandomLayer):
    """A layer that interpolates, and can look beyond the image."""

    def __init__(
        self,
        *,
        fill_mode: str,
        interpolation: str,
        fill_value: float,
        mask_fill_value: float = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.fill_mode = arguments.choice("fill_mode", fill_mode, arguments.FILL_MODES)
        self.interpolation = arguments.choice(
            "interpolation", interpolation, arguments.INTERPOLATIONS
        )
        self.fill_value = arguments.number("fill_value", fill_value)
        self.mask_fill_value = arguments.number("mask_fill_value", mask_fill_value)


class WarpLayer(FillingLayer, MatrixLayer):
    """An affine or perspective layer."""

    @property
    def _fill(self) -> Fill:  # type: ignore[override]
        return Fill.of(self)

    @property
    def _interpolation(self) -> str:  # type: ignore[override]
        return self.interpolation


def can_join(run: Sequence[MatrixLayer], layer: MatrixLayer) -> bool:
    """Whether `layer` can share the resample of the layers before it."""
    # After a crop, a layer that looks outside would find the pixels that the crop removed.
    # A flip never looks outside.
    if any(isinstance(member, CropLayer) for member in run) and (
        layer._fill is not None or isinstance(layer, CropLayer)
    ):
        return False
    members = [*run, layer]
    return all(
        len({getattr(member, name) for member in members} - {None}) <= 1
        for name in ("_fill", "_interpolation", "data_format", "compute_dtype")
    )


def move_by_layers(layers: Sequence[MatrixLayer], batch: Batch, training: bool) -> None:
    """Multiply the layers' matrices, and resample once."""
    total, size, whole_pixels = Homography(), batch.size, True
    changes = []
    layers = [layer for layer in layers if layer._acts(training)]
    for layer in layers:
        height, width = map(tensors.as_float, size)
        matrix = layer._resting_matrix(height, width)
        if training:
            draws, changed = layer._draw(batch.count)
            drawn = layer._matrix(draws, height, width)
            matrix = drawn if changed is None else drawn.where(changed, matrix)
            changes.append(None if isinstance(layer, CropLayer) else changed)
        total = total @ matrix
        whole_pixels = whole_pixels and layer._moves_whole_pixels(height, width)
        size = layer._output_size(*size)

    fill = next((layer._fill for layer in layers if layer._fill), Fill("nearest"))
    interpolation = next(
        (layer._interpolation for layer in layers if layer._interpolation), "bilinear"
    )
    before = batch.images
    move_by_matrix(batch, total, size, fill, "nearest" if whole_pixels else interpolation)
    exact = whole_pixels or native.fuses()
    if changes and not exact and all(changed is not None for changed in changes):
        # A framework's own resampling kernel rounds coordinates, even those of the identity.
        batch.images = tensors.select(ops.any(ops.stack(changes), axis=0), batch.images, before)


def move_by_matrix(
    batch: Batch, matrix: Homography, size: Size, fill: Fill, interpolation: str
) -> None:
    def resample(x: Tensor, **options: Any) -> Tensor:
        return warping.warp(x, matrix, size, **options)

    def forward(x: Tensor, y: Tensor) -> tuple:
        return matrix.inverse().homogeneous(x, y)

    move(batch, resample, forward, matrix, size, fill, interpolation)


def move(
    batch: Batch,
    resample: Callable,
    forward: Callable,
    backward: Callable,
    size: Size,
    fill: Fill,
    interpolation: str,
    per_side: int = 1,
) -> None:
    """Apply one warp to the images and all their targets.

    Args:
        batch: Changed in place.
        resample: Warps a tensor, given `interpolation`, `fill_mode` and `fill_value`.
        forward: Takes points of the input to homogeneous points of the output.
        backward: Takes points of the output to the input.
        size: The output's height and width.
        fill: What lies beyond the input.
        interpolation: For the images. Everything else takes the nearest pixel.
        per_side: How many straight pieces stand in for the side of a box.
    """

    def nearest(x: Tensor, value: float) -> Tensor:
        _check_fits(value, tensors.dtype_of(x))
        return resample(x, interpolation="nearest", fill_mode=fill.mode, fill_value=value)

    def move_points(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        x, y, w = forward(x, y)
        return x / w, y / w

    def move_boxes(edges: boxes.Edges) -> tuple:
        before, after = ((tensors.as_float(h), tensors.as_float(w)) for h, w in (batch.size, size))
        return boxes.move(edges, forward, backward, (before, after), per_side)

    batch.refuse_spatial_labels()
    batch.update_masks(lambda mask: nearest(mask, fill.mask_value))
    batch.update_weights(by_sample=None, by_pixel=lambda weights: nearest(weights, 0.0))
    batch.update_keypoints(move_points)
    batch.update_boxes(move_boxes, size)
    batch.images = resample(
        batch.images, interpolation=interpolation, fill_mode=fill.mode, fill_value=fill.value
    )


def _check_fits(value: float, dtype: str) -> None:
    if "float" in dtype:
        return
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if value != int(value) or not low <= value <= high:
        arguments.refuse("mask_fill_value", f"a value that {dtype} masks can hold", value)
