"""An opened image, whose size is known and whose pixels may not be decoded yet."""

from __future__ import annotations

import abc
from typing import NamedTuple

from jaxdata.imaging.pixels import Pixels

Box = tuple[int, int, int, int]  # top, left, bottom, right


class Patch(NamedTuple):
    """Decoded pixels and where they lie in the full-size image."""

    pixels: Pixels
    top: int = 0
    left: int = 0
    reduction: int = 1  # full-size pixels for each of these, along a side

    def crop(self, box: Box) -> Patch:
        """The smallest part of this patch that covers `box`."""
        pixels, top, left, reduction = self
        row, column = (box[0] - top) // reduction, (box[1] - left) // reduction
        end_row, end_column = -((top - box[2]) // reduction), -((left - box[3]) // reduction)
        part = pixels[row:end_row, column:end_column]
        return Patch(part, top + row * reduction, left + column * reduction, reduction)


class Picture(abc.ABC):
    """An opened image. Its `height` and `width` are those of the upright image."""

    height: int
    width: int
    format: str  # such as "JPEG", "PNG" or "array"
    reducible = False  # whether `read` can decode at 1/2, 1/4 and 1/8 of the size
    family: object = None  # JPEGs of one family can be decoded together
    marks = b""  # a JPEG's marks, if they were stored with the file
    _encoded: bytes | None = None

    @abc.abstractmethod
    def read(self, box: Box, reduction: int = 1) -> Patch:
        """Decodes a patch that covers at least `box`. Never write to it, since it may be shared.

        `reduction` is 1, or 2, 4 or 8 to shrink a `reducible` picture by that much.
        """

    def pixels(self) -> Pixels:
        """The whole image, as (height, width, channels). Never write to it either."""
        whole = (0, 0, self.height, self.width)
        return self.read(whole).crop(whole).pixels

    def encoded(self) -> bytes | None:
        """The bytes of the image's file, or None if there is none."""
        return self._encoded


class ArrayPicture(Picture):
    """A picture whose pixels are already decoded."""

    def __init__(self, pixels: Pixels, format: str = "array", encoded: bytes | None = None) -> None:
        self._patch = Patch(pixels)
        self.height, self.width = pixels.shape[:2]
        self.format, self._encoded = format, encoded

    def read(self, box: Box, reduction: int = 1) -> Patch:
        return self._patch
