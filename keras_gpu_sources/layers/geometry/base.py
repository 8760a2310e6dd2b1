"""The bases of random layers that move pixels."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.layers import configs
from keras_gpu_sources.layers.bundle import Bundle
from keras_gpu_sources.layers.geometry import matrices, moving, runs, sizes
from keras_gpu_sources.layers.geometry.moving import Fill
from keras_gpu_sources.layers.random_layer import RandomLayer
from keras_gpu_sources.ops import tensors
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Scalar, Size


class ResamplingLayer(RandomLayer):
    """A layer that interpolates, and can look beyond the image."""

    # None agrees with any neighbour: the layer never looks outside, or only moves whole pixels.
    fill_mode: str | None = None
    interpolation: str | None = None
    bends = False  # whether its move has waves as well as a matrix

    def __init__(
        self,
        *,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        fill_value: float = 0.0,
        mask_fill_value: float = 0,
        pixel_target_fill_value: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.fill_mode = arguments.fill_mode(fill_mode)
        self.interpolation = arguments.interpolation(interpolation, self.spatial_axes)
        self.fill_value, self.mask_fill_value, self.pixel_target_fill_value = moving.fill_values(
            fill_value, mask_fill_value, pixel_target_fill_value, self.compute_dtype
        )

    @property
    def outside_fill(self) -> Fill | None:
        return None if self.fill_mode is None else Fill.of(self)


class GeometricLayer(ResamplingLayer):
    """The base of a random layer that moves pixels by a matrix. Define `matrix`.

    The base resamples the images, moves masks, boxes and keypoints with them, and adds the seed,
    `p`, layouts, dtypes and saving. A `Pipeline` merges the layer with its geometric neighbours.

    Args:
        fill_mode: "reflect" (the default), "mirror", "nearest", "wrap" or "constant".
        interpolation: "bilinear" (the default) or "nearest". Masks always take the nearest pixel.
        fill_value: What lies outside the image when `fill_mode="constant"`. Masks get the keyword
            `mask_fill_value`. Both are 0 by default. "pixel_targets" get `fill_value` too, or the
            keyword `pixel_target_fill_value`.
        seed: Fixes the draws.
        p: The chance that a sample is changed.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.

    Examples:
        >>> class Transpose(kgs.layers.GeometricLayer):
        ...     def matrix(self, draws, height, width):
        ...         return [[0, 1, 0], [1, 0, 0], [0, 0, 1]]
        >>> moved = Transpose()({"images": np.zeros((8, 8, 1)), "keypoints": np.array([[1, 5]])})
        >>> keras.ops.convert_to_numpy(moved["keypoints"]).tolist()
        [[5.0, 1.0]]
    """

    fixes_size = False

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

    def resting_matrix(self, size: Size) -> Homography:
        """The map at inference, and for the samples that `p` passes over."""
        return Homography.identity(len(size))

    def moves_whole_pixels(self, size: Size) -> bool:
        return False

    def changes_inputs(self, training: bool) -> bool:
        return training or self.fixes_size

    @property
    def antialiasing(self) -> bool | None:
        """Whether its resample antialiases. None if it keeps windows upright, and shrinks none."""
        return False

    def movers(self) -> list[Any]:
        return [self]

    def draw_move(self, bundle: Bundle, size: Size, training: bool) -> runs.Move:
        sides = tuple(map(tensors.as_float, size))
        matrix, changed = self.resting_matrix(sides), None
        if training:
            draws, changed = self.start_draws(bundle.samples, bundle.frames)
            drawn = matrices.checked(self.matrix(draws, *sides), self, bundle)
            matrix = drawn if changed is None else drawn.where(changed, matrix)
        # A subclass's own matrix need not keep that promise of ours.
        whole = self.moves_whole_pixels(sides) and configs.is_ours(type(self).matrix)
        blends = () if whole else (None if self.fixes_size else changed,)
        return runs.Move(matrix, self.size_after(size), (changed,), blends, whole)

    def update_bundle(self, bundle: Bundle, training: bool) -> None:
        runs.move_by_layers([self], bundle, training)


class InsideLayer(GeometricLayer):
    """A layer that never looks outside the image, and so takes no arguments for a fill."""

    def __init__(self, **kwargs: Any) -> None:
        RandomLayer.__init__(self, **kwargs)

    @property
    def antialiasing(self) -> bool | None:
        return None if configs.is_ours(type(self).matrix) else False


class CropLayer(InsideLayer):
    """A layer with a fixed output size, which it also keeps at inference."""

    fixes_size = True

    def __init__(self, height: int, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.height, self.width = sizes.checked(height, width)

    def size_after(self, size: Size) -> Size:
        return self.height, self.width
