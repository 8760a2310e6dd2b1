"""Tells from a compiled loss whether the targets are class numbers."""

from typing import Any

import keras


def name_of(loss: Any) -> str:
    """The name of a loss that was given as a string, a function or an object."""
    return loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)


def is_sparse(loss: Any) -> bool:
    """Whether the loss, or any in a nest of them, is named as sparse. A user's own may be."""
    return any("sparse" in name_of(one).lower() for one in keras.tree.flatten(loss))


def is_sparse_crossentropy(loss: Any) -> bool:
    """Whether it is Keras's one loss that surely takes class numbers, as a refusal needs."""
    return name_of(loss).lower().replace("_", "") == "sparsecategoricalcrossentropy"
