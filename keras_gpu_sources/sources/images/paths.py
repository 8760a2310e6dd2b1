"""Paths as people type them, and which file belongs to which image."""

import os
import unicodedata
from typing import Any

from keras_gpu_sources.sources.images import labels as labelling


def is_path(value: Any) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def expanded(path: Any) -> str:
    return os.path.expanduser(str(os.fsdecode(path)))


def from_list(name: str, given: Any) -> list[str]:
    expected = f"`{name}` must be a folder, or a list of at least one path"
    # A table would give the names of its columns.
    if not labelling.is_ordered(given) or getattr(given, "ndim", 1) != 1:
        raise TypeError(f"{expected}. Received: {type(given)}")
    paths: list[str] = []
    for path in given:
        if not is_path(path):
            raise TypeError(f"{expected}. Received: {path!r} at place {len(paths)}")
        paths.append(_as_on_disk(expanded(path)))
    if not paths:
        raise ValueError(f"{expected}. Received: an empty list")
    return paths


def _as_on_disk(path: str) -> str:
    """A table from Windows has backslashes, and macOS writes an accent as a second character."""
    if (path.isascii() and "\\" not in path) or os.path.exists(path):
        return path
    found, *parts = path.replace("\\", os.sep).split(os.sep)
    found, parts = ("", [found, *parts]) if found else (os.sep, parts)
    for part in parts:
        forms = [os.path.join(found, x) for x in (part, _nfc(part), _nfd(part))]
        found = next(filter(os.path.exists, forms), forms[0])
    return found if os.path.exists(found) else path


def _nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _nfd(text: str) -> str:
    return unicodedata.normalize("NFD", text)


def require_one_each(name: str, count: int, paths: list[str]) -> None:
    if count != len(paths):
        raise ValueError(
            f"`{name}` needs one entry for each of the {len(paths)} files, from {paths[0]!r} to "
            f"{paths[-1]!r}. To pair them yourself, pass a list of paths in place of a folder. "
            f"Received: {count} {name}"
        )


def require_same_order(**columns: Any) -> None:
    """Columns are paired by place, so two with one index in different orders are a mistake."""
    indices = [(name, x.index) for name, x in columns.items() if hasattr(x, "iloc")]
    for name, index in indices[1:]:
        if not index.equals(indices[0][1]) and set(index) == set(indices[0][1]):
            raise ValueError(
                f"`{indices[0][0]}` and `{name}` have the same index in different orders. Take "
                f"both from one table, or pass `{name}.to_numpy()` to pair them by place."
            )


def partners(
    images: list[str], others: list[str], folder: str = "", keeps_extension: bool = False
) -> list[str | None]:
    """For each image, that one of `others` whose path below `folder` is how the image's ends.

    If no image has such a partner, the folders are named differently, and names alone count.
    """

    def parts(path: str) -> tuple[str, ...]:
        path = _nfc(path if keeps_extension else os.path.splitext(path)[0]).replace("\\", "/")
        return tuple(part for part in path.split("/") if part not in ("", "."))

    here = os.getcwd()
    own = [parts(os.path.join(here, image)) for image in images]
    theirs = [parts(other[len(folder) :]) for other in others]
    found = _matched(images, own, others, theirs)
    return found if any(found) else _matched(images, own, others, [key[-1:] for key in theirs])


def _matched(
    images: list[str], own: list[tuple], others: list[str], theirs: list[tuple]
) -> list[str | None]:
    by_key: dict[tuple, list[str]] = {}
    for other, key in zip(others, theirs, strict=True):
        by_key.setdefault(key, []).append(other)
    lengths = sorted({len(key) for key in by_key}, reverse=True)
    found: list[str | None] = []
    owners: dict[str, str] = {}
    for image, key in zip(images, own, strict=True):
        first, *more = next((by_key[key[-n:]] for n in lengths if key[-n:] in by_key), [""])
        if more:
            raise ValueError(
                f"Both {first!r} and {more[0]!r} are named after {image!r}. {_UNCLEAR}"
            )
        if first and owners.setdefault(first, image) != image:
            raise ValueError(
                f"{first!r} is named after both {owners[first]!r} and {image!r}. {_UNCLEAR}"
            )
        found.append(first or None)
    return found


_UNCLEAR = "Give the two trees the same subfolders and one file for each name, or pass lists."
