"""A picture of a batch before and after augmentation, with its targets drawn on top."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np

from keras_gpu_sources import arguments
from keras_gpu_sources.augmented.model import Augmented
from keras_gpu_sources.augmented.targets import Targets, as_pipeline
from keras_gpu_sources.keras_internals import layer_kinds
from keras_gpu_sources.layers.compose import traits
from keras_gpu_sources.layers.targets import data_dict
from keras_gpu_sources.layers.targets.context import Context
from keras_gpu_sources.ops import boxes, tensors

_INCHES = 1.9  # for one image
_MASK_OPACITY = 0.45


def preview(
    data: Any,
    augment: Any = None,
    *,
    targets: Any = None,
    count: int = 6,
    value_range: tuple[float, float] | None = None,
    bounding_box_format: str | None = None,
    data_format: str | None = None,
    view: str | None = None,
) -> Any:
    """Draw the first samples of `data`, and below them the same samples augmented.

    Args:
        data: Images, clips or volumes; a dict of images and targets; `(x, y)`; or something that
            yields batches of those, such as a source or a `tf.data.Dataset`.
        augment: A layer, a list of layers, or an `Augmented` model. Its seeds are put back
            afterwards, so a preview does not change a training run.
        targets: What `y` is, as for `Augmented`. By default that of an `Augmented` model; else
            masks if it has the images' size, pixel targets if it is pictures of another size to
            scale, boxes if it is their dict, and labels otherwise.
        count: The most samples to draw.
        value_range: The values of black and white. By default (0, 1) or (0, 255) if the images
            fit, and else their own extremes.
        bounding_box_format: By default that of an `ImageSource`, or of `augment`.
        data_format: By default that of `augment`, or Keras's setting.
        view: For data of rank 5: "slices" draws the three middle slices of a volume, and "frames"
            the first, middle and last frame of a clip. By default "frames" if there are boxes,
            keypoints or 2-D geometric layers, and else "slices".

    Returns:
        A Matplotlib figure.

    Examples:
        >>> images = np.reshape([0.0, 0.25, 1.0], (1, 1, 3, 1))
        >>> figure = kgs.preview(images, kgs.layers.RandomInvert((1, 1), value_range=(0, 1)))
        >>> {ax.get_ylabel(): ax.images[0].get_array()[0, :, 0].tolist() for ax in figure.axes}
        {'before': [0.0, 0.25, 1.0], 'after': [1.0, 0.75, 0.0]}
    """
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("`kgs.preview` needs Matplotlib: `pip install matplotlib`.") from error

    count = arguments.integer("count", count, 1)
    if isinstance(augment, Augmented):
        augment, targets = augment.augment, targets or augment.targets
    pipeline = as_pipeline([] if augment is None else augment)
    box_format = bounding_box_format or getattr(data, "bounding_box_format", None)
    box_format = box_format or layer_kinds.setting([pipeline], "bounding_box_format")
    data_format = arguments.data_format(
        data_format or layer_kinds.setting([pipeline], "data_format")
    )

    rows = {"before": _first_batch(data, targets, data_format)}
    if data_dict.BOXES in rows["before"]:
        arguments.choice("bounding_box_format", box_format, boxes.FORMATS)
    if augment is not None:
        rows["after"] = _augmented(pipeline, rows["before"], box_format)

    count = min(count, len(rows["before"][data_dict.IMAGES]))
    view = _view_of(rows["before"], pipeline, view)
    spacing = layer_kinds.setting([pipeline], "spacing") or (1, 1, 1)
    panels = []
    for name, entries in _with_pixel_targets(rows).items():
        given = value_range if name in ("before", "after") else None
        limits = arguments.value_range(given or _likely_range(entries[data_dict.IMAGES]))
        for cut, aspect, shown in _cuts(entries, view, data_format, spacing):
            panels.append((f"{name}{cut}", shown, limits, aspect))
    figure, axes = pyplot.subplots(
        len(panels),
        count,
        figsize=(_INCHES * count, (_INCHES + 0.2) * len(panels)),
        squeeze=False,
        layout="constrained",
    )
    for row, (name, entries, limits, aspect) in zip(axes, panels, strict=True):
        for i, ax in enumerate(row):
            sample = keras.tree.map_structure(lambda leaf, i=i: leaf[i], entries)
            _draw_sample(ax, sample, limits, box_format, data_format)
            ax.set_aspect(aspect)
        if len(panels) > 1:
            row[0].set_ylabel(name)
    return figure


def _first_batch(data: Any, targets: Any, data_format: str) -> dict[str, Any]:
    """The images and targets of the first batch, as NumPy arrays with a batch axis."""
    if not (hasattr(data, "shape") or isinstance(data, Mapping | tuple)):
        data = next(iter(data), None)
        if data is None:
            raise ValueError("`data` has no batch to draw.")
    x, y, _ = keras.utils.unpack_x_y_sample_weight(keras.tree.map_structure(_to_numpy, data))
    images = data_dict.images_of(x)
    size = images.shape[tensors.spatial_slice(data_format, data_dict.axes_in(images))]
    entries = Targets(targets or _likely_kind(y, size)).as_dict(x, y)
    entries = {
        key: entries[key] for key in (data_dict.IMAGES, *data_dict.TARGETS) if key in entries
    }
    return entries if images.ndim > 3 else keras.tree.map_structure(lambda v: v[None], entries)


def _augmented(pipeline: Any, entries: dict, box_format: str | None) -> dict:
    states = layer_kinds.seed_states(pipeline)
    saved = [keras.ops.convert_to_numpy(state).copy() for state in states]
    try:
        inputs = keras.tree.map_structure(keras.ops.convert_to_tensor, entries)
        result = pipeline.call_resolved(inputs, Context(True, box_format))
        return keras.tree.map_structure(_to_numpy, result)
    finally:
        for state, value in zip(states, saved, strict=True):
            state.assign(value)


def _with_pixel_targets(rows: dict[str, dict]) -> dict[str, dict]:
    """Below each row, one for each pixel target. It would hide the image that it was drawn on."""
    found = {}
    for name, entries in rows.items():
        found[name] = entries
        targets = keras.tree.flatten(entries.get(data_dict.PIXELS, []))
        for i, target in enumerate(targets, 1):
            number = f" {i}" if len(targets) > 1 else ""
            found[f"target{number} {name}"] = {data_dict.IMAGES: target}
    return found


def _view_of(entries: dict, pipeline: Any, view: str | None) -> str | None:
    """None for images."""
    if view is not None:
        arguments.choice("view", view, ("slices", "frames"))
    if entries[data_dict.IMAGES].ndim < 5:
        return None
    planar = data_dict.BOXES in entries or data_dict.KEYPOINTS in entries
    if planar and view == "slices":
        arguments.refuse("view", '"frames" for boxes and keypoints, which are 2-D', view)
    return view or ("frames" if planar or traits.geometry_axes([pipeline]) == 2 else "slices")


def _cuts(entries: dict, view: str | None, data_format: str, spacing: Any) -> Iterator[tuple]:
    """The batches of images to draw, each with its name and a pixel's height over its width."""
    if view is None:
        yield "", 1.0, entries
        return

    def cut(axis: int, share: float) -> dict:
        def take(key: str, x: np.ndarray) -> np.ndarray:
            if key == data_dict.LABELS:
                return x
            is_map = key not in (data_dict.BOXES, data_dict.KEYPOINTS)
            at = 1 + axis + (is_map and x.ndim == 5 and data_format == "channels_first")
            return x.take(min(int(share * x.shape[at]), x.shape[at] - 1), at)

        return {
            key: keras.tree.map_structure(functools.partial(take, key), value)
            for key, value in entries.items()
        }

    if view == "frames":
        for name, share in (("first", 0.0), ("middle", 0.5), ("last", 1.0)):
            yield f"\n{name} frame", 1.0, cut(0, share)
        return
    for axis, name in enumerate(("depth", "height", "width")):
        down, across = (length for i, length in enumerate(spacing) if i != axis)
        yield f"\nat half {name}", down / across, cut(axis, 0.5)


