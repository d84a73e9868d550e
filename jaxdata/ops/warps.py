"""Turns, shears and shifts."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY

import numpy as np

from jaxdata.imaging.pixels import Extent, Pixels
from jaxdata.imaging.warp import Warp
from jaxdata.imaging.window import INTERPOLATIONS, Fill
from jaxdata.keys import Draws
from jaxdata.ops.base import Random, Range, check_fill, op
from jaxdata.system import checks

_MAX_SHEAR = 89.9


@op
class RandomAffine(Random):
    """Turns, shifts, scales and shears an image about its centre, as torchvision's op does.

    The image keeps its size. With `degrees` alone, this is a random rotation.

    Example:
        >>> import numpy as np
        >>> from jaxdata import ops
        >>> white = np.full((4, 4), 255, np.uint8)
        >>> turn = ops.RandomAffine(degrees=(45, 45))
        >>> turn.random_map(white, np.random.default_rng(0))
        array([[  0, 255, 255,   0],
               [255, 255, 255, 255],
               [255, 255, 255, 255],
               [  0, 255, 255,   0]], dtype=uint8)

    Args:
        degrees: A range of clockwise angles, or x for (-x, x).
        translate: The largest shifts, as shares of the (width, height).
        scale: A range of factors.
        shear: A range of angles along x, or x for (-x, x). Four numbers add a range along y.
        interpolation: "nearest", "bilinear" or "bicubic".
        fill: The level from 0 to 255 of what is uncovered, or one for each channel.
    """

    degrees: float | Range
    translate: Range | None = None
    scale: Range | None = None
    shear: float | tuple[float, ...] | None = None
    _: KW_ONLY
    interpolation: str = "nearest"
    fill: Fill = 0
    draws = 6
    honours_fields = True

    def _check(self) -> None:
        checks.interval("degrees", _range(self.degrees), -math.inf)
        if not (self.translate is None or np.shape(self.translate) == (2,)):
            raise TypeError(f"translate must be a pair of shares, not {self.translate!r}")
        for share in self.translate or ():
            checks.number("translate", share, 0, 1)
        checks.interval("scale", (1, 1) if self.scale is None else self.scale, 1e-6)
        for shear in self._shears:
            checks.interval("shear", shear, -_MAX_SHEAR, _MAX_SHEAR)
        checks.one_of("interpolation", self.interpolation, INTERPOLATIONS)
        check_fill(self.fill)

    @property
    def _shears(self) -> list[tuple[float, ...]]:
        limits = _range(self.shear or 0)
        return [limits[:2], limits[2:] or (0, 0)]

    def moves(self, size: Extent, draws: Draws) -> list[Warp]:
        reach = np.multiply(self.translate or 0, size[::-1]).tolist()
        ranges = [_range(self.degrees), *self._shears, self.scale or (1, 1), *map(_range, reach)]
        *angles, scale, right, down = (
            low + draw * (high - low)
            for draw, (low, high) in zip(draws.tolist(), ranges, strict=True)
        )
        turn, along_x, along_y = map(math.radians, angles)
        cos, sin = math.cos(turn), math.sin(turn)
        tan_x, tan_y = math.tan(along_x), math.tan(along_y)
        # The matrix maps the result to the input: it undoes the turn, the y shear and the x shear.
        d, e = tan_y * cos - sin, tan_y * sin + cos
        a, b, d, e = (value / scale for value in (cos + tan_x * d, sin + tan_x * e, d, e))
        x, y = size[1] / 2, size[0] / 2
        new_x, new_y = x + round(right), y + round(down)
        affine = a, b, x - a * new_x - b * new_y, d, e, y - d * new_x - e * new_y
        return [Warp(affine, size, self.interpolation, self.fill)]

    def apply(self, image: Pixels, draws: Draws) -> Pixels:
        return self.moves(image.shape[:2], draws)[0].apply(image)


def _range(limits: float | tuple[float, ...]) -> tuple[float, ...]:
    if isinstance(limits, tuple):
        return limits
    return -checks.number("a range's end", limits), limits


@op
class RandomQuarterTurn(Random):
    """Turns an image counter-clockwise by a random multiple of 90 degrees.

    An odd number of turns swaps the height and width, so crop to a square for a batch of one size.

    Example:
        >>> import numpy as np
        >>> from jaxdata import ops
        >>> image = np.array([[1, 2, 3], [4, 5, 6]], np.uint8)
        >>> ops.RandomQuarterTurn([1]).random_map(image, np.random.default_rng(0)).tolist()
        [[3, 6], [2, 5], [1, 4]]

    Args:
        turns: The numbers of quarter turns to choose from, each from -3 to 3.
    """

    turns: tuple[int, ...] = (0, 1, 2, 3)
    draws = 1
    honours_fields = True

    def _check(self) -> None:
        if not (isinstance(self.turns, tuple) and self.turns):
            raise TypeError(f"turns must be a list of integers, not {self.turns!r}")
        for count in self.turns:
            if checks.integer("turns", count, -3) > 3:
                raise ValueError(f"turns count quarters, from -3 to 3, not {count}")

    def _count(self, draws: Draws) -> int:
        return self.turns[int(draws[0] * len(self.turns))] % 4

    def moves(self, size: Extent, draws: Draws) -> list[Warp]:
        height, width = size
        return [
            [],
            [Warp((0, -1, width, 1, 0, 0), (width, height), None)],
            [Warp((-1, 0, width, 0, -1, height), size, None)],
            [Warp((0, 1, 0, -1, 0, height), (width, height), None)],
        ][self._count(draws)]

    def apply(self, image: Pixels, draws: Draws) -> Pixels:
        for warp in self.moves(image.shape[:2], draws):
            image = warp.apply(image)
        return image
