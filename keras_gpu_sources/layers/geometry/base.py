"""The GeometricLayer base."""

import dataclasses
from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.layers.core import configs
from keras_gpu_sources.layers.core.random_layer import RandomLayer
from keras_gpu_sources.layers.geometry import matrices, moves, moving
from keras_gpu_sources.layers.geometry.moves import Fill, Move, Sampling
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.layers.targets.context import Context
from keras_gpu_sources.ops import tensors
from keras_gpu_sources.ops.draws import DeferredDraws, Draws
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Scalar, Size

_FILL = {"fill_mode": None, "fill_value": 0.0, "mask_fill_value": None, moves.PIXEL_FILL: None}


class GeometricLayer(RandomLayer):
    """The base of a random layer that moves pixels by a matrix. Define `matrix`.

    The base resamples the images, moves masks, boxes and keypoints with them, and adds the seed,
    `p`, layouts, dtypes and saving. A `Pipeline` merges the layer with its geometric neighbours.

    Args:
        fill_mode: "reflect", "mirror", "nearest", "wrap" or "constant". By default "reflect", or
            "constant" with boxes, keypoints or a `fill_value` that is not 0.
        interpolation: "bilinear" (the default) or "nearest". Masks always take the nearest pixel.
        fill_value: What lies outside the image when `fill_mode="constant"`. Masks get the keyword
            `mask_fill_value`. Both are 0 by default. "pixel_targets" get the keyword
            `pixel_target_fill_value`, which they need if `fill_value` is not 0.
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

    moves_pixels = True
    looks_outside = True  # a flip or a crop does not, and takes no arguments for a fill
    interpolation: str | None = None  # None if it only moves whole pixels

    def __init__(self, **kwargs: Any) -> None:
        if self.looks_outside:
            fill = [kwargs.pop(name, default) for name, default in _FILL.items()]
            interpolation = kwargs.pop("interpolation", "bilinear")
        super().__init__(**kwargs)
        if self.looks_outside:
            moves.set_fill(self, *fill)
            self.interpolation = arguments.interpolation(interpolation, self.spatial_axes)
        methods = ("matrix", "draw_move", "update_bundle")
        if all(getattr(type(self), name) is getattr(GeometricLayer, name) for name in methods):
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

    def matrix_at_inference(self, size: Size) -> Homography:
        """The map at inference, and for the samples that `p` skips."""
        return Homography.identity(len(size))

    def moves_whole_pixels(self, size: Size) -> bool:
        return False

    def make_sampling(self, context: Context) -> Sampling:
        stays_upright = not self.looks_outside and configs.is_ours(type(self).matrix)
        return Sampling(
            form=(self.data_format, self.compute_dtype),
            fill=Fill.of(self, context) if self.looks_outside else None,
            interpolation=self.interpolation,
            antialias=None if stays_upright else False,
            crop=self.size_after(()) if self.fixes_size else None,
        )

    def plan_resample(self, context: Context) -> Sampling | None:
        """None if the layer does more than one move, and so cannot share it."""
        is_one_move = type(self).update_bundle is GeometricLayer.update_bundle
        return self.make_sampling(context) if is_one_move else None

    def update_bundle(self, bundle: Bundle) -> None:
        moving.apply(bundle, self.draw_move(bundle, bundle.size))

    def draw_move(self, bundle: Bundle, size: Size) -> Move:
        """`size` is that of the images after the layers before this one in its run."""
        sides = tuple(map(tensors.as_float, size))
        # A subclass's own matrix need not keep that promise of ours.
        whole = self.moves_whole_pixels(sides) and configs.is_ours(type(self).matrix)
        sampling, blends = self.make_sampling(bundle.context), () if whole else (None,)
        centred = self.matrix_at_inference(sides)
        move = Move(centred, self.size_after(size), sampling, blends=blends, has_whole=whole)
        if not bundle.context.training:
            return move
        # A user's `matrix` may call any function of Keras's, so it gets tensors.
        kind = DeferredDraws if len(size) == 2 and configs.is_ours(type(self).matrix) else Draws
        draws, changed = self.start_draws(bundle.samples, bundle.frames, kind)
        matrix = self.draw_matrix(draws, sides, bundle)
        return dataclasses.replace(
            move,
            matrix=matrix if changed is None else matrix.where(changed, centred),
            changes=(changed,),
            blends=blends if whole or self.fixes_size else (changed,),
            at_inference=move if self.fixes_size else None,
        )

    def draw_matrix(self, draws: Draws, size: Size, bundle: Bundle) -> Homography:
        return matrices.checked(self.matrix(draws, *size), self, bundle)

    def extra_config(self) -> dict[str, Any]:
        names = (*_FILL, "interpolation") if self.looks_outside else ()
        return super().extra_config() | {name: getattr(self, name) for name in names}