def _to_numpy(x: Any) -> np.ndarray:
    # A `tf.data` batch holds TensorFlow tensors on any backend.
    array = keras.ops.convert_to_numpy(x) if keras.ops.is_tensor(x) else np.asarray(x)
    return array.astype("float32") if "float" in array.dtype.name else array


def _likely_kind(y: Any, size: tuple) -> Any:
    if isinstance(y, Mapping) and "boxes" in y:
        return data_dict.BOXES
    if isinstance(y, Mapping):
        return {
            key: key if key in data_dict.TARGETS else _likely_kind(v, size) for key, v in y.items()
        }
    if isinstance(y, list | tuple):
        return [_likely_kind(part, size) for part in y]
    shape = np.shape(y)
    if size in (shape[-len(size) :], shape[-len(size) - 1 : -1]):
        return data_dict.MASKS
    sides = (shape[-3:-1], shape[-2:]) if len(shape) == len(size) + 2 else ()
    to_scale = any(rows > 1 and rows * size[-1] == columns * size[-2] for rows, columns in sides)
    return data_dict.PIXELS if to_scale else data_dict.LABELS


def _likely_range(images: np.ndarray) -> tuple[float, float]:
    finite = images[np.isfinite(images)]  # NaN can mark what is missing
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    for top in (1.0, 255.0):
        # Noise may overshoot a little, and dim 8-bit images still pass a tenth of their range.
        if -0.01 * top <= low and high <= 1.01 * top and (top == 1 or high > 25):
            return 0.0, top
    return low, max(high, low + 1e-6)


