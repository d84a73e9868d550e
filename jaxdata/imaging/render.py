"""Turns a planned window into pixels, one image at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxdata.imaging.picture import Box, Patch, Picture, Pixels, flip
from jaxdata.imaging.resample import FloatBox, resample
from jaxdata.imaging.window import Fill, Window


class Cut(NamedTuple):
    """One image's window in plain Python numbers, which are much cheaper than NumPy's."""

    reads: Box  # the source pixels that the result depends on
    box: FloatBox  # the part of the source that the result shows
    size: tuple[int, int]
    flip: tuple[bool, bool]
    interpolation: str | None  # None where pixels are only copied
    fill: Fill

    def reduction(self) -> int:
        """How much the decoder may shrink the image. The resampler keeps at least 2x to do."""
        if self.interpolation != "bilinear":
            return 1
        top, left, bottom, right = self.box
        scale = min((bottom - top) / self.size[0], (right - left) / self.size[1])
        return next((factor for factor in (8, 4, 2) if scale >= 2 * factor), 1)


def cuts(window: Window) -> list[Cut]:
    origin, extent, scaled, offset, size = window[:5]
    begin = origin + offset * extent / scaled
    end = origin + (offset + size) * extent / scaled
    resampled = (extent != scaled).any(axis=1, keepdims=True)
    reach = (2 * extent // scaled + 3) * resampled  # bicubic, the widest filter, reads this far
    limit = origin + extent
    low = np.minimum(np.maximum(begin.astype(np.int64) - reach, origin), limit)
    high = np.minimum(np.maximum(end.astype(np.int64) + reach, origin), limit)
    fields = (np.hstack([low, high]), np.hstack([begin, end]), size, window.flip, resampled[:, 0])
    return [
        Cut(reads, box, shape, flips, window.interpolation if changes else None, window.fill)
        for reads, box, shape, flips, changes in zip(*(f.tolist() for f in fields), strict=True)
    ]


def read_for(picture: Picture, views: Sequence[Cut]) -> Patch:
    """Decodes, once, all that the `views` of one picture need."""
    box = views[0].reads
    for other in views[1:]:
        top, left, bottom, right = other.reads
        box = min(box[0], top), min(box[1], left), max(box[2], bottom), max(box[3], right)
    return picture.read(box, min(cut.reduction() for cut in views) if picture.reducible else 1)


def paint(cut: Cut, patch: Patch, out: Pixels) -> None:
    pixels, top, left, step = patch.crop(cut.reads)
    y0, x0, y1, x1 = cut.box
    if cut.interpolation is not None:
        box = (y0 - top) / step, (x0 - left) / step, (y1 - top) / step, (x1 - left) / step
        resample(pixels, box, out, cut.interpolation)
    elif pixels.shape == out.shape:
        out[...] = pixels
    else:
        out[...] = checked_fill(cut.fill, out.shape[-1])
        if pixels.size:
            row, column = top - int(y0), left - int(x0)
            out[row : row + pixels.shape[0], column : column + pixels.shape[1]] = pixels
    if cut.flip[0] or cut.flip[1]:
        flip(out, cut.flip[0], cut.flip[1], out)


def painted(cut: Cut, patch: Patch) -> Pixels:
    image = np.empty((*cut.size, patch.pixels.shape[2]), patch.pixels.dtype)
    paint(cut, patch, image)
    return image


def checked_fill(fill: Fill, channels: int) -> Fill:
    if isinstance(fill, tuple) and len(fill) != channels:
        raise ValueError(f"fill has {len(fill)} values, but the images have {channels} channels")
    return fill
