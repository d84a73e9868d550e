"""Crops of random area and shape, resized to one size."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from jaxdata import keys
from jaxdata.imaging.window import INTERPOLATIONS, Window
from jaxdata.keys import Draws, Flags, Integers
from jaxdata.ops.base import Random, Range, Size, SizedOp, check_size, op, pair
from jaxdata.system import checks

BOX_TRIES = 10
_DISTORTED_TRIES = 100


def check_box_ranges(scale: Any, ratio: Any) -> None:
    checks.interval("scale", scale, 0, 1)
    checks.interval("ratio", ratio, 1e-3, 1e3)


def box_sides(areas: Integers, draws: Draws, scale: Range, ratio: Range) -> tuple[Draws, Draws]:
    """`BOX_TRIES` heights and widths for each row, of uniform area and log-uniform ratio."""
    area = areas * keys.between(draws[:, :BOX_TRIES], *scale)
    aspect = np.exp(keys.between(draws[:, BOX_TRIES:], math.log(ratio[0]), math.log(ratio[1])))
    return np.rint(np.sqrt(area / aspect)), np.rint(np.sqrt(area * aspect))


def first_fit(heights: Draws, widths: Draws, fits: Flags) -> tuple[Integers, Flags]:
    """The size of each row's first box that fits, and whether there is one."""
    first = np.arange(len(fits)), fits.argmax(axis=1)
    return np.array([heights[first], widths[first]], np.int64).T, fits[first][:, None]


@op
class RandomResizedCrop(SizedOp, Random):
    """Cuts out a box of random area and shape and resizes it, as torchvision's op does.

    If none of ten random boxes fits, it takes the centre, at the nearest ratio that is allowed.

    Example:
        >>> import jaxdata as jd
        >>> from jaxdata import ops
        >>> source = jd.load("photos/train")
        >>> source.sizes()[:2].tolist()
        [[40, 40], [61, 73]]
        >>> crop = ops.RandomResizedCrop(32, scale=(0.25, 1))
        >>> jd.Loader(source, [crop], batch_size=8)[0]["image"].shape
        (8, 32, 32, 3)

    Args:
        size: The side of a square result, or its (height, width).
        scale: The range of the box's share of the image's area.
        ratio: The range of the box's width over its height, which is drawn log-uniformly.
        interpolation: "bilinear", "bicubic" or "nearest".
    """

    size: Size
    _: KW_ONLY
    scale: Range = (0.08, 1.0)
    ratio: Range = (3 / 4, 4 / 3)
    interpolation: str = "bilinear"
    resamples = True
    draws = 2 + 2 * BOX_TRIES

    def _check(self) -> None:
        check_size("size", self.size)
        check_box_ranges(self.scale, self.ratio)
        checks.one_of("interpolation", self.interpolation, INTERPOLATIONS)

    def plan(self, window: Window, draws: Draws) -> Window:
        rows, columns = window.size[:, :1], window.size[:, 1:]
        heights, widths = box_sides(rows * columns, draws[:, 2:], self.scale, self.ratio)
        fits = (heights <= rows) & (widths <= columns) & (heights * widths > 0)
        size, found = first_fit(heights, widths, fits)
        corner = keys.below(draws[:, :2], window.size - size + 1)
        if not found.all():  # take the centre, at the nearest ratio that is allowed
            limits = np.rint(np.hstack([columns / self.ratio[0], rows * self.ratio[1]]))
            size = np.where(found, size, np.minimum(window.size, limits.astype(np.int64).clip(1)))
            corner = np.where(found, corner, (window.size - size) // 2)
        return window.crop(corner, size).resize(window.each(pair(self.size)), self.interpolation)


@op
class RandomDistortedCrop(SizedOp, Random):
    """Cuts out a box as TensorFlow's `sample_distorted_bounding_box` does, and resizes it.

    It draws a uniform ratio, and then a uniform height among those that keep the area within
    `scale`. If none of 100 such boxes will do, it takes the whole image.

    Example:
        >>> import jaxdata as jd
        >>> from jaxdata import ops
        >>> crop = ops.RandomDistortedCrop(32, scale=(0.08, 1), interpolation="bicubic")
        >>> jd.Loader(jd.load("photos/train"), [crop], batch_size=8)[0]["image"].shape
        (8, 32, 32, 3)

    Args:
        size: The side of a square result, or its (height, width).
        scale: The range of the box's share of the image's area: TensorFlow's `area_range`.
        ratio: The range of the box's width over its height: its `aspect_ratio_range`.
        min_covered: A box with a smaller share of the area is drawn again, as under its
            `min_object_covered`.
        interpolation: "bilinear", "bicubic" or "nearest".
    """

    size: Size
    _: KW_ONLY
    scale: Range = (0.05, 1.0)
    ratio: Range = (0.75, 1.33)
    min_covered: float = 0.1
    interpolation: str = "bilinear"
    resamples = True
    draws = 2 + 2 * _DISTORTED_TRIES

    def _check(self) -> None:
        check_size("size", self.size)
        check_box_ranges(self.scale, self.ratio)
        checks.number("min_covered", self.min_covered, 0, 1)
        checks.one_of("interpolation", self.interpolation, INTERPOLATIONS)

    def plan(self, window: Window, draws: Draws) -> Window:
        rows, columns = window.size[:, :1], window.size[:, 1:]
        least, most = (share * rows * columns for share in self.scale)
        aspect = keys.between(draws[:, 2 : 2 + _DISTORTED_TRIES], *self.ratio)
        tallest = np.minimum(np.rint(np.sqrt(most / aspect)), np.floor((columns + 0.5) / aspect))
        tallest = np.minimum(tallest, rows)
        shortest = np.minimum(np.rint(np.sqrt(least / aspect)), tallest)
        heights = shortest + np.floor(draws[:, -_DISTORTED_TRIES:] * (tallest - shortest + 1))
        heights += heights * np.rint(heights * aspect) < least  # rounding may cross a limit
        heights -= heights * np.rint(heights * aspect) > most
        widths = np.rint(heights * aspect)
        area = heights * widths
        fits = (area >= least) & (area <= most) & (area > 0) & (heights <= rows)
        fits &= (widths <= columns) & (area >= self.min_covered * rows * columns)
        size, found = first_fit(heights, widths, fits)
        size = np.where(found, size, window.size)
        # TensorFlow never draws the last corner that would fit.
        corner = keys.below(draws[:, :2], window.size - size)
        return window.crop(corner, size).resize(window.each(pair(self.size)), self.interpolation)
