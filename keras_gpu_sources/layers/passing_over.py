"""Putting back the samples that a layer passes over.

Moving them by the identity would not do: it spreads a NaN, and clips and rounds boxes.
"""

from collections.abc import Callable

from keras_gpu_sources.layers import data_dict
from keras_gpu_sources.layers.bundle import Bundle
from keras_gpu_sources.ops import tensors
from keras_gpu_sources.ops.tensors import Tensor


def restore_targets(bundle: Bundle, changed: Tensor, resting: Bundle, maps: bool = False) -> None:
    """Give the samples that are not `changed` the boxes, keypoints and pixel targets of `resting`.

    With `maps`, masks and weights too. The nearest pixel of the identity is exact without that.
    """

    def update(target: Bundle, function: Callable[[Tensor], Tensor]) -> None:
        def update_boxes(entry: dict) -> dict:
            moved = ("boxes", "labels", *data_dict.shares_in(entry))
            return {**entry, **{key: function(entry[key]) for key in moved}}

        target.update_keypoints(function)
        target.update_box_dicts(update_boxes)
        target.update_pixel_targets(function)
        if maps:
            target.update_masks(function)
            target.update_weights(by_sample=None, by_pixel=function)

    _restore(update, bundle, changed, resting)


def restore_pixel_targets(bundle: Bundle, changed: Tensor, resting: Bundle) -> None:
    _restore(Bundle.update_pixel_targets, bundle, changed, resting)


def _restore(update: Callable, bundle: Bundle, changed: Tensor, resting: Bundle) -> None:
    found: list[Tensor] = []

    def collect(x: Tensor) -> Tensor:
        found.append(x)
        return x

    update(resting.copy(), collect)
    update(bundle, lambda x: tensors.select(changed, x, found.pop(0)))
