"""A JPEG's header. Pillow's reader would add a tenth to the time, all under the global lock."""

import re
import struct
from typing import NamedTuple

START, _END = b"\xff\xd8\xff", b"\xff\xd9"
# Of a segment that has a length. Decoders pass over whatever lies between two segments.
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL, _APP1, _SCAN = (0xC0, 0xC1), 0xE1, 0xDA


class Header(NamedTuple):
    height: int
    width: int
    bits: int
    exif: bytes | None
    is_one_scan: bool  # of Huffman codes


def header(data: bytes) -> Header | None:
    """None if the file has no frame, no scan, or no end mark after the scan."""
    place, exif, frame = 2, None, None
    while (found := _MARKER.search(data, place)) and (start := found.end()) + 8 <= len(data):
        marker, place = data[start - 1], start + int.from_bytes(data[start : start + 2])
        if marker in _FRAMES:
            frame = marker, *struct.unpack_from(">BHHB", data, start + 2)
        elif marker == _APP1 and exif is None and data.startswith(b"Exif\0\0", start + 2):
            exif = data[start + 2 : place]
        elif marker == _SCAN:
            # Some decoders fill in what is missing. Phones append a video after the mark.
            if frame is None or data.rfind(_END, place) < 0:
                return None
            kind, bits, height, width, channels = frame
            is_one_scan = kind in _SEQUENTIAL and data[start + 2] == channels
            return Header(height, width, bits, exif, is_one_scan)
    return None


def without_end(data: bytes) -> bytes:
    """A JPEG of one scan, with a few zeros for the decoder's look-ahead in place of its end mark.

    When data run short before that mark, libjpeg paints the rest grey, and OpenCV does not tell.
    With no mark it fails. A file of several scans needs its mark.
    """
    return b"".join((memoryview(data)[: data.rfind(_END)], bytes(16)))
