"""Reads boxes from a COCO file, a folder of YOLO's text files, or a list."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_gpu_sources.ops import boxes as formats
from keras_gpu_sources.sources.images import labels as labelling
from keras_gpu_sources.sources.images import paths as naming
from keras_gpu_sources.sources.images.boxes import Boxes, as_floats, first_fault
from keras_gpu_sources.sources.images.scanning import Scan

_YOLO_NAMES = "classes.txt"


class Request(NamedTuple):
    paths: list[str]  # of the images
    is_folder: bool  # whether they are all that a folder has
    class_names: list[str] | None
    box_format: str
    checks_boxes: bool  # if not, a bad box makes its image a bad file once that is read


def read(given: Any, request: Request) -> tuple[Boxes, list[str]]:
    """The boxes, and the images that they are for."""
    if not naming.is_path(given):
        return _from_list(given, request), request.paths
    path = naming.expanded(given)
    return (
        (_from_yolo(path, request), request.paths) if os.path.isdir(path) else _coco(path, request)
    )


def _gathered(
    counts: Any,
    numbers: Any,
    labels: Any,
    box_format: str,
    request: Request,
    where: Callable[[int, int], str],
    sizes: np.ndarray | None = None,
) -> Boxes:
    """The boxes are in the order of their files. `where(file, box)` says where one was read."""
    numbers, labels = np.array(numbers, np.float64).reshape(-1, 4), np.array(labels, np.float64)
    edges = np.stack(formats.to_edges(numbers, box_format, (1, 1)), -1)
    ends = np.cumsum(counts, dtype=np.int64)
    rows, is_relative = np.stack([ends - counts, ends], -1), box_format.startswith("rel")

    def refuse(box: int, fault: str, received: Any) -> None:
        file = int(np.searchsorted(ends, box, side="right"))
        raise ValueError(f"{where(file, box)} {fault}. Received: {received}")

    known = request.class_names
    most = len(known) if known else labelling.MOST_CLASSES
    if not (is_class := (labels >= 0) & (labels < most) & (labels == labels.round())).all():
        box = int(is_class.argmin())
        refuse(box, f"needs a whole number from 0 to {most - 1} for its class", f"{labels[box]:g}")
    sides = np.full((len(edges), 2), 1.0 if is_relative else np.inf)
    if sizes is not None:
        sides = np.repeat(np.where(sizes > 0, sizes, np.inf), counts, 0)
    if request.checks_boxes and (fault := first_fault(edges, sides[:, [1, 0, 1, 0]])):
        advice = f'{fault[1]}, read as "{box_format}". Mend it, or pass on_error="skip"'
        refuse(fault[0], advice, numbers[fault[0]].tolist())
    names = known or [str(number) for number in range(int(labels.max(initial=0)) + 1)]
    return Boxes(edges.astype(np.float32), labels.astype(np.int32), rows, is_relative, names, sizes)


def _from_list(given: Any, request: Request) -> Boxes:
    entries = list(given) if labelling.is_ordered(given) else None
    if entries is None or not all(isinstance(entry, Mapping) for entry in entries):
        raise TypeError(
            "`boxes` must be a COCO file, a folder of YOLO's text files, or a list with a dict of "
            f'"boxes" and "labels" for each image. Received: {type(given)}'
        )
    naming.require_one_each("boxes", len(entries), request.paths)
    numbers, labels = [], []
    for path, entry in zip(request.paths, entries, strict=True):
        try:
            own, classes = (as_floats(entry[key]) for key in ("boxes", "labels"))
            if classes.ndim != 1 or (own.shape != (len(classes), 4) and own.size + classes.size):
                raise ValueError(f"the shapes {own.shape} and {classes.shape}")
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f'The entry of `boxes` for {path!r} needs "boxes" of the shape (n, 4), and '
                f'"labels" with n class numbers. Received: {error!r}'
            ) from None
        numbers.append(own.reshape(-1, 4)[classes != -1])  # which marks padding
        labels.append(classes[classes != -1])
    return _gathered(
        list(map(len, labels)),
        np.concatenate(numbers),
        np.concatenate(labels),
        request.box_format,
        request,
        lambda file, _: f"A box of {request.paths[file]!r}",
    )


def _from_yolo(folder: str, request: Request) -> Boxes:
    found = Scan(folder, "boxes", extensions=(".txt",), keeps_links=True).all_files()
    texts = naming.partners(request.paths, found, folder)
    if not any(texts):
        raise ValueError(
            f"No text file is named after an image, such as {request.paths[0]!r}. Pass the folder "
            f"that holds the labels of these images. Received: boxes={folder!r}"
        )
    names_file = os.path.join(folder, _YOLO_NAMES)
    if request.is_folder and not all(texts) and (spare := set(found) - {*texts, names_file}):
        raise ValueError(
            f"{len(spare)} text files, such as {min(spare)!r}, have no image, while images such as "
            f"{request.paths[texts.index(None)]!r} have no text file. Mend the names. If those "
            "images have no objects, remove the spare files, or pass the images as a list."
        )
    if request.class_names is None and names_file in found:
        names = _text_of(names_file).strip().splitlines()
        request = request._replace(class_names=list(map(labelling.cleaned, names)))
    tables = [_yolo_table(text) if text else np.empty((0, 6)) for text in texts]
    table = np.concatenate(tables)
    return _gathered(
        list(map(len, tables)),
        table[:, 2:],
        table[:, 1],
        "rel_center_xywh",
        request,
        lambda file, box: f"The box in line {table[box, 0]:.0f} of {texts[file]!r}",
    )


def _text_of(path: str) -> str:
    try:
        return Path(path).read_text("utf-8-sig")
    except UnicodeError as error:
        raise ValueError(f"{path!r} must be saved as UTF-8. Received: {error}") from None


def _yolo_table(path: str) -> np.ndarray:
    """For each box its line's number, its class and its four numbers."""
    rows = []
    for number, line in enumerate(_text_of(path).splitlines(), 1):
        if fields := line.split():
            try:
                label, x, y, width, height = map(float, fields)
            except ValueError:
                raise ValueError(
                    f"Line {number} of {path!r} is not a box, which is five numbers with spaces "
                    "between: the class, the centre's x and y, the width and the height. Polygons "
                    f"and scores are not read. Received: {line[:200]!r}"
                ) from None
            rows.append((number, label, x, y, width, height))
    return np.array(rows).reshape(-1, 6)


