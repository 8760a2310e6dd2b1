"""Finds the files in a folder."""

import collections
import os
import time
import warnings

import keras

from keras_gpu_sources.sources.images import labels as labelling
from keras_gpu_sources.sources.images.files import EXTENSIONS

# What macOS, Windows and Synology leave behind. Names that start with a dot are left out too.
_LITTER = frozenset(("__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir"))
_QUIET_SECONDS = 1.0


class Scan:
    """One walk through `root`. It shows a running count once it has taken a second.

    Each folder is listed once, and so is each file, unless the scan `keeps_links` to files.
    """

    def __init__(
        self,
        root: str,
        argument: str = "directory",
        *,
        extensions: tuple[str, ...] = EXTENSIONS,
        follow_links: bool = True,
        keeps_links: bool = False,
        verbose: bool = False,
    ) -> None:
        self._received = f"Received: {argument}={root!r}"
        if not os.path.isdir(root):
            error = NotADirectoryError if os.path.exists(root) else FileNotFoundError
            raise error(
                f"`{argument}` must be a folder on a mounted file system, or a list of files. "
                + self._received
            )
        self.others: collections.Counter[str] = collections.Counter()  # by extension
        self._root, self._extensions = root, extensions
        self._follow_links, self._keeps_links = follow_links, keeps_links
        self._kinds = f"The extensions that count are {', '.join(extensions)}, in any case"
        self._visited: dict[tuple[int, int], str] = {}
        self._links: list[str] = []  # to files
        self._count, self._is_shown = 0, False
        self._progress = keras.utils.Progbar(None, unit_name="file")
        self._show_from = time.monotonic() + _QUIET_SECONDS if verbose else float("inf")

    def all_files(self) -> list[str]:
        (paths,) = self._files_under([self._root])
        if not paths:
            kind = "image" if self._extensions == EXTENSIONS else "text file"
            raise ValueError(f"There is no {kind} in the folder. {self._kinds}. {self._received}")
        return paths

    def by_class(self, class_names: list[str] | None) -> dict[str, list[str]]:
        """The files of each subfolder, or of those that are named."""
        folders = self._class_folders(class_names)
        classes: dict[str, list[str]] = {name: [] for name in class_names or folders.values()}
        for folder, paths in zip(folders, self._files_under(list(folders)), strict=True):
            if (same := self._visited[_identity(folder)]) != folder:
                raise ValueError(
                    f"The class folder {folder!r} is the same as {same!r}, so its images would "
                    "have two classes. Remove the link, or leave it out of `class_names`."
                )
            if not paths:
                raise ValueError(
                    f"The class {folders[folder]!r} has no image. Remove its folder, or leave it "
                    f"out of `class_names`. {self._kinds}. Received: the folder {folder!r}"
                )
            classes[folders[folder]] += paths
        return classes

    def _class_folders(self, class_names: list[str] | None) -> dict[str, str]:
        """The class of each folder to list."""
        entries, loose, dead = self._entries(self._root)
        self._visited[_identity(self._root)], self._links = self._root, []
        for link in dead:
            if class_names is None or labelling.cleaned(os.path.basename(link)) in class_names:
                raise FileNotFoundError(
                    f"The link {link!r} leads nowhere. If it was a class, the others would be "
                    "numbered anew. Mend or remove it, or name the others in `class_names`."
                )
        pairs = sorted((labelling.cleaned(entry.name), entry.path) for entry in entries)
        found = [name for name, _ in pairs]
        if not found:
            raise ValueError(
                'labels="inferred" needs a subfolder for each class, and there is none. Pass '
                f"`labels`, or labels=None. {self._received}"
            )
        # A test set may lack a class. But if it also has one that is not named, that is a typo.
        missing = [name for name in class_names or () if name not in found]
        if class_names and missing and not set(found) <= set(class_names):
            raise ValueError(
                f"`class_names` must name subfolders of {self._root!r}, which has {_some(found)} "
                f"but not {_some(missing)}. Received: class_names={_some(class_names)}"
            )
        if loose:
            warnings.warn(
                f"{len(loose)} images, such as {min(loose)!r}, lie beside the class folders. They "
                "have no class, and are left out.",
                stacklevel=5,
            )
        return {path: name for name, path in pairs if name in (class_names or found)}

    def _files_under(self, tops: list[str]) -> list[list[str]]:
        """Links come last, so that a folder is listed under its own name if it has one here."""
        found: list[list[tuple[str, list[str]]]] = [[] for _ in tops]
        real: collections.deque[tuple[int, str]] = collections.deque()
        links = real.copy()
        for top, folder in enumerate(tops):
            (links if os.path.islink(folder) else real).append((top, folder))
        while real or links:
            top, folder = (real or links).popleft()
            if (identity := _identity(folder)) in self._visited:
                continue
            self._visited[identity] = folder
            entries, paths, dead = self._entries(folder)
            found[top].append((folder, sorted(paths)))
            for link in dead:
                warnings.warn(f"The link {link!r} leads nowhere.", stacklevel=2)
            for entry in sorted(entries, key=lambda entry: entry.name):
                if self._follow_links or not entry.is_symlink():
                    (links if entry.is_symlink() else real).append((top, entry.path))
        if self._is_shown:
            self._progress.update(self._count, finalize=True)
        listed = {folder for each in found for folder, _ in each}
        twins = {link for link in self._links if self._leads_into(link, listed)}
        return [[x for _, paths in sorted(each) for x in paths if x not in twins] for each in found]

    def _leads_into(self, link: str, folders: set[str]) -> bool:
        folder, name = os.path.split(target := os.path.realpath(link))
        is_taken = name.lower().endswith(self._extensions) and not name.startswith(".")
        return (
            is_taken and os.path.exists(target) and self._visited.get(_identity(folder)) in folders
        )

    def _entries(self, folder: str) -> tuple[list[os.DirEntry[str]], list[str], list[str]]:
        """Its folders, files and dead links. Unlike `os.walk`, this raises if it cannot read."""
        folders, paths, dead = [], [], []
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name in _LITTER:
                    continue
                if entry.is_dir():
                    folders.append(entry)
                elif entry.name.lower().endswith(self._extensions):
                    paths.append(entry.path)
                    if entry.is_symlink() and not self._keeps_links:
                        self._links.append(entry.path)
                    self._count += 1
                    if time.monotonic() >= self._show_from:
                        self._show_count()
                elif entry.is_symlink() and not os.path.exists(entry.path):
                    dead.append(entry.path)
                else:
                    self.others[os.path.splitext(entry.name)[1].lower() or "no extension"] += 1
        return folders, paths, dead

    def _show_count(self) -> None:
        self._progress.update(self._count)
        self._is_shown, self._show_from = True, time.monotonic() + _QUIET_SECONDS / 4


def _identity(folder: str) -> tuple[int, int]:
    status = os.stat(folder)
    return status.st_dev, status.st_ino


def _some(names: list[str]) -> str:
    return repr(names) if len(names) <= 10 else f"{names[:10]!r} and {len(names) - 10} more"
