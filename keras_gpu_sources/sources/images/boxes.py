"""The boxes of all files in three arrays, and their way through a window and back."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_gpu_sources.devices.base import copy_to_host, is_array
from keras_gpu_sources.ops import boxes as formats
from keras_gpu_sources.sources.images.files import BadFile, ImageFile
from keras_gpu_sources.sources.images.windows import Window

_MARGIN = 0.1  # of the image's side. A box that reaches no further beyond it is cut at the edge


class Boxes(NamedTuple):
    edges: np.ndarray  # `(boxes, 4)`: left, top, right and bottom in the upright image
    labels: np.ndarray
    rows: np.ndarray  # `(files, 2)`: each file's first box, and the one after its last
    is_relative: bool  # whether the edges are shares of the image's sides
    class_names: list[str]
    sizes: np.ndarray | None = None  # `(files, 2)`: the height and width that annotations state

    def of_files(self, numbers: np.ndarray) -> "Boxes":
        sizes = None if self.sizes is None else self.sizes[numbers]
        return self._replace(rows=self.rows[numbers], sizes=sizes)

    def most(self) -> tuple[int, int]:
        """The file with the most boxes, and their number."""
        counts = self.rows[:, 1] - self.rows[:, 0]
        return int(counts.argmax()), int(counts.max())

    def cut(
        self, number: int, file: ImageFile, window: Window, box_format: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """The boxes that the window shows, and their labels."""
        (height, width), rows = file.upright_size, slice(*self.rows[number])
        stated = (0, 0) if self.sizes is None else tuple(self.sizes[number])
        if all(stated) and stated != (height, width):
            raise BadFile(
                f"its annotations are for {stated[1]} x {stated[0]} pixels, but it has "
                f"{width} x {height}{' once EXIF has turned it' * (file.orientation >= 5)}"
            )
        sides = np.array([width, height] * 2, np.float64)
        edges = self.edges[rows] * (sides if self.is_relative else 1.0)
        if fault := first_fault(edges, sides):
            raise BadFile(f"its box at {edges[fault[0]].round(1).tolist()} {fault[1]}")
        starts, steps, size = _placing(window)
        edges = np.clip((np.clip(edges, 0, sides) - starts) / steps, 0, size)
        is_shown = (edges[:, 2:] - edges[:, :2] > formats.MIN_EXTENT).all(1)
        numbers = formats.numbers_of(edges[is_shown].T, box_format, size[1::-1])
        return np.stack(numbers, -1), self.labels[rows][is_shown]


def first_fault(edges: np.ndarray, sides: np.ndarray) -> tuple[int, str] | None:
    """A box that cannot be right, and why. A side that is not known is infinite."""
    with np.errstate(invalid="ignore"):
        has_area = np.isfinite(edges).all(1) & (edges[:, 2:] > edges[:, :2]).all(1)
        inside = np.clip(edges, 0, sides)
        is_near = (abs(edges - inside) <= _MARGIN * sides).all(1)
    is_sound = has_area & is_near & (inside[:, 2:] > inside[:, :2]).all(1)
    if is_sound.all():
        return None
    first = int(is_sound.argmin())
    return first, "lies far outside the image" if has_area[first] else "has no area"


def as_floats(value: Any) -> np.ndarray:
    """A list, an array or a tensor of the user's."""
    return np.array(copy_to_host(value) if is_array(value) else value, np.float64)


def in_file(boxes: Any, window: Window, size: Sequence[int], box_format: str) -> np.ndarray:
    """Boxes of the output, in the pixels of the upright image of this size, and cut to it."""
    boxes = as_floats(boxes)
    boxes = boxes if boxes.size else np.zeros((0, 4))
    if boxes.shape[-1:] != (4,):
        raise ValueError(f"A box has four numbers. Received: for a file, the shape {boxes.shape}")
    starts, steps, _ = _placing(window)
    edges = np.stack(formats.to_edges(boxes, box_format, (window.y.size, window.x.size)), -1)
    edges = np.clip(edges * steps + starts, 0, [size[1], size[0]] * 2)
    numbers = formats.numbers_of(np.moveaxis(edges, -1, 0), box_format.removeprefix("rel_"), size)
    is_padding = (boxes == 0).all(-1, keepdims=True)
    return np.where(is_padding, 0, np.stack(numbers, -1)).astype(np.float32)


def _placing(window: Window) -> np.ndarray:
    """For each of a box's edges: the start, the step and the size of its axis."""
    return np.array([window.x, window.y] * 2).T
