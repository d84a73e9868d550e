"""What a JPEG's markers say, and where they say it, so that its frame size can be patched."""

from __future__ import annotations

import struct
from typing import NamedTuple

from jaxdata.errors import DataError
from jaxdata.imaging.orientation import read_orientation
from jaxdata.imaging.picture import check_size

START_OF_IMAGE = b"\xff\xd8\xff"
END_OF_IMAGE = b"\xff\xd9"
FRAME_SIZE = struct.Struct(">HH")  # height, width

_FRAME = struct.Struct(">BHHB")
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL_MARKERS = (0xC0, 0xC1)
_BARE_MARKERS = frozenset([0x00, 0x01, 0xFF, *range(0xD0, 0xDA)])
_APP1, _START_OF_SCAN = 0xE1, 0xDA


class JpegHeader(NamedTuple):
    precision: int
    height: int
    width: int
    components: int
    size_offset: int  # of the frame's height and width
    scan_offset: int  # of the first byte of compressed pixels
    single_scan: bool  # rows are stored top to bottom, so decoding can stop early
    orientation: int


def read_header(data: bytes) -> JpegHeader:
    frame, sequential, orientation, position = 0, False, 0, 2
    try:
        while True:
            position = data.index(0xFF, position) + 1
            marker = data[position]
            if marker in _BARE_MARKERS:
                continue
            body = position + 3
            position += 1 + (data[position + 1] << 8 | data[position + 2])
            if marker == _START_OF_SCAN:
                break
            if marker in _FRAME_MARKERS and not frame:
                frame, sequential = body, marker in _SEQUENTIAL_MARKERS
            elif marker == _APP1 and not orientation and data.startswith(b"Exif\0\0", body):
                orientation = read_orientation(data[body + 6 : position])
        scan_components = data[body]
        precision, height, width, components = _FRAME.unpack_from(data, frame)
    except (IndexError, ValueError, struct.error):
        raise DataError("the JPEG is truncated: it ends inside its header") from None
    if not frame:
        raise DataError("the JPEG has no frame header")
    check_size(height, width)
    # Decoders fill missing rows with grey, and one that stops early would never notice.
    if not data.endswith(END_OF_IMAGE, position) and data.rfind(END_OF_IMAGE, position) < 0:
        raise DataError("the JPEG is truncated: it has no end marker")
    single_scan = sequential and scan_components == components
    return JpegHeader(
        precision, height, width, components, frame + 1, position, single_scan, orientation
    )
