"""Affine warps of one image, for the rotations and shears that a window cannot express."""

from __future__ import annotations

import math
from typing import NamedTuple

import cv2
import numpy as np

from jaxdata.imaging.pixels import Extent, Pixels, clipped, with_channels
from jaxdata.imaging.window import Fill, checked_fill
from jaxdata.keys import Integers
from jaxdata.system.numeric import Values

Affine = tuple[float, float, float, float, float, float]

_FLAGS = {"nearest": cv2.INTER_NEAREST, "bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}
_OPENCV_TYPES = ("uint8", "uint16", "float32")
_CHANNELS_AT_ONCE = 4


class Warp(NamedTuple):
    """A warp that shows at (x, y) what was at (ax + by + c, dx + ey + f), as Pillow's does.

    Apart from `apply`, its methods mean what those of a `Window` for one image do.
    """

    affine: Affine
    size: Extent
    interpolation: str | None = "nearest"
    fill: Fill = 0

    def part(self, rows: Integers) -> Warp:
        return self

    def forward(self) -> Values:
        return np.linalg.inv(self.backward())

    def backward(self) -> Values:
        return np.reshape([*self.affine, 0.0, 0.0, 1.0], (1, 3, 3))

    def shown(self) -> Values:
        return np.array([[0, 0, *self.size[::-1]]])

    def at_scale(self, scale: float, size: Extent) -> Warp:
        a, b, c, d, e, f = self.affine
        sides = tuple(max(int(side * scale + 0.5), 1) for side in self.size)
        return self._replace(affine=(a, b, c * scale, d, e, f * scale), size=sides)

    def apply(self, image: Pixels) -> Pixels:
        fill = checked_fill(self.fill, image.shape[2])
        fills = fill if isinstance(fill, tuple) else (fill,) * image.shape[2]
        if image.shape[2] > _CHANNELS_AT_ONCE:
            starts = range(0, image.shape[2], _CHANNELS_AT_ONCE)
            parts = (slice(start, start + _CHANNELS_AT_ONCE) for start in starts)
            return np.dstack([self._replace(fill=fills[p]).apply(image[..., p]) for p in parts])
        if image.dtype.name in _OPENCV_TYPES:
            return self._by_opencv(image, fills)
        result = self._by_opencv(image.astype(np.float64), fills)
        if image.dtype.kind in "iu":
            result = clipped(np.rint(result), image.dtype)
        return result.astype(image.dtype)

    def _by_opencv(self, image: Pixels, fills: tuple[int, ...]) -> Pixels:
        a, b, c, d, e, f = self.affine
        # Pillow measures from the corner of a pixel and OpenCV from its centre. The small term
        # settles ties the way that Pillow does.
        shift = -0.5 + 1e-4
        matrix = np.array([[a, b, c + (a + b) / 2 + shift], [d, e, f + (d + e) / 2 + shift]])
        flags = _FLAGS[self.interpolation or "nearest"] | cv2.WARP_INVERSE_MAP
        size = self.size[1], self.size[0]
        return with_channels(
            cv2.warpAffine(image, matrix, size, None, flags, cv2.BORDER_CONSTANT, fills)
        )


def rotation(size: Extent, degrees: float) -> Affine:
    """The affine map of a counter-clockwise rotation about the centre of an image of `size`."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    y, x = size[0] / 2, size[1] / 2
    return cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y