def _draw_sample(ax: Any, sample: dict, limits: tuple, box_format: Any, data_format: str) -> None:
    def channels_last(array: np.ndarray) -> np.ndarray:
        if array.ndim == 2:
            return array[..., None]
        return np.moveaxis(array, 0, -1) if data_format == "channels_first" else array

    image = (channels_last(sample[data_dict.IMAGES]) - limits[0]) / (limits[1] - limits[0])
    image = np.clip(np.nan_to_num(image), 0, 1)
    height, width, channels = image.shape
    # This extent makes the axes' coordinates the pixel-edge ones of boxes and keypoints.
    options = {"extent": (0, width, height, 0), "interpolation": "nearest"}
    ax.imshow(image[..., :3] if channels >= 3 else image[..., [0, 0, 0]], **options)
    for mask in keras.tree.flatten(sample.get(data_dict.MASKS, [])):
        mask = channels_last(mask)
        classes = mask.argmax(-1) if mask.shape[-1] > 1 else np.rint(mask[..., 0] * 1.0).astype(int)
        ax.imshow(np.dstack([_color(classes), _MASK_OPACITY * (classes != 0)]), **options)
        _draw_outlines(ax, classes)
    if data_dict.BOXES in sample:
        data_dict.map_box_dicts(
            lambda entry: _draw_boxes(ax, entry, box_format, (height, width)),
            sample[data_dict.BOXES],
        )
    for points in keras.tree.flatten(sample.get(data_dict.KEYPOINTS, [])):
        numbers = np.broadcast_to(np.arange(points.shape[-2]), points.shape[:-1])
        shown = (points[..., 2:] != 0).all(axis=-1)
        ax.scatter(*points[shown].T[:2], s=22, c=_color(numbers[shown]), edgecolors="white")
    for label in keras.tree.flatten(sample.get(data_dict.LABELS, []))[:1]:
        ax.set_title(_describe(np.ravel(label)), fontsize=9)
    ax.set(xlim=(0, width), ylim=(height, 0), xticks=[], yticks=[])


def _draw_outlines(ax: Any, classes: np.ndarray) -> None:
    """A tint alone would pass for the colour of an object that the mask fits exactly."""
    style = {"colors": "white", "linewidth": 0.6}
    rows, columns = np.nonzero(classes[1:] != classes[:-1])
    ax.hlines(rows + 1, columns, columns + 1, **style)
    rows, columns = np.nonzero(classes[:, 1:] != classes[:, :-1])
    ax.vlines(columns + 1, rows, rows + 1, **style)


def _draw_boxes(ax: Any, entry: dict, box_format: str, size: tuple) -> None:
    from matplotlib.patches import Rectangle

    for box, label in zip(entry["boxes"], entry["labels"], strict=True):
        label = int(np.ravel(label)[0])
        if label >= 0:
            left, top, right, bottom = boxes.to_edges(box, box_format, size)
            outline: dict = {"fill": False, "edgecolor": _color(label), "linewidth": 1.8}
            ax.add_patch(Rectangle((left, top), right - left, bottom - top, **outline))


def _color(index: Any) -> np.ndarray:
    from matplotlib import colormaps

    return np.array(colormaps["tab10"](index % 10))[..., :3]


def _describe(label: np.ndarray) -> str:
    """A class and its share for one-hot and mixed labels, and else the first few numbers."""
    if len(label) > 1 and label.min() >= 0 and abs(label.sum() - 1) < 1e-3:
        classes = [i for i in np.argsort(-label.astype(float))[:2] if label[i] >= 0.005]
        if len(classes) == 1:
            return str(classes[0])
        return ", ".join(f"{i}: {label[i]:.2f}" for i in classes)
    return ", ".join(f"{value:.3g}" for value in label[:3]) + (", ..." if len(label) > 3 else "")
