"""EXIF orientation: an upright view of a picture that is stored turned or mirrored."""

from __future__ import annotations

import struct

import cv2

from jaxdata.imaging.picture import Box, Patch, Picture, flip, with_channels

ORIENTATION_TAG = 0x0112

# What makes the stored pixels upright, in order: flip rows, flip columns, transpose.
_STEPS = {
    2: (False, True, False),
    3: (True, True, False),
    4: (True, False, False),
    5: (False, False, True),
    6: (True, False, True),
    7: (True, True, True),
    8: (False, True, True),
}


def read_orientation(exif: bytes) -> int:
    """The orientation in an EXIF block's TIFF data; 1 where it is missing or unreadable."""
    order = "<" if exif[:2] == b"II" else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", exif, 4)
        (entries,) = struct.unpack_from(order + "H", exif, directory)
        for entry in range(directory + 2, directory + 2 + 12 * entries, 12):
            tag, kind = struct.unpack_from(order + "HH", exif, entry)
            if tag == ORIENTATION_TAG:
                return int(struct.unpack_from(order + "HI"[kind == 4], exif, entry + 8)[0])
    except struct.error:
        pass
    return 1


def upright(stored: Picture, orientation: object) -> Picture:
    steps = _STEPS.get(orientation) if isinstance(orientation, int) else None
    return stored if steps is None else _Upright(stored, *steps)


class _Upright(Picture):
    def __init__(self, stored: Picture, vertical: bool, horizontal: bool, transpose: bool) -> None:
        self._stored = stored
        self._vertical, self._horizontal, self._transpose = vertical, horizontal, transpose
        self.height, self.width = (stored.height, stored.width)[:: -1 if transpose else 1]
        self.format, self.reducible = stored.format, stored.reducible

    def _mirrored(self, top: int, left: int, bottom: int, right: int) -> Box:
        if self._vertical:
            top, bottom = self._stored.height - bottom, self._stored.height - top
        if self._horizontal:
            left, right = self._stored.width - right, self._stored.width - left
        return top, left, bottom, right

    def read(self, box: Box, reduction: int = 1) -> Patch:
        box = self._mirrored(*((box[1], box[0], box[3], box[2]) if self._transpose else box))
        pixels, top, left, step = self._stored.read(box, reduction).crop(box)
        bottom, right = top + pixels.shape[0] * step, left + pixels.shape[1] * step
        top, left, _, _ = self._mirrored(top, left, bottom, right)
        if self._vertical or self._horizontal:
            pixels = flip(pixels, self._vertical, self._horizontal)
        if self._transpose:
            return Patch(with_channels(cv2.transpose(pixels)), left, top, step)
        return Patch(pixels, top, left, step)

    def verify(self) -> None:
        self._stored.verify()
