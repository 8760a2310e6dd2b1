"""A warning for a subclass that was written for a layer of Keras, and now derives from ours."""

import warnings
from typing import Any

from keras_gpu_sources.layers import configs

_HOOKS = (
    "get_random_transformation",
    "transform_bounding_boxes",
    "transform_images",
    "transform_labels",
    "transform_segmentation_masks",
    "transform_single_bounding_box",
    "transform_single_image",
    "transform_single_label",
    "transform_single_segmentation_mask",
)


def warn_if_ignored(cls: Any) -> None:
    """Warn of Keras's methods that `cls` defines, unless another method of its own calls them."""
    defined = [name for name in _HOOKS if hasattr(cls, name)]
    if not defined:
        return
    called = {
        name
        for base in cls.__mro__
        if not configs.is_ours(base)
        for key, member in vars(base).items()
        if key not in _HOOKS and hasattr(member, "__code__")
        for name in member.__code__.co_names
    }
    if called.isdisjoint(defined):
        warnings.warn(
            f"`{cls.__name__}` defines {defined}, which Keras's image layers call and those of "
            "`kgs.layers` never do. Define `transform` on a `kgs.layers.PixelLayer` or `matrix` on "
            "a `kgs.layers.GeometricLayer`, or derive from Keras's layer.",
            stacklevel=2,
        )
