"""A JPEG's header, and whether its data are all there. Decoders paint in what is missing.

Pillow's reader would add a tenth to the time, all under the global lock.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

START, END = b"\xff\xd8\xff", b"\xff\xd9"
# The end, or a segment that has a length. Decoders pass over whatever lies between two segments.
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL, _PROGRESSIVE, _APP1, _SCAN = (0xC0, 0xC1), (0xC2, 0xCA), 0xE1, 0xDA
_LOOK_AHEAD = bytes(16)


class Header(NamedTuple):
    height: int
    width: int
    bits: int
    channels: int
    exif: bytes | None
    is_one_scan: bool  # of Huffman codes
    has_end: bool


def header(data: bytes) -> Header | None:
    """None if the file lacks its frame or one of its scans."""
    exif, frame, segments = None, None, _segments(data)
    for marker, start, end in segments:
        if marker in _FRAMES:
            frame = marker, *struct.unpack_from(">BHHB", data, start)
        elif marker == _APP1 and exif is None and data.startswith(b"Exif\0\0", start):
            exif = data[start:end]
        elif marker == _SCAN and frame:
            kind, bits, height, width, channels = frame
            has_end = data.rfind(END, end) >= 0  # phones append a video after the mark
            is_one_scan = kind in _SEQUENTIAL and data[start] == channels
            if not has_end and data.endswith(_LOOK_AHEAD):  # a download that was never filled
                return None
            if kind in _PROGRESSIVE:
                scans = [data[start:end], *(data[a:b] for m, a, b in segments if m == _SCAN)]
                if not _are_complete(scans):
                    return None
            return Header(height, width, bits, channels, exif, is_one_scan, has_end)
    return None


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Each marker, with where its content starts and ends."""
    end = 2
    while (found := _MARKER.search(data, end)) and found[0] != END and found.end() + 8 <= len(data):
        end = found.end() + int.from_bytes(data[found.end() : found.end() + 2])
        yield found[0][1], found.end() + 2, end


def _are_complete(scans: list[bytes]) -> bool:
    """Whether the scans bring all 64 coefficients of the brightness down to their last bit."""
    done: set[int] = set()
    for scan in scans:
        if len(scan) >= 6 and scans[0][1:2] in scan[1:-3:2] and not scan[-1] & 15:
            done.update(range(scan[-3], scan[-2] + 1))
    return done >= set(range(64))


def without_end(data: bytes, has_end: bool) -> bytes:
    """A JPEG of one scan, with a few zeros for the decoder's look-ahead in place of its end mark.

    When data run short before that mark, libjpeg paints the rest grey, and OpenCV does not tell.
    With no mark it fails. A file of several scans needs its mark.
    """
    return b"".join((memoryview(data)[: data.rfind(END)] if has_end else data, _LOOK_AHEAD))


def endings(data: bytes) -> list[bytes]:
    """Two ways to end a file that has no mark. If its data are whole, both give the same image."""
    return [data + filler * 64 + END for filler in (b"\0", b"\xaa")]
