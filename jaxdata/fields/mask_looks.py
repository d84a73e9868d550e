"""Tells how a mask's file looks: whether it is black and white, and which colours it uses."""

from __future__ import annotations

import cv2
import numpy as np

from jaxdata.imaging.pixels import Pixels

Palette = dict[tuple[int, ...], set[int]]  # the indices that stand for each colour

_NOISE = 48  # the most levels by which JPEG moves black and white
_CLEAR_SHARE = 0.5  # the share of pixels that may be grey
_PLATEAU = np.ones((5, 5), np.uint8)
_PNG_COLOR_TYPE, _WITH_PALETTE = 25, b"\x03"


def is_jpeg(data: bytes | None) -> bool:
    return data is not None and data.startswith(b"\xff\xd8")


def is_black_and_white(mask: Pixels) -> bool:
    """Whether a grey mask has white, and between that and black only soft edges or noise."""
    if mask.dtype != np.uint8 or mask.max() < 255 - _NOISE:
        return False
    counts = np.bincount(mask.ravel(), minlength=256)
    if not counts[1:255].any():
        return True
    is_soft = counts[128:255].any() and counts[_NOISE:-_NOISE].sum() < _CLEAR_SHARE * mask.size
    if not is_soft or not counts[_NOISE:-_NOISE].any():
        return bool(is_soft)
    # A class covers an area with one level, and an edge does not.
    levels = np.ascontiguousarray(mask)
    is_even = cv2.erode(levels, _PLATEAU) == cv2.dilate(levels, _PLATEAU)
    return not (is_even & (levels >= _NOISE) & (levels < 256 - _NOISE)).any()


def palette_of(data: bytes | None) -> bytes:
    """The palette of a PNG file. It is empty for any other data."""
    if not data or data[_PNG_COLOR_TYPE : _PNG_COLOR_TYPE + 1] != _WITH_PALETTE:
        return b""
    at = data.find(b"PLTE") if data.startswith(b"\x89PNG") else -1
    return data[at + 4 :][: int.from_bytes(data[at - 4 : at])] if at > 0 else b""


def used_colors(palette: bytes, mask: Pixels) -> Palette:
    """The colours that a mask uses, with the indices that stand for each."""
    used: Palette = {}
    for index in np.flatnonzero(np.bincount(mask.ravel())).tolist():
        used.setdefault(tuple(palette[3 * index : 3 * index + 3]), set()).add(index)
    return used
