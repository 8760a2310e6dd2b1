"""An `ImageSource`'s files with their targets, and their split into subsets."""

import hashlib
import importlib.util
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from keras_gpu_sources import arguments
from keras_gpu_sources.feed import sampling as weighting
from keras_gpu_sources.sources.images import annotations, files
from keras_gpu_sources.sources.images import labels as labelling
from keras_gpu_sources.sources.images import paths as naming
from keras_gpu_sources.sources.images.boxes import Boxes
from keras_gpu_sources.sources.images.labels import Labels
from keras_gpu_sources.sources.images.scanning import Scan

MOST_BOXES = 2**20


class Listing(NamedTuple):
    paths: list[str]
    root: str | None  # the folder, if the paths were not given as a list
    others: Mapping[str, int]  # how many files of each extension were not taken for images
    class_names: list[str] | None = None
    labels: Labels | None = None
    masks: list[str] | None = None
    boxes: Boxes | None = None
    sampling: Any = None  # None, "balanced", or a weight for each file

    def subset(self, name: str, share: float, stratify: bool) -> "Listing":
        """The same files whatever the seed and the order, so two sources cannot disagree."""
        marks, groups = self._marks(), [np.arange(len(self.paths))]
        if stratify:
            if self.labels is None or self.labels.mode == "raw":
                arguments.refuse("stratify", "False where files have no class each", stratify)
            order = np.argsort(self.labels.values)
            groups = np.split(order, np.flatnonzero(np.diff(self.labels.values[order])) + 1)
        is_validation, wanted = np.zeros(len(marks), bool), 0
        for group in groups:
            count = int(share * len(group))
            if stratify:  # a class of two files or more is in both subsets
                count = min(max(round(share * len(group)), 1), len(group) - 1)
            # By a threshold, so that a path which is listed twice falls on one side.
            is_validation[group] = marks[group] < np.partition(marks[group], count)[count]
            wanted += count
        if is_validation.sum() < max(wanted / 4, 1):
            raise ValueError(
                f"Of {len(marks)} files, {is_validation.sum() or 'none'} is left for validation. "
                "Raise `validation_split`. In a list, paths that end in the same folder and name "
                f"stay together, so split such a list yourself. Received: validation_split={share}"
            )
        return self._of_files(np.flatnonzero(is_validation == (name == "validation")))

    def summary(self) -> str:
        names = self.class_names
        text = f"Found {len(self.paths)} images{f' in {len(names)} classes' if names else ''}"
        text += ", with masks" * bool(self.masks)
        text += f", with {len(self.boxes.labels)} boxes." if self.boxes else "."
        if self.others:
            kinds = sorted(self.others, key=lambda kind: -self.others[kind])[:5]
            text += f" Left out {sum(self.others.values())} other files ({', '.join(kinds)})."
        return text

    def room_for_boxes(self, max_boxes: int | None) -> int:
        if self.boxes is None:
            return 0
        file, most = self.boxes.most()
        if most > (max_boxes or MOST_BOXES):
            raise ValueError(
                f"{self.paths[file]!r} has {most} boxes, and none may be lost. Raise `max_boxes`, "
                f"or leave it out. Received: max_boxes={max_boxes}"
            )
        return max_boxes or max(most, 1)

    def _of_files(self, kept: np.ndarray) -> "Listing":
        is_weighted = isinstance(self.sampling, np.ndarray)
        return self._replace(
            paths=[self.paths[i] for i in kept],
            labels=self.labels and self.labels._replace(values=self.labels.values[kept]),
            masks=self.masks and [self.masks[i] for i in kept],
            boxes=self.boxes and self.boxes.of_files(kept),
            sampling=self.sampling[kept] if is_weighted else self.sampling,
        )

    def _marks(self) -> np.ndarray:
        """A hash of the end of each path, which no other file changes, nor a move of the data."""
        if self.root is None:
            ends = (os.sep.join(os.path.abspath(x).split(os.sep)[-2:]) for x in self.paths)
        else:
            ends = (path[len(os.path.join(self.root, "")) :] for path in self.paths)
        digests = (hashlib.blake2b(os.fsencode(end), digest_size=8).digest() for end in ends)
        return np.fromiter(map(int.from_bytes, digests), np.uint64, len(self.paths))


