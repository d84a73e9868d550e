"""Resizing, cropping and flipping."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import ClassVar

import numpy as np

from jaxdata import keys
from jaxdata.errors import DataError
from jaxdata.imaging.window import INTERPOLATIONS, Fill, Window
from jaxdata.keys import Draws, Integers
from jaxdata.ops.base import (
    Deterministic,
    GeometryOp,
    Op,
    Random,
    Size,
    SizedOp,
    check_fill,
    check_size,
    op,
    pair,
)
from jaxdata.system import checks


def _with_shorter_side(size: Integers, side: int | Integers) -> Integers:
    return size * side // size.min(axis=1, keepdims=True)


def _slack(crop: Op, room: Integers, size: Integers, padding: int = 0) -> Integers:
    slack = room + 2 * padding - size
    if slack.min() < 0:
        height, width = room[slack.min(axis=1).argmin()]
        raise DataError(
            f"{crop} does not fit in an image {width} wide and {height} high; "
            f"put Resize({size.max()}) before it"
        )
    return slack


def _centered(window: Window, size: Integers, slack: Integers) -> Window:
    return window.crop(np.rint(slack / 2).astype(np.int64), size)  # as torchvision rounds


@op
class _Resize(GeometryOp, Deterministic):
    size: Size
    _: KW_ONLY
    interpolation: str = "bilinear"
    resamples = True

    def _check(self) -> None:
        check_size("size", self.size)
        checks.one_of("interpolation", self.interpolation, INTERPOLATIONS)


@op
class Resize(_Resize):
    """Resizes to (height, width) or, given one number, to that shorter side.

    An image whose longer side would then exceed `max_size` gets that longer side instead, as in
    torchvision. The arithmetic is Pillow's, so shrinking is antialiased.
    """

    _: KW_ONLY
    max_size: int | None = None

    def _check(self) -> None:
        super()._check()
        if self.max_size is not None:
            if isinstance(self.size, tuple):
                raise ValueError(
                    "max_size goes with one number for size, which is the shorter side"
                )
            checks.integer("max_size", self.max_size, self.size + 1)

    @property
    def fixed_size(self) -> tuple[int, int] | None:
        return self.size if isinstance(self.size, tuple) else None

    def plan(self, window: Window, draws: Draws) -> Window:
        if isinstance(self.size, tuple):
            return window.resize(window.each(self.size), self.interpolation)
        size = _with_shorter_side(window.size, self.size)
        if self.max_size is not None:
            longer = size.max(axis=1, keepdims=True)
            size = (size * np.minimum(longer, self.max_size) // longer).clip(1)
        return window.resize(size, self.interpolation)


@op
class RandomResize(GeometryOp, Random):
    """Resizes to a shorter side drawn uniformly from `min_size` to `max_size`, both included."""

    min_size: int
    max_size: int
    _: KW_ONLY
    interpolation: str = "bilinear"
    resamples = True
    draws = 1

    def _check(self) -> None:
        checks.integer("max_size", self.max_size, checks.integer("min_size", self.min_size))
        checks.one_of("interpolation", self.interpolation, INTERPOLATIONS)

    def plan(self, window: Window, draws: Draws) -> Window:
        side = self.min_size + keys.below(draws, self.max_size - self.min_size + 1)
        return window.resize(_with_shorter_side(window.size, side), self.interpolation)


class ResizeToFit(_Resize):
    """Resizes, with the same aspect ratio, to the largest image that fits in `size`.

    Given one number, that is the longer side. `PadToSize` can then fill up the other.
    """

    def plan(self, window: Window, draws: Draws) -> Window:
        room = window.each(pair(self.size))
        others = window.size * room[:, ::-1] // window.size[:, ::-1]  # where the other side fits
        return window.resize(np.minimum(room, others).clip(1), self.interpolation)


class ResizeToCover(_Resize):
    """Resizes, with the same aspect ratio, to the smallest image that covers `size`.

    A crop to that size then cuts away the least.
    """

    def plan(self, window: Window, draws: Draws) -> Window:
        wanted = window.each(pair(self.size))
        others = np.rint(window.size / window.size[:, ::-1] * wanted[:, ::-1]).astype(np.int64)
        return window.resize(np.maximum(wanted, others), self.interpolation)


@op
class PadToSize(GeometryOp, Deterministic):
    """Adds `fill` below and to the right, or all around with `center`. A longer side stays."""

    size: Size
    _: KW_ONLY
    fill: Fill = 0
    center: bool = False
    pads = True

    def _check(self) -> None:
        check_size("size", self.size)
        check_fill(self.fill)
        checks.flag("center", self.center)

    def plan(self, window: Window, draws: Draws) -> Window:
        size = np.maximum(window.size, pair(self.size))
        before = (size - window.size) // 2 * self.center
        return window.crop(-before, size)._replace(padding=max(pair(self.size)), fill=self.fill)


@op
class CenterCrop(SizedOp, Deterministic):
    """Cuts out the centre."""

    size: Size

    def _check(self) -> None:
        check_size("size", self.size)

    def plan(self, window: Window, draws: Draws) -> Window:
        size = window.each(pair(self.size))
        return _centered(window, size, _slack(self, window.size, size))


@op
class RandomCrop(SizedOp, Random):
    """Cuts out a random part, after adding `padding` pixels of `fill` on every side."""

    size: Size
    _: KW_ONLY
    padding: int = 0
    fill: Fill = 0
    draws = 2

    def _check(self) -> None:
        check_size("size", self.size)
        checks.integer("padding", self.padding, 0)
        check_fill(self.fill)

    @property
    def pads(self) -> bool:
        return self.padding > 0

    def plan(self, window: Window, draws: Draws) -> Window:
        size = window.each(pair(self.size))
        slack = _slack(self, window.size, size, self.padding)
        corner = keys.below(draws, slack + 1) - self.padding
        return window.crop(corner, size)._replace(padding=self.padding, fill=self.fill)


@op
class _FractionCrop(GeometryOp):
    fraction: float | tuple[float, float]

    def _check(self) -> None:
        shares = [checks.number("fraction", share, 0, 1) for share in pair(self.fraction)]
        if len(shares) != 2 or not all(shares):
            raise ValueError(f"fraction must be above 0, or two such numbers: {self.fraction}")

    def _size(self, window: Window) -> Integers:
        size: Integers = np.rint(window.size * pair(self.fraction)).astype(np.int64).clip(1)
        return size


class CenterFractionCrop(_FractionCrop, Deterministic):
    """Cuts out the central `fraction` of each side. Follow it with `Resize((height, width))`."""

    def plan(self, window: Window, draws: Draws) -> Window:
        size = self._size(window)
        return _centered(window, size, window.size - size)


class RandomFractionCrop(_FractionCrop, Random):
    """Cuts out `fraction` of each side, anywhere. Follow it with `Resize((height, width))`."""

    draws = 2

    def plan(self, window: Window, draws: Draws) -> Window:
        size = self._size(window)
        return window.crop(keys.below(draws, window.size - size + 1), size)


@op
class _Flip(GeometryOp, Random):
    p: float = 0.5
    _axis: ClassVar[int]
    only_flips = True
    draws = 1

    def _check(self) -> None:
        checks.number("p", self.p, 0, 1)

    def plan(self, window: Window, draws: Draws) -> Window:
        return window.mirror(self._axis, draws[:, 0] < self.p)


class RandomFlip(_Flip):
    """Mirrors left and right with probability `p`."""

    _axis = 1


class RandomVerticalFlip(_Flip):
    """Turns top to bottom with probability `p`."""

    _axis = 0
