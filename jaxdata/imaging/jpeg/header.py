"""Parses the segments that come before the first scan, for a run of JPEGs at once."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
import numpy.typing as npt
from numba import int64, uint8

from jaxdata.imaging.orientation import ORIENTATION_TAG
from jaxdata.imaging.pixels import MAX_PIXELS
from jaxdata.keys import Integers
from jaxdata.system.blobs import Blobs, Bytes
from jaxdata.system.kernels import helper, inlined, kernel, reads, writes

# A header's status. `READY` files go to our decoder or to libjpeg-turbo. `RARE` ones, such as CMYK
# and lossless files, go to Pillow.
READY, NOT_JPEG, CUT_IN_HEADER, NO_FRAME, BAD_SIZE, NO_END, NOT_8_BITS, RARE = range(8)

START_OF_SCAN, _HUFFMAN_TABLES, _QUANTISERS, _RESTART_INTERVAL = 0xDA, 0xC4, 0xDB, 0xDD
FIRST_RESTART, END_OF_IMAGE = 0xD0, 0xD9

_NUMBERS = (
    *("status", "precision", "height", "width", "components", "orientation"),
    # Positions in memory: of the file, of its frame header's fields, and of its first scan's data.
    *("start", "end", "frame", "scan"),
    "single_scan",  # whether the frame is sequential, with all components in one scan
    "is_common",  # whether our decoder takes the file. Only then are the fields below valid
    *("restart_interval", "mcu_height", "mcu_width", "mcu_rows", "mcu_columns"),
)
# The positions in memory of each component's tables.
_BY_COMPONENT = ("dc_table", "ac_table", "quantiser")

_HEADER = np.dtype([*((n, np.int64) for n in _NUMBERS), *((n, np.int64, 3) for n in _BY_COMPONENT)])
HEADER_TYPE = numba.from_dtype(_HEADER)

Header = Any  # one record
Headers = npt.NDArray[Any]

_APP0, _APP1, _APP2, _APP14, _COMMENT = 0xE0, 0xE1, 0xE2, 0xEE, 0xFE
_JFIF, _ADOBE, _ICC = (int.from_bytes(name) for name in (b"JFIF\0", b"Adobe", b"ICC_PROF"))
_RGB_NAMES = int.from_bytes(b"RGB")
_LONGEST_SIDE = 65_500  # that libjpeg takes
# Indices into `notes`, which holds what a file's segments have said so far. A Huffman table's
# position is noted under its class and number: 0 to 3 for DC, and 16 to 19 for AC.
_FIRST_QUANTISER, _HAS_JFIF, _HAS_ADOBE, _ICC_SEEN, _ICC_DUE, _NOTES = 20, 24, 25, 26, 27, 28
_EXIF, _XMP = int.from_bytes(b"Exif\0\0"), int.from_bytes(b"http://n")
_XMP_TAG = int.from_bytes(b"tiff:Ori"), int.from_bytes(b"entation")
_ATTRIBUTE, _ELEMENT_END = int.from_bytes(b'="'), ord(">")


def read_headers(files: Blobs) -> Headers:
    """One record for each file. Its `status` says whether the other fields can be used."""
    headers = np.zeros(len(files.spans), _HEADER)
    _read_headers(files.memory, files.spans, headers)
    return headers


@inlined
def _number(data: Bytes, at: int, size: int, little_endian: bool) -> int:
    value = 0
    for byte in range(size):
        value = value << 8 | data[at + (size - 1 - byte if little_endian else byte)]
    return value


@helper
def _exif_orientation(data: Bytes, body: int, end: int) -> int:
    """The EXIF orientation in an APP1 segment, or 0 if it has none."""
    tiff = body
    while tiff + 6 <= end and _number(data, tiff, 6, False) == _EXIF:  # some writers repeat it
        tiff += 6
    if tiff == body or tiff + 8 > end:
        return 0
    little = _number(data, tiff, 2, False) == 0x4949
    directory = tiff + _number(data, tiff + 4, 4, little)
    if directory + 2 > end:
        return 0
    for number in range(_number(data, directory, 2, little)):
        entry = directory + 2 + 12 * number
        if entry + 10 <= end and _number(data, entry, 2, little) == ORIENTATION_TAG:
            size = 4 if _number(data, entry + 2, 2, little) == 4 else 2
            value = _number(data, entry + 8, size, little) if entry + 8 + size <= end else 1
            return value if 1 <= value <= 8 else 1
    return 0


@helper
def _xmp_orientation(data: Bytes, body: int, end: int) -> int:
    """The XMP orientation in an APP1 segment, or 0 if it has none."""
    if body + 8 > end or _number(data, body, 8, False) != _XMP:
        return 0
    for at in range(body, end - 18):
        if (
            data[at] == _XMP_TAG[0] >> 56
            and _number(data, at, 8, False) == _XMP_TAG[0]
            and _number(data, at + 8, 8, False) == _XMP_TAG[1]
        ):
            is_attribute = _number(data, at + 16, 2, False) == _ATTRIBUTE
            value = np.int64(data[at + 17 + is_attribute]) - 0x30
            if (is_attribute or data[at + 16] == _ELEMENT_END) and 1 <= value <= 8:
                return int(value)
    return 0


@helper
def _note_tables(data: Bytes, at: int, end: int, notes: Integers) -> bool:
    """Notes where each Huffman table of a DHT segment starts. False if it is malformed."""
    while end - at > 16:
        symbols = 0
        for length in range(1, 17):
            symbols += data[at + length]
        if data[at] & 0xEC or symbols > min(256, end - at - 17):
            return False
        notes[data[at]] = at + 1
        at += 17 + symbols
    return at == end


@helper
def _note_segment(data: Bytes, marker: int, at: int, end: int, kind: int, notes: Integers) -> bool:
    """Notes a segment's contents, and returns whether it leaves the file fit for our decoder.

    One that libjpeg would warn of does not. `kind` is the frame's marker, or 0 before the frame.
    """
    if marker == _HUFFMAN_TABLES:
        return _note_tables(data, at, end, notes)
    if marker == _QUANTISERS:
        while end - at > 64 and data[at] < 4:  # tables of 8-bit values
            notes[_FIRST_QUANTISER + data[at]], at = at + 1, at + 65
        return at == end
    if marker == _APP0 and end - at >= 14 and _number(data, at, 5, False) == _JFIF:
        notes[_HAS_JFIF] = True
        return bool(data[at + 5] == 1)  # JFIF's major version
    if marker == _APP14 and end - at >= 12 and _number(data, at, 5, False) == _ADOBE:
        notes[_HAS_ADOBE] = True
        return bool(data[at + 11] == 1)  # the transform is YCbCr
    if marker == _APP2 and end - at >= 14 and _number(data, at, 8, False) == _ICC:
        notes[_ICC_SEEN] += 1
        notes[_ICC_DUE] = notes[_ICC_DUE] or data[at + 13]
        is_next = data[at + 12] == notes[_ICC_SEEN] and data[at + 13] == notes[_ICC_DUE]
        return bool(is_next and end - at > 14)
    if marker == _RESTART_INTERVAL:
        return end - at == 2
    if marker == _COMMENT or marker & 0xF0 == _APP0:
        return True
    return marker == START_OF_SCAN or (marker & 0xFE == 0xC0 and not kind)  # a sequential frame


@helper
def _note_components(data: Bytes, header: Header, scan: int, notes: Integers) -> bool:
    """Fills in the header's tables and MCUs, and returns whether the file is of a common kind.

    Those are grey, and YCbCr in 4:4:4, 4:2:2 or 4:2:0. `scan` is the position of the scan header's
    fields. The caller has checked the lengths of that and of the frame header.
    """
    count, names = header.components, 0
    for c in range(count):
        name, sampling = data[header.frame + 6 + 3 * c], data[header.frame + 7 + 3 * c]
        quantiser, choice = data[header.frame + 8 + 3 * c], data[scan + 2 + 2 * c]
        is_repeated = c > 0 and (name == names & 255 or (c == 2 and name == names >> 8))
        if name != data[scan + 1 + 2 * c] or is_repeated or choice & 0xCC or quantiser > 3:
            return False
        if not (sampling == 0x11 or (c == 0 and (sampling == 0x21 or sampling == 0x22))):
            return False
        names = names << 8 | name
        header.dc_table[c], header.ac_table[c] = notes[choice >> 4], notes[16 + (choice & 3)]
        header.quantiser[c] = notes[_FIRST_QUANTISER + quantiser]
        if not (header.dc_table[c] and header.ac_table[c] and header.quantiser[c]):
            return False
    sampling = data[header.frame + 7] if count > 1 else 0x11
    header.mcu_height, header.mcu_width = 8 * (sampling & 15), 8 * (sampling >> 4)
    header.mcu_rows = -(-header.height // header.mcu_height)
    header.mcu_columns = -(-header.width // header.mcu_width)
    is_rgb = names == _RGB_NAMES and not (notes[_HAS_JFIF] or notes[_HAS_ADOBE])
    return bool(
        _number(data, scan + 1 + 2 * count, 3, False) == 63 << 8  # all coefficients, all bits
        and not is_rgb
        and notes[_ICC_SEEN] == notes[_ICC_DUE]
        and max(header.height, header.width) <= _LONGEST_SIDE
    )


@helper
def _read_header(data: Bytes, header: Header, notes: Integers) -> int:
    """Fills in one header, and returns its status.

    It steps from marker to marker as libjpeg does, so that both find the same frame.
    """
    at, end = header.start + 2, header.end
    if at >= end or _number(data, header.start, 3, False) != 0xFFD8FF:
        return NOT_JPEG
    kind, frame_end, marker, body, in_xmp, is_tidy = 0, 0, 0, 0, 0, True
    while marker != START_OF_SCAN:
        while at < end and data[at] != 0xFF:
            at, is_tidy = at + 1, False
        if at + 4 > end:
            return CUT_IN_HEADER
        at, marker = at + 1, data[at + 1]
        if marker <= 1 or marker == 0xFF or FIRST_RESTART <= marker <= END_OF_IMAGE:
            is_tidy = False  # a marker without a segment
            continue
        length = _number(data, at + 1, 2, False)
        body, at = at + 3, at + 1 + max(length, 2)
        if at > end:
            return CUT_IN_HEADER
        is_tidy &= length >= 2 and _note_segment(data, marker, body, at, kind, notes)
        if marker == _RESTART_INTERVAL and at - body == 2:
            header.restart_interval = _number(data, body, 2, False)
        elif marker == _APP1 and not header.orientation:
            header.orientation = _exif_orientation(data, body, at)
            in_xmp = _xmp_orientation(data, body, at) or in_xmp
        elif marker & 0xF0 == 0xC0 and marker not in (0xC8, 0xCC) and not kind:
            kind, header.frame, frame_end = marker, body, at
    if frame_end - header.frame < 6:
        return NO_FRAME
    header.scan = at
    header.orientation = header.orientation or in_xmp
    header.precision, header.components = data[header.frame], data[header.frame + 5]
    header.height = _number(data, header.frame + 1, 2, False)
    header.width = _number(data, header.frame + 3, 2, False)
    if not 0 < header.height * header.width <= MAX_PIXELS:
        return BAD_SIZE
    # Decoders fill missing rows with grey, and one that stops early would never notice.
    last = end - 2
    while last >= at and not (data[last] == 0xFF and data[last + 1] == END_OF_IMAGE):
        last -= 1
    if last < at:
        return NO_END
    if header.precision != 8:
        return NOT_8_BITS
    # libjpeg-turbo ignores scaling for lossless frames, and would write past a reduced buffer.
    if header.components not in (1, 3) or kind & 3 == 3:
        return RARE
    count = header.components
    header.single_scan = kind <= 0xC1 and at > body and data[body] == count
    if (
        header.single_scan
        and is_tidy
        and at - body == 4 + 2 * count
        and frame_end - header.frame == 6 + 3 * count
    ):
        header.is_common = _note_components(data, header, body, notes)
    return READY


@kernel(reads(uint8), reads(int64, 2), writes(HEADER_TYPE))
def _read_headers(memory: Bytes, spans: Integers, headers: Headers) -> None:
    notes = np.zeros((len(spans), _NOTES), np.int64)
    for i in range(len(spans)):
        header = headers[i]
        header.start, header.end = max(spans[i, 0], 0), min(spans[i, 1], len(memory))
        header.status = _read_header(memory, header, notes[i])
