"""A JPEG's marks: points from which its scan can be decoded without reading what comes before.

A file's marks are stored as little-endian words of 64 bits. The first word is their spacing in
MCUs. A mark follows for every so many MCUs, and a last one for the scan's end. A mark's top 28 bits
are a position, in bits from the start of the scan as it is stored. Under that are 12 bits for each
component's DC predictor. Only a file that decodes cleanly to its end has marks.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from jaxdata.imaging.jpeg.header import Header, Headers
from jaxdata.keys import Flags, Integers
from jaxdata.system.blobs import Bytes
from jaxdata.system.kernels import inlined
from jaxdata.system.words import load_64, store_64

MIN_FILE_BYTES = 8 << 10  # a smaller file decodes in less time than looking up its marks takes
MAX_FILE_BYTES = 32 << 20  # the furthest that a mark's 28 bits of position reach

_FILE_BYTES_A_MARK = 180  # so marks take at most 4.5% of a file
_DC_BITS, _DC_LIMIT = 12, 2048


def takes_marks(headers: Headers) -> Flags:
    """Whether each file is of a kind and a size for which marks are kept."""
    sizes = headers["end"] - headers["start"]
    fits: Flags = (headers["is_common"] != 0) & (sizes >= MIN_FILE_BYTES) & (sizes < MAX_FILE_BYTES)
    return fits


def usual_spacing(headers: Headers) -> Integers:
    """The number of MCUs from one mark to the next, for each file."""
    mcus = headers["mcu_rows"] * headers["mcu_columns"]
    file_bytes = headers["end"] - headers["start"]
    spacing: Integers = np.maximum(-(-mcus * _FILE_BYTES_A_MARK // file_bytes), 2)
    return spacing


def marks_bytes(mcus: Any, spacing: Any) -> Any:
    """The size in bytes of the marks of a file with so many MCUs."""
    return 8 * (2 - (-mcus // spacing))


inlined_marks_bytes = inlined(marks_bytes)


@inlined
def spacing_of(header: Header, marks: Bytes, start: int, end: int) -> int:
    """The spacing of `marks[start:end]`, or 0 if their size does not suit the file."""
    if start < 0 or end > len(marks) or end - start < 8:
        return 0
    spacing, mcus = int(np.int64(load_64(marks, start))), header.mcu_rows * header.mcu_columns
    return (
        spacing
        if 0 < spacing < 1 << 31 and end - start == inlined_marks_bytes(mcus, spacing)
        else 0
    )


@inlined
def read_mark(marks: Bytes, start: int, number: int, dc: Integers) -> int:
    """Returns the position in mark `number`, and copies its predictors to `dc`."""
    word = load_64(marks, start + 8 + 8 * number)
    for c in range(3):
        dc[c] = (np.int64(word) >> _DC_BITS * c & 2 * _DC_LIMIT - 1) - _DC_LIMIT
    return int(np.int64(word >> np.uint64(3 * _DC_BITS)))


@inlined
def write_mark(marks: Bytes, start: int, number: int, position: int, dc: Integers) -> bool:
    """Writes mark `number`. Returns False if the predictors in `dc` do not fit in it."""
    word, fits = position << 3 * _DC_BITS, True
    for c in range(3):
        word |= dc[c] + _DC_LIMIT << _DC_BITS * c
        fits &= -_DC_LIMIT <= dc[c] < _DC_LIMIT
    store_64(marks, start + 8 + 8 * number, word)
    return fits
