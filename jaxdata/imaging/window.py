"""Geometry as a plan: crops, one resample and flips, composed before any pixel is decoded."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from jaxdata.imaging.pixels import Extent
from jaxdata.keys import Flags, Integers
from jaxdata.system import checks
from jaxdata.system.numeric import Values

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
    padding: int = 0  # how far outside the resampled box the cut may reach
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

    def forward(self) -> Values:
        """For each image, the 3x3 matrix that takes a point's (x, y, 1) to the result."""
        scale = self.scaled / self.extent
        shift = -self.origin * scale - self.offset
        matrices = np.zeros((len(scale), 3, 3))
        matrices[:, [1, 0], [1, 0]] = np.where(self.flip, -scale, scale)
        matrices[:, [1, 0], 2] = np.where(self.flip, self.size - shift, shift)
        matrices[:, 2, 2] = 1
        return matrices

    def backward(self) -> Values:
        """The inverses of `forward`."""
        scale = self.extent / self.scaled
        matrices = np.zeros((len(scale), 3, 3))
        matrices[:, [1, 0], [1, 0]] = np.where(self.flip, -scale, scale)
        matrices[:, [1, 0], 2] = self.origin + (self.offset + self.size * self.flip) * scale
        matrices[:, 2, 2] = 1
        return matrices

    def shown(self) -> Integers:
        """The part of each result that is not fill: x0, y0, x1 and y1."""
        edges = np.clip([-self.offset, self.scaled - self.offset], 0, self.size)
        return np.hstack(np.where(self.flip, self.size - edges[::-1], edges)[..., ::-1])

    def at_scale(self, scale: float, size: Extent) -> Window:
        """The same for an image of `size`, with `scale` pixels for each of the planned one's."""
        if scale == 1:
            return self
        rounded = np.floor(np.array(self[:5]) * scale + 0.5).astype(np.int64)
        origin, extent, scaled, offset, sides = rounded
        extent, sides = extent.clip(1, size), sides.clip(1)
        scaled = np.where(self.scaled == self.extent, extent, scaled.clip(1))
        if not self.padding:  # rounding must not reach outside
            scaled = np.maximum(scaled, sides)
            offset = np.minimum(offset, scaled - sides)
        origin = np.minimum(origin, size - extent)
        return self._replace(origin=origin, extent=extent, scaled=scaled, offset=offset, size=sides)

    def each(self, size: tuple[int, int]) -> Integers:
        """One size, repeated for every image."""
        return np.full(self.size.shape, size, np.int64)