def _coco(path: str, request: Request) -> tuple[Boxes, list[str]]:
    try:
        content = json.loads(Path(path).read_bytes())
        images = _by_id(content["images"], "images")
        categories = _by_id(content["categories"], "categories")
        names = {key: labelling.cleaned(str(entry["name"])) for key, entry in categories.items()}
        files = {str(image["file_name"]): key for key, image in images.items()}
        sizes = {
            k: [int(x.get(side) or 0) for side in ("height", "width")] for k, x in images.items()
        }
        objects: dict[str, list] = {key: [] for key in images}
        for entry in content.get("annotations") or ():
            if entry.get("iscrowd") not in (1, "1"):
                objects[_listed(entry, "image_id", images)].append(_coco_box(entry, categories))
        if len(files) < len(images):
            raise ValueError('two of its "images" have one "file_name"')
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"it lacks an entry {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"`boxes` is no sound COCO file: {cause}. Received: {path!r}") from None

    paths, listed = _coco_images(path, list(files), request)
    in_order = sorted(
        names, key=lambda key: (0, int(key)) if key.lstrip("-").isdigit() else (1, key)
    )
    class_names = request.class_names or [names[key] for key in in_order]
    places = {key: place for place, key in enumerate(in_order)}
    boxes = [box for name in listed for box in objects[files[name]]]
    if request.class_names:
        if unknown := {names[box[1]] for box in boxes} - set(class_names):
            raise ValueError(
                f"`class_names` must list {min(unknown)!r}, which {path!r} has boxes of."
            )
        places = {
            key: class_names.index(name) for key, name in names.items() if name in class_names
        }
    found = _gathered(
        [len(objects[files[name]]) for name in listed],
        [box[2] for box in boxes],
        [places[box[1]] for box in boxes],
        "xywh",
        request._replace(class_names=class_names),
        lambda file, box: f"The box of annotation {boxes[box][0]} in {path!r}, of {paths[file]!r},",
        np.array([sizes[files[name]] for name in listed], np.int32),
    )
    return found, paths


def _key(number: Any) -> str:
    """An id that went through a table may be 7.0 or "7"."""
    return str(number).removesuffix(".0")


def _by_id(entries: list[dict], name: str) -> dict[str, dict]:
    found = {_key(entry["id"]): entry for entry in entries}
    if len(found) < len(entries) or not found:
        raise ValueError(f'its "{name}" must be at least one, each with an "id" of its own')
    return found


def _listed(entry: dict, key: str, known: Mapping[str, Any]) -> str:
    if _key(entry[key]) not in known:
        raise ValueError(f'the "{key}" {entry[key]} of annotation {entry.get("id")} is not listed')
    return _key(entry[key])


def _coco_box(entry: dict, categories: Mapping[str, Any]) -> tuple[Any, str, list[float]]:
    if not isinstance(box := entry.get("bbox"), list) or len(box) != 4 or None in box:
        raise ValueError(f'the "bbox" of annotation {entry.get("id")} is {box}, not four numbers')
    return entry.get("id"), _listed(entry, "category_id", categories), list(map(float, box))


def _coco_images(path: str, names: list[str], request: Request) -> tuple[list[str], list[str]]:
    """The images to use, and their names. A folder may also hold those of another COCO file."""
    found = naming.partners(request.paths, names, keeps_extension=True)
    if request.is_folder and (missing := set(names) - set(found)):
        raise ValueError(
            f"{len(missing)} images of {path!r}, such as {min(missing)!r}, are not in the folder. "
            "Pass the folder that holds them, or a list of the paths to use."
        )
    if not request.is_folder and None in found:
        raise ValueError(
            f'{request.paths[found.index(None)]!r} is not among the "images" of {path!r}. List it '
            "there, even if it has no objects, or leave it out."
        )
    pairs = [(image, name) for image, name in zip(request.paths, found, strict=True) if name]
    return [image for image, _ in pairs], [name for _, name in pairs]
