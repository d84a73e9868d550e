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
    """Returns `fill`, unless it has the wrong number of values for so many channels."""
    if isinstance(fill, tuple) and len(fill) != channels:
        raise ValueError(f"fill has {len(fill)} values, but the images have {channels} channels")
    return fill


class Window(NamedTuple):
    """A plan of what to make of each of n images: which part, at what size, and whether mirrored.

    A geometry op's `plan` gets the window so far, and returns a new one from `crop`, `resize` and
    `mirror`. These work in the coordinates of the result so far, whose height and width are `size`.
    No pixel is touched until the plan is complete, and then only those that it needs are decoded.
    Masks, boxes and points follow the same window.

    Every array has shape (n, 2), with the vertical axis first. Never write to one in place. The
    attributes are carried out in the order in which they are listed.

    Example:
        >>> import numpy as np
        >>> from jaxdata.imaging.window import Window
        >>> window = Window.whole(np.array([[300, 400], [200, 500]]))
        >>> square = window.size.min(axis=1, keepdims=True).repeat(2, axis=1)
        >>> window = window.crop((window.size - square) // 2, square)
        >>> window = window.resize(window.each((64, 64)), "bilinear")
        >>> window.origin.tolist(), window.extent.tolist()
        ([[0, 50], [0, 150]], [[300, 300], [200, 200]])
        >>> window.size.tolist()
        [[64, 64], [64, 64]]

    Attributes:
        origin: The top left corner of the box that is taken from the image.
        extent: That box's size.
        scaled: The size that the box is resampled to.
        offset: The top left corner of the result in the resampled box. It may lie outside.
        size: The result's size.
        flip: Whether the result is mirrored along each axis.
        interpolation: The resampling filter, or None if there has been no `resize`.
        padding: How far the result may reach outside the resampled box.
        fill: The level, or one for each channel, of the pixels outside that box.
    """

    origin: Integers
    extent: Integers
    scaled: Integers
    offset: Integers
    size: Integers
    flip: Flags
    interpolation: str | None = None
    padding: int = 0
    fill: Fill = 0

    @classmethod
    def whole(cls, sizes: Integers) -> Window:
        """The window that leaves images of these heights and widths as they are."""
        zeros = np.zeros(sizes.shape, np.int64)
        return cls(zeros, sizes, sizes, zeros, sizes, np.zeros(sizes.shape, np.bool_))

    def crop(self, corner: Integers, size: Integers) -> Window:
        """Returns the window that keeps `size` pixels from `corner` of each result.

        A crop may reach outside only if the op declares `pads`, and sets `padding` and `fill` with
        `_replace`.

        Args:
            corner: The top and left of each crop, as integers of shape (n, 2).
            size: The height and width of each crop, likewise.
        """
        # Flips happen last, so a crop that follows one is mirrored.
        corner = np.where(self.flip, self.size - corner - size, corner)
        return self._replace(offset=self.offset + corner, size=size)

    def resize(self, size: Integers, interpolation: str) -> Window:
        """Returns the window that resamples each result to `size`.

        Args:
            size: The new heights and widths, as integers of shape (n, 2).
            interpolation: "bilinear", "bicubic" or "nearest".

        Raises:
            ValueError: If the window is already resized or padded. An op that declares
                `resamples = True` is never given such a window.
        """
        checks.one_of("interpolation", interpolation, INTERPOLATIONS)
        if self.interpolation or self.padding:
            raise ValueError("an op that resizes a window must declare `resamples = True`")
        zeros = np.zeros(size.shape, np.int64)
        return Window(self.offset, self.size, size, zeros, size, self.flip, interpolation)

    def mirror(self, axis: int, chosen: Flags) -> Window:
        """Returns the window that mirrors the chosen results.

        Args:
            axis: 0 swaps top and bottom, and 1 swaps left and right.
            chosen: Whether to mirror each image, as booleans of shape (n,).
        """
        flip = self.flip.copy()
        flip[:, axis] ^= chosen
        return self._replace(flip=flip)

    def part(self, rows: slice | Integers) -> Window:
        """The window of only the images at `rows`."""
        return Window._make(
            field[rows] if isinstance(field, np.ndarray) else field for field in self
        )

    def forward(self) -> Values:
        """The (n, 3, 3) matrices that take a point (x, y, 1) of each image to its result."""
        scale = self.scaled / self.extent
        shift = -self.origin * scale - self.offset
        matrices = np.zeros((len(scale), 3, 3))
        matrices[:, [1, 0], [1, 0]] = np.where(self.flip, -scale, scale)
        matrices[:, [1, 0], 2] = np.where(self.flip, self.size - shift, shift)
        matrices[:, 2, 2] = 1
        return matrices

    def backward(self) -> Values:
        """The (n, 3, 3) matrices that take a point (x, y, 1) of each result to its image."""
        scale = self.extent / self.scaled
        matrices = np.zeros((len(scale), 3, 3))
        matrices[:, [1, 0], [1, 0]] = np.where(self.flip, -scale, scale)
        matrices[:, [1, 0], 2] = self.origin + (self.offset + self.size * self.flip) * scale
        matrices[:, 2, 2] = 1
        return matrices

    def shown(self) -> Integers:
        """The box in each result that holds image and not fill, as x0, y0, x1 and y1."""
        edges = np.clip([-self.offset, self.scaled - self.offset], 0, self.size)
        return np.hstack(np.where(self.flip, self.size - edges[::-1], edges)[..., ::-1])

    def at_scale(self, scale: float, size: Extent) -> Window:
        """The same window for a copy of the image at another resolution, such as a smaller mask.

        Args:
            scale: The copy's pixels for each pixel of the image, along a side.
            size: The copy's height and width.
        """
        if scale == 1:
            return self
        rounded = np.floor(np.array(self[:5]) * scale + 0.5).astype(np.int64)
        origin, extent, scaled, offset, sides = rounded
        extent, sides = extent.clip(1, size), sides.clip(1)
        scaled = np.where(self.scaled == self.extent, extent, scaled.clip(1))
        if not self.padding:  # rounding must not push the crop outside the image
            scaled = np.maximum(scaled, sides)
            offset = np.minimum(offset, scaled - sides)
        origin = np.minimum(origin, size - extent)
        return self._replace(origin=origin, extent=extent, scaled=scaled, offset=offset, size=sides)

    def each(self, size: tuple[int, int]) -> Integers:
        """One pair, such as a height and width, repeated into shape (n, 2)."""
        return np.full(self.size.shape, size, np.int64)
