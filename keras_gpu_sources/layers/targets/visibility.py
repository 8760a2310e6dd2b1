"""A Pipeline's `min_visibility`: how much of each box is still in view after each of its layers."""

from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from keras_gpu_sources.layers.targets import data_dict, ragged
from keras_gpu_sources.layers.targets.data_dict import BOXES
from keras_gpu_sources.ops import tensors
from keras_gpu_sources.ops.native import native

_ROUNDING = 1e-4  # so that a box that is wholly in view passes `min_visibility=1`


class Visibility:
    """Keeps each box's share as one more entry of its dict, which follows it through mixing."""

    def __init__(self, minimum: float, inputs: Any) -> None:
        self.active = (
            bool(minimum) and isinstance(inputs, Mapping) and inputs.get(BOXES) is not None
        )
        self._minimum = minimum
        self._judged: list[Any] = []  # shares that no layer has changed since
        outer: set[str] = set()  # the keys of the pipelines around this one
        if self.active:
            data_dict.map_box_dicts(lambda x: outer.update(data_dict.shares_in(x)), inputs[BOXES])
        self._key = f"{data_dict.SHARE}{len(outer)}"

    def start(self, inputs: Any) -> Any:
        def add(entry: Mapping) -> dict:
            entry = {key: ragged.dense(key, value) for key, value in entry.items()}
            self._judged.append(ops.ones(ops.shape(entry["boxes"])[:-1], "float32"))
            return {**entry, self._key: self._judged[-1]}

        return self._update(inputs, add)

    def drop_hidden(self, inputs: Any) -> Any:
        def drop(entry: Mapping) -> dict:
            labels, share = entry["labels"], entry[self._key]
            if any(share is judged for judged in self._judged):
                return dict(entry)
            self._judged.append(share)
            flat = len(labels.shape) == len(share.shape)
            real = native.cast(labels if flat else labels[..., 0], "float32") >= 0
            hidden = real & (share < self._minimum - _ROUNDING)
            return {
                **entry,
                "boxes": tensors.fill_where(hidden[..., None], 0, entry["boxes"]),
                "labels": tensors.fill_where(hidden if flat else hidden[..., None], -1, labels),
            }

        return self._update(inputs, drop)

    def finish(self, inputs: Any) -> Any:
        return self._update(inputs, lambda x: {k: v for k, v in x.items() if k != self._key})

    def _update(self, inputs: Any, function: Any) -> Any:
        if not self.active:
            return inputs
        return {**inputs, BOXES: data_dict.map_box_dicts(function, inputs[BOXES])}


def split(inputs: Any) -> tuple[Any, list[dict]]:
    """The input without its shares, for a layer that is not ours, and those of each box dict."""
    if not isinstance(inputs, Mapping) or inputs.get(BOXES) is None:
        return inputs, []
    entries = inputs[BOXES] if isinstance(inputs[BOXES], list | tuple) else [inputs[BOXES]]
    if not all(isinstance(entry, Mapping) and data_dict.shares_in(entry) for entry in entries):
        return inputs, []
    shares = [{key: entry[key] for key in data_dict.shares_in(entry)} for entry in entries]
    rest = data_dict.map_box_dicts(
        lambda entry: {k: v for k, v in entry.items() if k not in shares[0]}, inputs[BOXES]
    )
    return {**inputs, BOXES: rest}, shares


def rejoin(layer: keras.Layer, result: Any, shares: list[dict]) -> Any:
    """Undo `split`."""
    remaining = iter(shares)

    def add(entry: Mapping) -> dict:
        own = next(remaining)
        if not all(tensors.agree(x.shape, entry["boxes"].shape[:-1]) for x in own.values()):
            raise ValueError(
                f"`{layer.name}` changed the number of boxes, so `min_visibility` cannot follow "
                "them. Use a layer from `kgs.layers`, or put this one after the pipeline. "
                f"Received: boxes.shape={tuple(entry['boxes'].shape)}"
            )
        return {**entry, **own}

    return {**result, BOXES: data_dict.map_box_dicts(add, result[BOXES])}