def checked_split(validation_split: Any, subset: Any, stratify: Any) -> float | None:
    if not (arguments.flag("stratify", stratify) or validation_split or subset is not None):
        return None
    if not (arguments.is_number(validation_split) and 0 < validation_split < 1):
        arguments.refuse("validation_split", "between 0 and 1, with a `subset`", validation_split)
    if subset not in ("training", "validation"):
        expected = '"training", "validation" or "both", with a `validation_split`'
        arguments.refuse("subset", expected, subset)
    return float(validation_split)


def list_files(
    directory: Any, labels: Any, mode: Any, class_names: Any, follow_links: bool, verbose: bool
) -> Listing:
    is_inferred = isinstance(labels, str) and labels == "inferred"
    if naming.is_path(directory):
        root = naming.expanded(directory)
        scan = Scan(root, follow_links=follow_links, verbose=verbose)
        classes = scan.by_class(class_names) if is_inferred else {"": scan.all_files()}
        found = Listing([path for paths in classes.values() for path in paths], root, scan.others)
    elif is_inferred:
        raise ValueError(
            "A list of paths needs `labels`, with one for each file, or labels=None. "
            'Received: labels="inferred"'
        )
    else:
        found = Listing(naming.from_list("directory", directory), None, {})
    heic = next((path for path in found.paths if path.lower().endswith((".heic", ".heif"))), None)
    if heic and not importlib.util.find_spec("pillow_heif"):
        raise ImportError(f"{files.NEEDS_HEIF}. Received: the file {heic!r}")
    if labels is None:
        return found._replace(class_names=class_names)
    if is_inferred:
        own = labelling.inferred({name: len(paths) for name, paths in classes.items()}, mode)
    else:
        values = labelling.as_array(labels)
        naming.require_one_each("labels", len(values), found.paths)
        own = labelling.given(values, mode, class_names or labelling.order_of(labels), found.paths)
    return found._replace(labels=own, class_names=own.class_names)


def with_boxes(found: Listing, given: Any, box_format: str, checks_boxes: bool) -> Listing:
    is_folder = found.root is not None
    request = annotations.Request(
        found.paths, is_folder, found.class_names, box_format, checks_boxes
    )
    boxes, paths = annotations.read(given, request)
    others = dict(found.others)
    if len(paths) < len(found.paths):
        others["images that the COCO file does not list"] = len(found.paths) - len(paths)
    return found._replace(paths=paths, others=others, boxes=boxes, class_names=boxes.class_names)


def with_masks(found: Listing, given: Any) -> Listing:
    if naming.is_path(given):
        folder = naming.expanded(given)
        candidates = Scan(folder, "masks", keeps_links=True).all_files()
        partners = naming.partners(found.paths, candidates, folder)
        if None in partners:
            raise ValueError(
                f"{partners.count(None)} images, such as {found.paths[partners.index(None)]!r}, "
                "have no mask of their name. Add the masks, or pass a list of images and a list of "
                f"masks. Received: masks={folder!r}, with files such as {candidates[0]!r}"
            )
        masks = list(map(str, partners))
    else:
        masks = naming.from_list("masks", given)
        naming.require_one_each("masks", len(masks), found.paths)
    for image, mask in zip(found.paths, masks, strict=True):
        if os.path.normpath(image) == os.path.normpath(mask):
            raise ValueError(f"{mask!r} would be its own mask. Keep the masks in another folder.")
    return found._replace(masks=masks)


def with_sampling(found: Listing, sampling: Any) -> Listing:
    if sampling is not None and not isinstance(sampling, str):
        sampling = weighting.checked_weights(sampling, len(found.paths))
    return found._replace(sampling=sampling)
