"""The cache's files. Processes may share the folder, and nothing that is wrong with it is fatal."""

import contextlib
import hashlib
import os
import pathlib
import time
import uuid

_CHECKSUM_BYTES = 32
_UNUSED_SECONDS = 30 * 24 * 3600


def folder() -> pathlib.Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return pathlib.Path(home, "keras_gpu_sources").absolute()


def read(key: str) -> bytes | None:
    """None if the file is missing or damaged: loading damaged code would end the process."""
    path = folder() / "numba" / key
    try:
        content = path.read_bytes()
    except OSError:
        return None
    data = content[_CHECKSUM_BYTES:]
    if content[:_CHECKSUM_BYTES] != _checksum(key, data):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return data


def write(key: str, data: bytes) -> None:
    """Raises `OSError` if the folder is read-only or full."""
    path = folder() / "numba" / key
    write_atomically(path, _checksum(key, data) + data)
    _remove_unused(path.parent)


def write_atomically(path: pathlib.Path, content: bytes) -> None:
    """The file is renamed into place, so that another process never reads half of it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    staged = path.with_name(f"{uuid.uuid4().hex}.part")
    try:
        staged.write_bytes(content)
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()


def _remove_unused(parent: pathlib.Path) -> None:
    """Each edit of a kernel leaves a file behind."""
    for path in parent.iterdir():
        with contextlib.suppress(OSError):  # another process was first
            if path.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                path.unlink()
