"""EXIF orientation: maps boxes and patches between the stored image and the upright one."""

from __future__ import annotations

import cv2

from jaxdata.imaging.picture import Box, Patch
from jaxdata.imaging.pixels import Extent, flip, suits_opencv, with_channels

ORIENTATION_TAG = 0x0112
FIRST_TRANSPOSED = 5  # orientations from this one on swap height and width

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


def stored_box(box: Box, size: Extent, orientation: int) -> Box:
    """Where a box of the upright image lies in the stored one, which is of `size`."""
    top, left, bottom, right = box
    transposed = orientation >= FIRST_TRANSPOSED
    return _mirrored((left, top, right, bottom) if transposed else box, size, orientation)


def upright(patch: Patch, size: Extent, orientation: object) -> Patch:
    """Turns a patch of the stored image, which is of `size`, into one of the upright image."""
    if not isinstance(orientation, int) or orientation not in _STEPS:
        return patch
    pixels, top, left, reduction = patch
    vertical, horizontal, transposed = _STEPS[orientation]
    box = top, left, top + pixels.shape[0] * reduction, left + pixels.shape[1] * reduction
    top, left, _, _ = _mirrored(box, size, orientation)
    if vertical or horizontal:
        pixels = flip(pixels, vertical, horizontal)
    if not transposed:
        return Patch(pixels, top, left, reduction)
    turned = with_channels(cv2.transpose(pixels)) if suits_opencv(pixels) else pixels.swapaxes(0, 1)
    return Patch(turned, left, top, reduction)


def undoing(orientation: object) -> object:
    """The orientation that takes an upright image back to the stored one."""
    return 8 if orientation == 6 else 6 if orientation == 8 else orientation


def _mirrored(box: Box, size: Extent, orientation: int) -> Box:
    (top, left, bottom, right), (vertical, horizontal, _) = box, _STEPS[orientation]
    if vertical:
        top, bottom = size[0] - bottom, size[0] - top
    if horizontal:
        left, right = size[1] - right, size[1] - left
    return top, left, bottom, right
