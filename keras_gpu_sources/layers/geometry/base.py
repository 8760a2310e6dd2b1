"""The bases of layers that move pixels, and how neighbours among them share one resample."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.layers import configs, passing_over
from keras_gpu_sources.layers.bundle import Bundle
from keras_gpu_sources.layers.geometry import matrices
from keras_gpu_sources.layers.geometry.moving import Fill, move_by_matrix
from keras_gpu_sources.layers.random_layer import RandomLayer
from keras_gpu_sources.ops import tensors, warping
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Scalar, Size, Tensor


class ResamplingLayer(RandomLayer):
    """A layer that interpolates, and can look beyond the image."""

    # None agrees with any neighbour: the layer never looks outside, or only moves whole pixels.
    fill_mode: str | None = None
    interpolation: str | None = None

    def __init__(
        self,
        *,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        fill_value: float = 0.0,
        mask_fill_value: float = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.fill_mode = arguments.fill_mode(fill_mode)
        self.interpolation = arguments.interpolation(interpolation)
        self.fill_value = arguments.fill_value("fill_value", fill_value, self.compute_dtype)
        self.mask_fill_value = arguments.fill_value("mask_fill_value", mask_fill_value)

    @property
    def outside_fill(self) -> Fill | None:
        if self.fill_mode == "constant":
            return Fill("constant", self.fill_value, self.mask_fill_value)
        return None if self.fill_mode is None else Fill(self.fill_mode)


class GeometricLayer(ResamplingLayer):
    """The base of a random layer that moves pixels by a matrix. Define `matrix`.

    The base resamples the images, moves masks, boxes and keypoints with them, and adds the seed,
    `p`, layouts, dtypes and saving. A `Pipeline` merges the layer with its geometric neighbours.

    Args:
        fill_mode: "reflect" (the default), "mirror", "nearest", "wrap" or "constant".
        interpolation: "bilinear" (the default) or "nearest". Masks always take the nearest pixel.
        fill_value: What lies outside the image when `fill_mode="constant"`. Masks get the keyword
            `mask_fill_value`. Both are 0 by default.
        seed: Fixes the draws.
        p: The chance that a sample is changed.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.

    Example:
        >>> class Transpose(kgs.layers.GeometricLayer):
        ...     def matrix(self, draws, height, width):
        ...         return [[0, 1, 0], [1, 0, 0], [0, 0, 1]]
        >>> moved = Transpose()({"images": np.zeros((8, 8, 1)), "keypoints": np.array([[1, 5]])})
        >>> keras.ops.convert_to_numpy(moved["keypoints"]).tolist()
        [[5.0, 1.0]]
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if type(self).matrix is GeometricLayer.matrix:
            raise TypeError(
                "A subclass of `GeometricLayer` must define `matrix(self, draws, height, width)`. "
                f"Received: class {type(self).__name__}"
            )

    def matrix(self, draws: Draws, height: Scalar, width: Scalar) -> Any:
        """Three rows of three entries, each a number or a tensor with one for each sample.

        The matrix takes `(x, y, 1)` in the output to the place in the input that is shown there.
        The image covers 0 to `width` and 0 to `height`. This is called in training only.

        Args:
            draws: Random numbers for each sample: `uniform`, `normal`, `integers` and `chance`.
            height: A float, or a float32 tensor if it is not known while tracing.
            width: Likewise.
        """
        raise NotImplementedError

    def resting_matrix(self, height: Scalar, width: Scalar) -> Homography:
        """The map at inference, and for the samples that `p` passes over."""
        return Homography()

    def moves_whole_pixels(self, height: Scalar, width: Scalar) -> bool:
        return False

    def update_bundle(self, bundle: Bundle, training: bool) -> None:
        move_by_layers([self], bundle, training)


class InsideLayer(GeometricLayer):
    """A layer that never looks outside the image, and so takes no arguments for a fill."""

    def __init__(self, **kwargs: Any) -> None:
        RandomLayer.__init__(self, **kwargs)


class CropLayer(InsideLayer):
    """A layer with a fixed output size, which it also keeps at inference."""

    def __init__(self, height: int, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.height = arguments.integer("height", height, 1, arguments.MAX_CROP_SIDE)
        self.width = arguments.integer("width", width, 1, arguments.MAX_CROP_SIDE)
        if self.height * self.width > arguments.MAX_CROP_PIXELS:
            raise ValueError(
                f"`height * width` must be at most {arguments.MAX_CROP_PIXELS}. "
                f"Received: height={height}, width={width}"
            )

    def changes_inputs(self, training: bool) -> bool:
        return True

    def size_after(self, size: Size) -> Size:
        return self.height, self.width


def can_join(run: Sequence[GeometricLayer], layer: GeometricLayer) -> bool:
    """Whether `layer` can share the resample of the layers before it."""
    # After a crop, a layer that looks outside would find the pixels that the crop removed.
    # A flip never looks outside.
    if any(isinstance(member, CropLayer) for member in run) and (
        layer.outside_fill is not None or isinstance(layer, CropLayer)
    ):
        return False
    members = [*run, layer]
    return all(
        len({getattr(member, name) for member in members} - {None}) <= 1
        for name in ("outside_fill", "interpolation", "data_format", "compute_dtype")
    )


def move_by_layers(layers: Sequence[GeometricLayer], bundle: Bundle, training: bool) -> None:
    """Multiply the layers' matrices, and resample once."""
    total, size = Homography(), bundle.size
    changes: list[Tensor | None] = []  # for each layer, the samples that it changes
    blends: list[Tensor | None] = []  # for each that may fall between pixels, those that it moves
    layers = [layer for layer in layers if layer.changes_inputs(training)]
    for layer in layers:
        height, width = map(tensors.as_float, size)
        matrix, changed = layer.resting_matrix(height, width), None
        if training:
            draws, changed = layer.start_draws(bundle.count)
            drawn = matrices.checked(layer.matrix(draws, height, width), layer, bundle)
            matrix = drawn if changed is None else drawn.where(changed, matrix)
        changes.append(changed)
        total = total.times(matrix)
        # A subclass's own matrix need not keep that promise of ours.
        if not (layer.moves_whole_pixels(height, width) and configs.is_ours(type(layer).matrix)):
            blends.append(None if isinstance(layer, CropLayer) else changed)
        size = layer.size_after(size)

    fill = next((layer.outside_fill for layer in layers if layer.outside_fill), Fill("nearest"))
    interpolation = next(
        (layer.interpolation for layer in layers if layer.interpolation), "bilinear"
    )
    changed, blended = _any_of(changes), _any_of(blends)
    before = bundle if changed is None and blended is None else bundle.copy()
    move_by_matrix(bundle, total, size, fill, interpolation if blends else "nearest")

    if blended is not None and len(blends) < len(layers) and interpolation != "nearest":
        # A sample that is only flipped or cropped is as exact as without the other layers.
        exact = warping.warp(
            before.images, total, size, interpolation="nearest", fill_mode="nearest", fill_value=0.0
        )
        bundle.images = tensors.select(blended, bundle.images, exact)
    if changed is not None:
        crops = any(isinstance(layer, CropLayer) for layer in layers)
        if crops:
            move_by_layers(layers, before, training=False)
        passing_over.restore_targets(bundle, changed, before, maps=crops and bool(blends))
        if blends:
            bundle.images = tensors.select(changed, bundle.images, before.images)


def _any_of(choices: list[Tensor | None]) -> Tensor | None:
    """The samples that any choice holds. None stands for all samples, or for no choice made."""
    if not choices or any(chosen is None for chosen in choices):
        return None
    return functools.reduce(operator.or_, choices)
