"""Which files a source reads, with which labels, and which of them are for validation."""

import hashlib
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from keras_gpu_sources import arguments
from keras_gpu_sources.sources.images import labels as labelling
from keras_gpu_sources.sources.images.labels import Labels
from keras_gpu_sources.sources.images.scanning import Scan


class Listing(NamedTuple):
    paths: list[str]
    labels: Labels | None
    others: Mapping[str, int]  # how many files of each extension were not taken for images

    def subset(self, name: str, share: float) -> "Listing":
        """The same files whatever the seed and the order, so two sources cannot disagree."""
        count = int(share * len(self.paths))
        marks = _marks(self.paths)
        # By a threshold, so that a path which is listed twice falls on one side.
        is_validation = marks < np.partition(marks, count)[count]
        if not is_validation.any():
            raise ValueError(
                f"Of {len(self.paths)} files, none is left for validation. Raise "
                f"`validation_split`. Received: validation_split={share}"
            )
        (kept,) = np.nonzero(is_validation == (name == "validation"))
        labels = self.labels and self.labels._replace(values=self.labels.values[kept])
        return Listing([self.paths[i] for i in kept], labels, self.others)

    def summary(self) -> str:
        names = self.labels and self.labels.class_names
        text = f"Found {len(self.paths)} images{f' in {len(names)} classes' if names else ''}."
        if self.others:
            kinds = sorted(self.others, key=lambda kind: -self.others[kind])[:5]
            text += f" Left out {sum(self.others.values())} other files ({', '.join(kinds)})."
        return text


def checked_split(validation_split: Any, subset: Any) -> float | None:
    if not validation_split and subset is None:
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
    class_names = labelling.checked_class_names(class_names)
    if mode is not None:
        arguments.choice("label_mode", mode, labelling.MODES)
    if mode is None or labels is None:
        labels = None
        if class_names is not None:
            arguments.refuse("class_names", "None where there are no labels", class_names)
    is_inferred = isinstance(labels, str) and labels == "inferred"
    others: Mapping[str, int] = {}
    if isinstance(directory, str | bytes | os.PathLike):
        scan = Scan(os.path.expanduser(os.fsdecode(directory)), follow_links, verbose)
        others = scan.others
        if is_inferred:
            classes = scan.by_class(class_names)
            counts = {name: len(paths) for name, paths in classes.items()}
            paths = [path for paths in classes.values() for path in paths]
            return Listing(paths, labelling.inferred(counts, mode), others)
        paths = scan.all_files()
    else:
        paths = _checked_paths(directory)
        if is_inferred:
            raise ValueError(
                "A list of paths needs `labels`, with one for each file, or labels=None. "
                'Received: labels="inferred"'
            )
    found = None if labels is None else labelling.given(labels, mode, class_names, paths)
    return Listing(paths, found, others)


def _checked_paths(given: Any) -> list[str]:
    expected = "`directory` must be a folder, or a list of at least one path"
    # A table would give the names of its columns.
    if not labelling.is_ordered(given) or getattr(given, "ndim", 1) != 1:
        raise TypeError(f"{expected}. Received: {type(given)}")
    paths: list[str] = []
    for path in given:
        if not isinstance(path, str | bytes | os.PathLike):
            raise TypeError(f"{expected}. Received: {path!r} at place {len(paths)}")
        paths.append(str(os.fsdecode(path)))
    if not paths:
        raise ValueError(f"{expected}. Received: an empty list")
    return paths


def _marks(paths: list[str]) -> np.ndarray:
    """A hash of each path below the folder that they share, so the data may be moved."""
    start = os.path.commonprefix(paths).rfind(os.sep) + 1  # noqa: RUF071 (cut to a folder)
    digests = (hashlib.blake2b(os.fsencode(path[start:]), digest_size=8) for path in paths)
    return np.fromiter((int.from_bytes(d.digest()) for d in digests), np.uint64, len(paths))
