"""The MaxNumBoundingBoxes layer."""

import math
from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from keras_gpu_sources import arguments
from keras_gpu_sources.layers.core.base import ImageLayer, register
from keras_gpu_sources.layers.targets import data_dict, padding
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.ops import tensors
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Tensor

_MAX_NUMBER = 2**16


@register
class MaxNumBoundingBoxes(ImageLayer):
    """Pads or cuts the boxes of each image to one number, in training and at inference.

    When it cuts, padding goes first, and then the last boxes. Keypoints of shape
    `(batch, boxes, n, 2 or 3)`, with a set for each box, stay with their boxes.

    Args:
        max_number: How many boxes each image has afterwards.
        fill_value: The coordinates and the label of the padding that is added. Other layers take a
            negative label for padding.

    Examples:
        >>> boxes = {"boxes": np.ones((3, 4)), "labels": np.array([-1, 7, 8])}
        >>> data = {"images": np.zeros((8, 8, 3)), "bounding_boxes": boxes}
        >>> kept = kgs.layers.MaxNumBoundingBoxes(2)(data)["bounding_boxes"]
        >>> keras.ops.convert_to_numpy(kept["labels"]).tolist()
        [7, 8]
    """

    def __init__(self, max_number: int, fill_value: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.max_number = arguments.integer("max_number", max_number, 1, _MAX_NUMBER)
        self.fill_value = arguments.integer("fill_value", fill_value, -(2**31), 2**31 - 1)

    def update_bundle(self, bundle: Bundle) -> None:
        seen: list[Tensor] = []

        def fit_boxes(entry: dict) -> dict:
            seen.append(entry["labels"])
            fit = self._fitter(entry["labels"])
            own = ("boxes", "labels")
            return {k: fit(v, self.fill_value if k in own else 0) for k, v in entry.items()}

        def fit_points(points: Tensor) -> Tensor:
            labels = _labels_of(points, seen, 1)
            if labels is None:
                return points
            return self._fitter(labels)(points, math.nan if points.shape[-1] == 2 else 0.0)

        bundle.update_box_dicts(fit_boxes)
        if seen:
            bundle.update_keypoints(fit_points)

    def _fitter(self, labels: Tensor) -> Any:
        """What gives a tensor with an entry for each of these labels `max_number` entries."""
        (batch, count, *_), most = ops.shape(labels), self.max_number
        if isinstance(count, int) and count <= most:
            return lambda x, value: padding.pad(x, most, value)
        flat = native.cast(labels if len(labels.shape) == 2 else labels[..., 0], "float32")
        # A count that is not known while tracing may turn out to need no cut.
        kept = (flat >= 0) | (0 * flat + tensors.as_float(count) <= most)
        running = ops.cumsum(native.cast(kept, "float32"), axis=1)
        # Slot j takes the box that has j kept ones before it, or one more after the last: the fill.
        before = running[:, None, :] <= tensors.positions(most)[None, :, None]
        index = native.to_index(ops.sum(native.cast(before, "float32"), axis=2))
        index = index + native.indices(batch)[:, None] * native.to_index(count + 1)

        def fit(x: Tensor, value: float) -> Tensor:
            rows = (batch * (count + 1), *ops.shape(x)[2:])
            return native.take(native.reshape(padding.pad(x, count + 1, value), rows), index)

        return fit

    def compute_output_spec(self, inputs: Any, training: bool | None = None) -> Any:
        specs = super().compute_output_spec(inputs)
        if not isinstance(specs, Mapping) or specs.get(data_dict.BOXES) is None:
            return specs
        axis, seen = len(specs[data_dict.IMAGES].shape) - 3, []
        data_dict.map_box_dicts(lambda entry: seen.append(entry["labels"]), specs[data_dict.BOXES])

        def fit(spec: Any) -> Any:
            return padding.with_count(spec, self.max_number, axis)

        fitted = {data_dict.BOXES: keras.tree.map_structure(fit, specs[data_dict.BOXES])}
        if specs.get(data_dict.KEYPOINTS) is not None:
            fitted[data_dict.KEYPOINTS] = keras.tree.map_structure(
                lambda x: x if _labels_of(x, seen, axis) is None else fit(x),
                specs[data_dict.KEYPOINTS],
            )
        return {**specs, **fitted}


def _labels_of(points: Tensor, labels: list[Tensor], axis: int) -> Tensor | None:
    """The labels of the boxes that these keypoints belong to, if they have a set for each."""
    if len(points.shape) < axis + 3:
        return None
    found = [x for x in labels if tensors.agree(x.shape[: axis + 1], points.shape[: axis + 1])]
    if len(found) > 1:
        raise ValueError(
            "`MaxNumBoundingBoxes` cannot tell which boxes the keypoints belong to. Give it one "
            f"dict of boxes. Received: {len(found)} that fit keypoints.shape={tuple(points.shape)}"
        )
    return found[0] if found else None
