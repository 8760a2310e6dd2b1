"""Finds an `ImageSource`'s files, and splits them into subsets."""

import collections
import hashlib
import os
import time
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_gpu_sources import arguments
from keras_gpu_sources.sources.images import labels as labelling
from keras_gpu_sources.sources.images.labels import Labels

EXTENSIONS = (".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_KINDS = f"The extensions that count are {', '.join(EXTENSIONS)}, in any case"
# What macOS, Windows and Synology leave behind. Names that start with a dot are left out too.
_LITTER = frozenset(("__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir"))
_QUIET_SECONDS = 1.0


class Scan:
    """One walk through `root`. It shows a running count once it has taken a second."""

    def __init__(self, root: str, follow_links: bool, verbose: bool) -> None:
        if not os.path.isdir(root):
            error = NotADirectoryError if os.path.exists(root) else FileNotFoundError
            raise error(
                "`directory` must be a folder on a mounted file system, or a list of files. "
                f"Received: directory={root!r}"
            )
        self.others: collections.Counter[str] = collections.Counter()  # by extension
        self._root, self._follow_links = root, follow_links
        self._count, self._is_shown = 0, False
        self._progress = keras.utils.Progbar(None, unit_name="file")
        self._show_from = time.monotonic() + _QUIET_SECONDS if verbose else float("inf")

    def all_files(self) -> list[str]:
        paths = self._files_under(self._root)
        self._finish()
        if not paths:
            raise ValueError(
                f"There is no image in the folder. {_KINDS}. Received: directory={self._root!r}"
            )
        return paths

    def by_class(self, class_names: list[str] | None) -> dict[str, list[str]]:
        """The files of each subfolder, or of those that are named."""
        folders, loose = self._entries(self._root)
        found = sorted(folder.name for folder in folders)
        if not found:
            raise ValueError(
                'labels="inferred" needs a subfolder for each class, and there is none. Pass '
                f"`labels`, or labels=None. Received: directory={self._root!r}"
            )
        if missing := [name for name in class_names or () if name not in found]:
            raise ValueError(
                f"`class_names` must name subfolders of {self._root!r}, which has {_some(found)} "
                f"but not {_some(missing)}. Received: class_names={_some(class_names or [])}"
            )
        if loose:
            warnings.warn(
                f"{len(loose)} images, such as {min(loose)!r}, lie beside the class folders. They "
                "have no class, and are left out.",
                stacklevel=4,
            )
        classes = {}
        for name in class_names or found:
            folder = os.path.join(self._root, name)
            classes[name] = self._files_under(folder, _identity(self._root))
            if not classes[name]:
                raise ValueError(
                    f"The class {name!r} has no image. Remove its folder, or leave it out of "
                    f"`class_names`. {_KINDS}. Received: the folder {folder!r}"
                )
        self._finish()
        return classes

    def _files_under(self, top: str, *above: tuple[int, int]) -> list[str]:
        return [path for _, paths in sorted(self._walk(top, above)) for path in sorted(paths)]

    def _walk(
        self, folder: str, above: tuple[tuple[int, int], ...]
    ) -> Iterator[tuple[str, list[str]]]:
        if (identity := _identity(folder)) in above:
            return  # a link back to a folder that is being listed
        folders, paths = self._entries(folder)
        yield folder, paths
        for entry in folders:
            if self._follow_links or not entry.is_symlink():
                yield from self._walk(entry.path, (*above, identity))

    def _entries(self, folder: str) -> tuple[list[os.DirEntry[str]], list[str]]:
        """Unlike `os.walk`, this raises for a folder that it cannot read."""
        folders, paths = [], []
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name in _LITTER:
                    continue
                if entry.is_dir():
                    folders.append(entry)
                elif entry.name.lower().endswith(EXTENSIONS):
                    paths.append(entry.path)
                    self._count += 1
                    if time.monotonic() >= self._show_from:
                        self._show_count()
                elif entry.is_symlink() and not os.path.exists(entry.path):
                    # It may have been a class, whose loss would renumber the others.
                    warnings.warn(f"The link {entry.path!r} leads nowhere.", stacklevel=2)
                else:
                    self.others[os.path.splitext(entry.name)[1].lower() or "no extension"] += 1
        return folders, paths

    def _show_count(self) -> None:
        self._progress.update(self._count)
        self._is_shown, self._show_from = True, time.monotonic() + _QUIET_SECONDS / 4

    def _finish(self) -> None:
        if self._is_shown:
            self._progress.update(self._count, finalize=True)


def _identity(folder: str) -> tuple[int, int]:
    status = os.stat(folder)
    return status.st_dev, status.st_ino


def _some(names: list[str]) -> str:
    return repr(names) if len(names) <= 10 else f"{names[:10]!r} and {len(names) - 10} more"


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
