"""`sampling=`: checks the weight of each row, or finds those that balance the classes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_gpu_sources import arguments
from keras_gpu_sources.devices.base import copy_to_host, is_array, require_dense

_BY_HAND = "Give a weight for each row, such as `sampling=1 / np.bincount(labels)[labels]`."


def cumulative_shares(sampling: Any, count: int, labels: Any) -> np.ndarray:
    """The chance that a draw is one of the rows up to each. `labels` is None if none are known."""
    if isinstance(sampling, str):
        if sampling != "balanced":
            arguments.refuse("sampling", '"balanced", or a weight for each row', sampling)
        _, classes, sizes = np.unique(_classes(labels), return_inverse=True, return_counts=True)
        weights = 1 / sizes[classes]
    else:
        weights = checked_weights(sampling, count)
    shares = np.cumsum(weights / weights.max())  # whose sum cannot overflow
    return shares / shares[-1]


def checked_weights(sampling: Any, count: int) -> np.ndarray:
    require_dense(sampling)
    try:
        weights = copy_to_host(sampling) if is_array(sampling) else np.array(sampling)
    except ValueError:  # lists of unequal length
        weights = np.array(None)
    if isinstance(sampling, Mapping) or weights.dtype.kind not in "biuf":
        raise TypeError(f"`sampling` must hold numbers. {_BY_HAND} Received: {type(sampling)}")
    if weights.shape != (count,):
        raise ValueError(
            f"`sampling` needs one weight for each of the {count} rows. For a weight a class, "
            f"pass `weights[labels]`. Received: an array of shape {weights.shape}"
        )
    weights = weights.astype(np.float64)
    if not (is_sound := np.isfinite(weights) & (weights >= 0)).all():
        row = int(is_sound.argmin())
        raise ValueError(
            "The weights of `sampling` must be finite, and not negative. Give 0 to a row that is "
            f"never to come. Received: {weights[row]} for row {row}"
        )
    if not weights.any():
        raise ValueError("The weights of `sampling` are all 0. Give some row a weight above 0.")
    return weights


def _classes(labels: Any) -> np.ndarray:
    if not is_array(labels):
        raise ValueError(
            f'sampling="balanced" needs one array of class labels, which this source lacks. '
            f"{_BY_HAND}"
        )
    values = copy_to_host(labels)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim == 2 and ((values != 0).sum(1) == 1).all() and (values.sum(1) == 1).all():
        return values.argmax(1)
    if values.ndim != 1 or not (values.dtype.kind in "biu" or (values % 1 == 0).all()):
        raise ValueError(
            'sampling="balanced" needs one class for each row, as a whole number or one-hot. '
            f"{_BY_HAND} Received: {values.dtype} labels of shape {values.shape} that are neither"
        )
    return values
