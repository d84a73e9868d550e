"""Finds damage in a JPEG that decoding would pass over."""

from __future__ import annotations

import re

import simplejpeg

from jaxdata.errors import DataError
from jaxdata.imaging.jpeg.header import READY, START_OF_SCAN, read_headers
from jaxdata.system.blobs import Blobs

_SEGMENT = re.compile(rb"\xff([\x02-\xcf\xda-\xfe])(..)", re.DOTALL)
_METADATA = {*range(0xE0, 0xEE), 0xEF, 0xFE}  # all but Adobe's, which names the colour space


def verify(data: bytes) -> None:
    """Raises `DataError` if libjpeg warns of anything that affects the pixels."""
    data = _without_metadata(data)
    (header,) = read_headers(Blobs.of([data]))
    is_scaled = int(header["status"] == READY)  # the smallest scale decodes fastest
    color = {1: "gray", 4: "cmyk"}.get(header["components"], "rgb")
    try:
        simplejpeg.decode_jpeg(data, color, min_height=is_scaled, min_width=is_scaled, strict=True)
    except ValueError as error:
        if not _is_harmless(str(error), data, int(header["scan"])):
            raise DataError(f"the JPEG is damaged ({error})") from None


def _without_metadata(data: bytes) -> bytes:
    """The file without metadata or stray bytes in its header.

    libjpeg reports only its first warning, and one about those would hide the rest.
    """
    parts, at = [data[:2]], 2
    while match := _SEGMENT.search(data, at):
        if match[1][0] == START_OF_SCAN:
            return b"".join([*parts, data[match.start() :]])
        at = match.start(2) + max(int.from_bytes(match[2]), 2)
        if match[1][0] not in _METADATA:
            parts.append(data[match.start() : at])
    return data


def _is_harmless(warning: str, data: bytes, scan: int) -> bool:
    """Whether a warning leaves the pixels intact. Only its text reaches Python."""
    spare = re.search(r"(\d+) extraneous bytes before marker 0x(..)", warning)
    if spare is None:
        return not re.search("corrupt|premature|inconsistent", warning, re.IGNORECASE)
    if spare[2] != "d9":  # spare bytes are harmless between scans, but not before a restart
        return not "d0" <= spare[2] <= "d7"
    # Writers leave zeros or text before the end marker. A decoder that lost its place leaves
    # compressed data there.
    end = data.find(b"\xff\xd9", scan)
    return data[end - int(spare[1]) : end].isascii()
