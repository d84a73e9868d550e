"""Geometry as a plan: crops, one resample and flips, composed before any pixel is decoded."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from jaxdata.keys import Flags, Integers
from jaxdata.system import checks

Fill = int | tuple[int, ...]

# Each filter, and how many pixels it reaches from its centre.
INTERPOLATIONS = {"bilinear": 1, "bicubic": 2, "nearest": 0}


def checked_fill(fill: Fill, channels: int) -> Fill:
    if isinstance(fill, tuple) and len(fill) != channels:
        raise ValueError(f"fill has {len(fill)} values, but the images have {channels} channels")
    return fill


class Window(NamedTuple):
    """What to make of each of n images. Every array is (n, 2): rows, then columns.

    The box at `origin` of size `extent` is resampled to `scaled`. From that, `size` pixels are
    cut at `offset`, with `fill` wherever they lie outside it, and then mirrored by `flip`.
    """

    origin: Integers
    extent: Integers
    scaled: Integers
    offset: Integers
    size: Integers
    flip: Flags
    interpolation: str | None = None
    padding: int = 0  # how far outside they may lie
    fill: Fill = 0

    @classmethod
    def whole(cls, sizes: Integers) -> Window:
        zeros = np.zeros(sizes.shape, np.int64)
        return cls(zeros, sizes, sizes, zeros, sizes, np.zeros(sizes.shape, np.bool_))

    def crop(self, corner: Integers, size: Integers) -> Window:
        # Flips happen last, so a crop that follows one is mirrored.
        corner = np.where(self.flip, self.size - corner - size, corner)
        return self._replace(offset=self.offset + corner, size=size)

    def resize(self, size: Integers, interpolation: str) -> Window:
        checks.one_of("interpolation", interpolation, INTERPOLATIONS)
        if self.interpolation or self.padding:
            raise ValueError("an op that resizes a window must declare `resamples = True`")
        zeros = np.zeros(size.shape, np.int64)
        return Window(self.offset, self.size, size, zeros, size, self.flip, interpolation)

    def mirror(self, axis: int, chosen: Flags) -> Window:
        flip = self.flip.copy()
        flip[:, axis] ^= chosen
        return self._replace(flip=flip)

    def part(self, rows: slice | Integers) -> Window:
        return Window._make(
            field[rows] if isinstance(field, np.ndarray) else field for field in self
        )

    def each(self, size: tuple[int, int]) -> Integers:
        """One size, repeated for every image."""
        return np.full(self.size.shape, size, np.int64)
