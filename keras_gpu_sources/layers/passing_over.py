"""Putting back the samples that a layer passes over.

Moving them by the identity would not do: it spreads a NaN, and clips and rounds boxes.
"""

from collections.abc import Callable

from keras_gpu_sources.layers.bundle import Bundle
from keras_gpu_sources.ops import tensors
from keras_gpu_sources.ops.tensors import Tensor


def restore_targets(bundle: Bundle, changed: Tensor, resting: Bundle, maps: bool = False) -> None:
    """Give the samples that are not `changed` the boxes and keypoints of `resting`.

    With `maps`, masks and weights too. The nearest pixel of the identity is exact without that.
    """
    found: list[Tensor] = []

    def collect(x: Tensor) -> Tensor:
        found.append(x)
        return x

    _update_targets(resting.copy(), collect, maps)
    _update_targets(bundle, lambda x: tensors.select(changed, x, found.pop(0)), maps)


def _update_targets(bundle: Bundle, function: Callable[[Tensor], Tensor], maps: bool) -> None:
    bundle.update_keypoints(lambda x, y: (function(x), function(y)))
    bundle.update_box_dicts(
        lambda entry: {**entry, **{key: function(entry[key]) for key in ("boxes", "labels")}}
    )
    if maps:
        bundle.update_masks(function)
        bundle.update_weights(by_sample=None, by_pixel=function)
