"""The Resizing layer."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.geometry import moves, moving, sizes
from keras_gpu_sources.layers.geometry.moves import Fill
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.ops import resizing, tensors
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.resizing import Span
from keras_gpu_sources.ops.tensors import Scalar, Tensor


@register
class Resizing(sizes.FixedSizeLayer):
    """Resizes each image, in training and at inference. It stretches, crops or pads.

    Args:
        height: The output's height.
        width: The output's width.
        interpolation: "bilinear", "nearest", "bicubic", "lanczos3", "lanczos5" or "area". Masks
            always take the nearest pixel. Bicubic and Lanczos overshoot at edges, and do not clip.
        crop_to_aspect_ratio: Resize the largest centred window that has the output's shape.
        pad_to_aspect_ratio: Pad the image evenly to the output's shape first, as a letterbox.
        fill_mode: What the padding holds: "constant", "reflect", "mirror", "nearest" or "wrap".
        fill_value: The padding when `fill_mode="constant"`.
        antialias: Widen the filter as much as the image shrinks, as Pillow does, so that every
            pixel counts. It has no effect on "nearest" and "area".
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        mask_fill_value: The constant padding of masks, by default 0.
        pixel_target_fill_value: That of "pixel_targets". They need it if `fill_value` is not 0.

    Examples:
        >>> stripes = np.array([[[0], [0], [0], [80]] * 2])
        >>> keras.ops.convert_to_numpy(kgs.layers.Resizing(1, 2, "area")(stripes)).tolist()
        [[[20.0], [20.0]]]
    """

    def __init__(
        self,
        height: int,
        width: int,
        interpolation: str = "bilinear",
        crop_to_aspect_ratio: bool = False,
        pad_to_aspect_ratio: bool = False,
        fill_mode: str = "constant",
        fill_value: float = 0.0,
        antialias: bool = False,
        data_format: str | None = None,
        *,
        mask_fill_value: float | None = None,
        pixel_target_fill_value: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(height, width, data_format=data_format, **kwargs)
        self.interpolation = arguments.choice(
            "interpolation", interpolation, resizing.INTERPOLATIONS
        )
        self.crop_to_aspect_ratio = arguments.flag(
            "crop_to_aspect_ratio", crop_to_aspect_ratio, ValueError
        )
        self.pad_to_aspect_ratio = arguments.flag(
            "pad_to_aspect_ratio", pad_to_aspect_ratio, ValueError
        )
        if crop_to_aspect_ratio and pad_to_aspect_ratio:
            arguments.refuse("pad_to_aspect_ratio", "False with `crop_to_aspect_ratio`", True)
        self.antialias = arguments.flag("antialias", antialias, ValueError)
        moves.set_fill(self, fill_mode, fill_value, mask_fill_value, pixel_target_fill_value)

    @property
    def shifts_pixels(self) -> bool:
        return self.crop_to_aspect_ratio or self.pad_to_aspect_ratio

    def update_bundle(self, bundle: Bundle) -> None:
        height, width = map(tensors.as_float, bundle.size)
        rows = self._span(height, width * self.height, self.width)
        columns = self._span(width, height * self.width, self.height)
        size = (self.height, self.width)
        matrix = Homography.affine(
            xx=columns.length / self.width,
            yy=rows.length / self.height,
            shift=(columns.start, rows.start),
        )

        def resample(x: Tensor, **options: Any) -> Tensor:
            scales = zip((rows, columns), bundle.scale_of(x) or (1.0, 1.0), strict=True)
            spans = tuple(Span(span.start * scale, span.length * scale) for span, scale in scales)
            own_size = bundle.size_for(x, size)
            return resizing.resize(x, spans, own_size, antialias=self.antialias, **options)

        if self.shifts_pixels:  # a stretched image still fits a picture in the labels
            bundle.refuse_spatial_labels()
        fill = Fill.of(self, bundle.context) if self.pad_to_aspect_ratio else Fill("nearest")
        moving.move_targets(bundle, resample, matrix.inverse().homogeneous, matrix, size, fill)
        moving.move_pixel_targets(bundle, resample, fill, self.interpolation)
        images = bundle.images if self.interpolation == "nearest" else bundle.pixels
        bundle.images = resample(images, interpolation=self.interpolation, **fill.options)

    def _span(self, side: Scalar, product: Scalar, divisor: int) -> Span:
        """In whole pixels, as in Keras. `product / divisor` is the side that keeps the shape."""
        # The half keeps a rounded quotient from landing on the wrong side of a whole number.
        fitting = tensors.floor((product + 0.5) / divisor)
        if self.crop_to_aspect_ratio:
            length = tensors.maximum(tensors.minimum(side, fitting), 1.0)
            return Span(tensors.floor((side - length) / 2), length)
        if self.pad_to_aspect_ratio:
            margin = tensors.floor(tensors.maximum(fitting - side, 0.0) / 2)
            return Span(-margin, side + 2 * margin)
        return Span(0.0, side)
