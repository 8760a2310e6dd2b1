"""Finds the image files under a folder, in the order in which Keras lists them."""

import collections
import os
import time
import warnings
from collections.abc import Iterator

import keras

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
