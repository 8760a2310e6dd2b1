"""Two examples of an input with unknown sizes, to learn which sizes of the output are fixed."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.keras_internals import layer_kinds
from keras_gpu_sources.layers.targets import data_dict

Path = tuple  # the keys that lead to one tensor of a layer's input
Shapes = dict[Path, tuple]

_BATCH, _CHANNELS, _OTHER = "batch", "channels", "other"
_SIZES = {_BATCH: (8, 12), _OTHER: (11, 13), _CHANNELS: (3, 3), "boxes": (4, 4), "points": (2, 2)}
_SIDES = (96, 160)
# Of clips and volumes. On torch the examples are really computed, so they are small.
_DEEP_SIDES = {"frames": (5, 7), "rows": (48, 80), "columns": (48, 80)}
_SIZES |= _DEEP_SIDES


def examples(layer: Any, shapes: Shapes) -> list[Shapes]:
    """Axes that must be equally long, as the heights of images and masks, are."""
    if not any(None in shape for shape in shapes.values()):
        return [shapes]
    images = _image_axes(layer, len(shapes.get((data_dict.IMAGES,), shapes.get((), ()))))
    axes = {path: _axes(path, len(shape), images) for path, shape in shapes.items()}
    known = {
        axis: size
        for path, shape in shapes.items()
        for axis, size in zip(axes[path], shape, strict=True)
        if size is not None and axis != _OTHER
    }

    def filled(path: Path, which: int) -> tuple:
        return tuple(
            known.get(axis, _SIZES.get(axis, _SIDES)[which]) if size is None else size
            for axis, size in zip(axes[path], shapes[path], strict=True)
        )

    return [{path: filled(path, which) for path in shapes} for which in (0, 1)]


def common(results: list[tuple], given: tuple, tried: list[tuple]) -> tuple:
    """The static shape of an output. `given` and `tried` are those of the input in its place."""
    shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*results, strict=True)]
    if len(given) == len(shape):
        for axis, size in enumerate(given):
            # Both examples may have had to make the same guess, as they do for the channels.
            if size is None and all(example[axis] == shape[axis] for example in tried):
                shape[axis] = None
    return tuple(shape)


def _image_axes(layer: Any, rank: int) -> list[str]:
    sides = list(_DEEP_SIDES) if rank == 5 else ["height", "width"]
    first = arguments.data_format(layer_kinds.setting([layer], "data_format")) == "channels_first"
    image = [_CHANNELS, *sides] if first else [*sides, _CHANNELS]
    return [_BATCH, *image] if rank > 3 else image


def _axes(path: Path, rank: int, images: list[str]) -> list[str]:
    key = path[0] if path else data_dict.IMAGES
    if key not in (data_dict.LABELS, data_dict.BOXES, data_dict.KEYPOINTS):
        if rank == len(images):
            keeps = key == data_dict.IMAGES
            return [axis if keeps or axis != _CHANNELS else _OTHER for axis in images]
        if rank == len(images) - 1:
            return [axis for axis in images if axis != _CHANNELS]
    axes = [_OTHER] * rank
    if rank and images[0] == _BATCH:
        axes[0] = _BATCH
    if rank > 1 and "frames" in images and key in (data_dict.BOXES, data_dict.KEYPOINTS):
        axes[1] = "frames"
    if rank > 1 and (key == data_dict.KEYPOINTS or path[-1:] == ("boxes",)):
        axes[-1] = "points" if key == data_dict.KEYPOINTS else "boxes"
    return axes
