"""Checks a PNG's chunks and strips its metadata.

Pillow does not check the pixels' checksums, and refuses some files for their metadata alone.
"""

from __future__ import annotations

import re
import struct
import zlib

from jaxdata.errors import DataError

SIGNATURE = b"\x89PNG\r\n\x1a\n"
DEPTH, COLOR_TYPE = 24, 25  # the offsets of a file's bit depth and colour type

_START = struct.Struct(">I4s")  # a chunk's length and type; a checksum follows its content
_CHECKSUM_BYTES = 4
_MAY_TURN = re.compile(rb"eXIf|(tEXt|zTXt|iTXt)(exif|Raw profile type exif|XML:com\.adobe\.xmp)\0")


def versions(data: bytes) -> list[bytes]:
    """Stripped copies of a PNG to try in turn, of which the last has only what the pixels need.

    If the file may state an orientation, a copy that keeps it comes first. Raises `DataError` if
    the file is truncated, or if a chunk that the pixels need fails its checksum.
    """
    view, at, kind = memoryview(data), len(SIGNATURE), b""
    plain: list[bytes | memoryview] = [SIGNATURE]
    turning = []
    while kind != b"IEND":
        if at + _START.size > len(data):
            raise DataError("the PNG is truncated: it has no end chunk")
        length, kind = _START.unpack_from(data, at)
        chunk = view[at : (at := at + _START.size + length + _CHECKSUM_BYTES)]
        if at > len(data):
            raise DataError("the PNG is truncated: it ends inside a chunk")
        if kind == b"tRNS" or not kind[:1].islower():
            if zlib.crc32(chunk[4:-_CHECKSUM_BYTES]) != int.from_bytes(chunk[-_CHECKSUM_BYTES:]):
                raise DataError(f"the PNG is damaged: a checksum fails before byte {at:,}")
            plain.append(chunk)
        elif _MAY_TURN.match(chunk, 4):
            turning.append(chunk)
    with_orientation = [b"".join([*plain[:2], *turning, *plain[2:]])] if turning else []
    return [*with_orientation, b"".join(plain)]
