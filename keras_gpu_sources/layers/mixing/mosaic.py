"""The Mosaic layer."""

import functools
from typing import Any

from keras import ops

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.mixing.base import MixingLayer
from keras_gpu_sources.layers.targets import data_dict, padding
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.ops import tensors
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.mosaics import Tiling, draw_sources
from keras_gpu_sources.ops.tensors import Tensor


@register
class Mosaic(MixingLayer):
    """Sets each image and three others of the batch in a square, and cuts a window from it.

    The window has the size of one image, and the sample's own is at its top left. Labels are mixed
    by area. The boxes and the keypoints of all four images are kept, so there are four times as
    many. Give it a dict, or use it in `kgs.Augmented`.

    Args:
        offset: The range of the place where the four meet, as shares of the width and the height.
            One number is the range from 0 to it.
        seed: Fixes the draws.
        bounding_box_format: The format of the boxes, unless a `Pipeline` gives it.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        p: The chance that a sample is changed.

    Examples:
        >>> data = {"images": np.zeros((4, 8, 8, 3)), "labels": np.eye(4)}
        >>> keras.ops.convert_to_numpy(kgs.layers.Mosaic((0.5, 0.5))(data)["labels"])[0].tolist()
        [0.25, 0.25, 0.25, 0.25]
    """

    def __init__(
        self,
        offset: float | Range = (0.25, 0.75),
        seed: int | None = None,
        bounding_box_format: str | None = None,
        data_format: str | None = None,
        *,
        p: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            seed=seed,
            bounding_box_format=bounding_box_format,
            data_format=data_format,
            p=p,
            **kwargs,
        )
        self.offset = arguments.range_from_zero("offset", offset)

    @property
    def shifts_pixels(self) -> bool:
        return True

    def mix_bundle(
        self, bundle: Bundle, draws: Draws, partner: Tensor, changed: Tensor | None
    ) -> None:
        size, center = tuple(map(tensors.as_float, bundle.size)), []
        for side in size:
            share = draws.uniform(*self.offset)
            if changed is not None:  # the sample's own image then fills the window
                share = tensors.fill_where(~changed, 1.0, share)
            center.append(ops.round(share * side))
        sources = draw_sources(draws, bundle.sample_numbers(), partner, bundle.samples)
        tiling = Tiling([bundle.rows_of(source) for source in sources], tuple(center), size)

        def tile(x: Tensor, interpolation: str = "nearest") -> Tensor:
            return tiling.pixels(x, bundle.scale_of(x), interpolation)

        def tile_target(x: Tensor) -> Tensor:
            if bundle.shares_grid(x):
                return tile(x)
            return tensors.through_floats(functools.partial(tile, interpolation="bilinear"), x)

        def mix(x: Tensor) -> Tensor:
            return tiling.by_area(x, changed)

        before = bundle.copy()
        bundle.refuse_spatial_labels()
        self.mix_labels(bundle, mix)
        bundle.update_masks(tile)
        bundle.update_pixel_targets(tile_target)
        bundle.update_weights(by_sample=mix, by_pixel=tile)
        bundle.update_keypoints(tiling.keypoints)
        bundle.update_box_dicts(lambda entry: {k: tiling.joined(v) for k, v in entry.items()})
        bundle.update_boxes(tiling.boxes, tiling.share_in_view, bundle.size)
        bundle.images = tile(bundle.images)
        if changed is not None:
            bundle.select(changed, before, (data_dict.PIXELS, data_dict.BOXES, data_dict.KEYPOINTS))

    def compute_output_spec(self, inputs: Any, training: bool | None = None) -> Any:
        specs = super().compute_output_spec(inputs)
        return padding.with_any_count(specs, data_dict.BOXES, data_dict.KEYPOINTS)
