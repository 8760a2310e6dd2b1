"""A batch with no channel axis has the rank of one image, whose rows would be its samples."""

import contextlib
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import keras

from keras_gpu_sources.keras_internals import layer_context
from keras_gpu_sources.layers import configs


class _Batches(threading.local):
    """The layer that is being given a batch on this thread, by something that is no layer."""

    layer: Any = None


_batches = _Batches()


@contextlib.contextmanager
def given_a_batch(layer: Any) -> Iterator[None]:
    previous, _batches.layer = _batches.layer, layer
    try:
        yield
    finally:
        _batches.layer = previous


def check_symbolic(layer: Any, shape: tuple) -> None:
    """For one image in a model's graph. One whose height alone is unknown is a batch."""
    if shape[0] is None and None not in shape[1:]:
        _complain(layer, shape, certain=True)


def check_running(layer: Any, shape: tuple) -> None:
    """For one image in a real call. A compiled model is given batches."""
    entry = _batches.layer or layer_context.entry_layer()
    if entry is not None and (entry is _batches.layer or getattr(entry, "compiled", False)):
        _complain(layer, shape, certain=_hands_straight_to(entry, layer))


def _complain(layer: Any, shape: tuple, certain: bool) -> None:
    """Refuse a batch whose samples would mix, and warn of one that may be meant."""
    message = (
        f"`{type(layer).__name__}` would take this batch for one image, whose rows are the "
        "samples. Give each sample a height, a width and channels, as in `Input((28, 28, 1))`, or "
        f"`Input((1, 32, 1))` for a signal. Received: images.shape={tuple(shape)}"
    )
    if certain and not _keeps_rows_apart(layer):
        raise ValueError(message)
    warnings.warn(message, stacklevel=2)


def _hands_straight_to(outer: Any, layer: Any) -> bool:
    """Whether no `call` of a user's lies between the two, which might take the batch apart."""
    if outer is layer:
        return True
    plain = isinstance(outer, keras.Sequential | keras.Function | keras.layers.Pipeline)
    members = getattr(outer, "layers", ()) if plain or configs.is_ours(type(outer).call) else ()
    return any(_hands_straight_to(member, layer) for member in members)


def _keeps_rows_apart(layer: Any) -> bool:
    """Then the samples only share their draws."""
    stock = next(filter(configs.is_ours, type(layer).__mro__))
    if stock.__name__ == "RandomFlip":
        return layer.mode == "horizontal"
    if stock.__name__ == "RandomTranslation":
        return not any(keras.tree.flatten(layer.height_factor))
    if stock.__name__ == "GaussianBlur":
        return not keras.tree.flatten(layer.sigma)[0]
    if stock.__name__ == "Filter2D":
        return len(layer.kernel) == 1
    return ".color." in stock.__module__ or stock.__name__ == "PixelLayer"
