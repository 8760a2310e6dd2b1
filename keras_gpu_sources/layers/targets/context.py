"""What a call hands down to the layers inside a layer."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from keras_gpu_sources.layers.targets.data_dict import BOXES, KEYPOINTS


@dataclasses.dataclass(frozen=True)
class Context:
    """A layer's own `bounding_box_format` and `mask_fill_value` come before those in here."""

    training: bool | None  # None while Keras only asks for shapes
    box_format: str | None = None
    mask_fill_value: float | None = None
    data_format: str | None = None  # for the layers that are not ours, and do not say
    has_coordinates: bool = False  # whether boxes or keypoints come along

    def inside(self, layer: Any, inputs: Any) -> "Context":
        """For `layer` and its members, when it is given `inputs`."""
        entries = inputs if isinstance(inputs, Mapping) else {}
        return Context(
            self.training,
            layer.bounding_box_format or self.box_format,
            self.mask_fill_for(layer),
            layer.data_format or self.data_format,
            entries.get(BOXES) is not None or entries.get(KEYPOINTS) is not None,
        )

    def mask_fill_for(self, layer: Any) -> float | None:
        return self.mask_fill_value if layer.mask_fill_value is None else layer.mask_fill_value

    def at_inference(self) -> "Context":
        return dataclasses.replace(self, training=False)
