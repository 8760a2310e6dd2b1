"""What Keras's own image layers do to pixels and to targets, which Keras does not declare.

tests/layers/test_keras_image_layers.py holds these tables against the installed Keras.
"""

import weakref
from dataclasses import dataclass
from typing import Any

import keras

# Any other is taken to move pixels, so that a layer that Keras adds cannot lose a target.
_IN_PLACE = frozenset(
    "AutoContrast ContrastLimitedAdaptiveHistogramEqualization Equalization "  # noqa: SIM905
    "MaxNumBoundingBoxes RandomBrightness RandomColorDegeneration RandomColorJitter "
    "RandomContrast RandomErasing RandomGaussianBlur RandomGrayscale RandomHue RandomInvert "
    "RandomPosterization RandomSaturation RandomSharpness Solarization".split()
)
_MIXING = ("CutMix", "MixUp", "Mosaic")
_HOOKS = (
    "call",
    "get_random_transformation",
    "transform_labels",
    "transform_bounding_boxes",
    "transform_segmentation_masks",
)


@dataclass(frozen=True)
class Kind:
    """The class of Keras's that a layer is, or derives from."""

    name: str
    moves: bool
    mixes: bool
    own: frozenset[str]  # the methods that see targets, and which a subclass has replaced
    blends_masks: bool  # it resamples masks as it does images, as in Keras 3.13


_kinds: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()


def kind_of(layer: Any) -> Kind | None:
    """None unless `layer` is one of Keras's image layers, or of a subclass of one."""
    cls = type(layer)
    if cls not in _kinds:
        _kinds[cls] = _kind_of_class(cls)
    return _kinds[cls]


def _kind_of_class(cls: Any) -> Kind | None:
    stock: Any = next(filter(_is_of_keras, cls.__mro__), None)
    if not hasattr(stock, "transform_segmentation_masks") or stock.__name__.startswith("Base"):
        return None
    name = stock.__name__
    own = frozenset(hook for hook in _HOOKS if getattr(cls, hook) is not getattr(stock, hook))
    blends = "transform_images" in stock.transform_segmentation_masks.__code__.co_names
    return Kind(name, name not in _IN_PLACE, name in _MIXING, own, blends)


def _is_of_keras(cls: type) -> bool:
    return cls.__module__.startswith("keras.src.")


def fixes_size(layer: Any) -> bool:
    kind = kind_of(layer)
    return kind is not None and kind.name in ("CenterCrop", "RandomCrop", "Resizing")


def keeps_all_in_view(layer: Any, kind: Kind) -> bool:
    if kind.name == "Resizing":
        return not layer.crop_to_aspect_ratio
    return not kind.moves or kind.name == "RandomFlip"


def misplaces_boxes(layer: Any, kind: Kind, box_format: str | None, size: tuple) -> bool:
    """Whether Keras's code would put boxes elsewhere than their objects, or cannot move them."""
    if kind.name in ("AugMix", "CutMix", "MixUp", "RandAugment", "RandomElasticTransform"):
        return True
    if kind.name == "RandomCrop":
        wanted = (layer.height, layer.width)
        enlarges = any(isinstance(n, int) and n < m for n, m in zip(size, wanted, strict=True))
        # The releases that blend masks also swap the two offsets of the crop.
        return kind.blends_masks or enlarges or str(box_format).startswith("rel")
    if kind.name == "RandomShear":  # it is right only along one axis of a square image
        both = all(any(keras.tree.flatten(f)) for f in (layer.x_factor, layer.y_factor))
        return both or not (isinstance(size[0], int) and size[0] == size[1])
    return kind.name in ("RandomRotation", "RandomPerspective") and box_format not in ("xyxy", None)


def spoils_masks(layer: Any, kind: Kind) -> bool:
    """Whether Keras's code would recolour or blend masks, or move them otherwise than images."""
    if kind.name in ("AugMix", "MixUp", "RandomElasticTransform"):
        return True
    if not kind.blends_masks:
        return False
    # In those releases torch's warp writes into the matrix, which a rotation then uses again.
    turns_twice = kind.name == "RandomRotation" and keras.config.backend() == "torch"
    interpolates = getattr(layer, "interpolation", "nearest") != "nearest"
    return kind.name == "RandAugment" or turns_twice or interpolates
