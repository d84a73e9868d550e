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
    """The pixels that a crop of `size` leaves over along each side. Raises if it does not fit."""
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
    """Resizes to a height and width, or to a shorter side with the same aspect ratio.

    The arithmetic is Pillow's, so shrinking is antialiased.

    Example:
        >>> import numpy as np
        >>> from jaxdata import ops
        >>> image = np.zeros((60, 120, 3), np.uint8)
        >>> ops.Resize(30).map(image).shape, ops.Resize((30, 30)).map(image).shape
        ((30, 60, 3), (30, 30, 3))
        >>> ops.Resize(30, max_size=40).map(image).shape
        (20, 40, 3)

    Args:
        size: The shorter side, or (height, width).
        interpolation: "bilinear", "bicubic" or "nearest".
        max_size: A limit on the longer side, as in torchvision. An image that would exceed it
            gets a shorter side below `size`, which must be one number.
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
    """Resizes to a random shorter side, with the same aspect ratio.

    Follow it with a crop, so that a batch's images have one size.

    Example:
        >>> import numpy as np
        >>> from jaxdata import ops
        >>> image, rng = np.zeros((60, 120, 3), np.uint8), np.random.default_rng(0)
        >>> resize = ops.RandomResize(30, 32)
        >>> sorted({resize.random_map(image, rng).shape for _ in range(50)})
        [(30, 60, 3), (31, 62, 3), (32, 64, 3)]

    Args:
        min_size: The smallest shorter side.
        max_size: The largest shorter side. All from `min_size` to this are equally likely.
        interpolation: "bilinear", "bicubic" or "nearest".
    """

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
    """Resizes to the largest image that fits in `size`, with the same aspect ratio.

    `PadToSize` can then fill up the rest.

    Example:
        >>> import numpy as np
        >>> from jaxdata import ops
        >>> ops.ResizeToFit(40).map(np.zeros((60, 120, 3), np.uint8)).shape
        (20, 40, 3)

    Args:
        size: The longer side, or the (height, width) to fit in.
        interpolation: "bilinear", "bicubic" or "nearest".
    """

    def plan(self, window: Window, draws: Draws) -> Window:
        room = window.each(pair(self.size))
        # Each side's length if the other side fills the room.
        others = window.size * room[:, ::-1] // window.size[:, ::-1]
        return window.resize(np.minimum(room, others).clip(1), self.interpolation)


class ResizeToCover(_Resize):
    """Resizes to the smallest image that covers `size`, with the same aspect ratio.

    A crop to that size then cuts away as little as it can.

    Example:
        >>> import numpy as np
        >>> from jaxdata import ops
        >>> ops.ResizeToCover((40, 48)).map(np.zeros((60, 120, 3), np.uint8)).shape
        (40, 80, 3)

    Args:
        size: The side of a square, or the (height, width), to cover.
        interpolation: "bilinear", "bicubic" or "nearest".
    """

    def plan(self, window: Window, draws: Draws) -> Window:
        wanted = window.each(pair(self.size))
        # Each side's length if the other side is as wanted.
        others = np.rint(window.size / window.size[:, ::-1] * wanted[:, ::-1]).astype(np.int64)
        return window.resize(np.maximum(wanted, others), self.interpolation)


@op
class PadToSize(GeometryOp, Deterministic):
    """Pads an image to at least `size`. A side that is longer stays as it is.

    Example:
        >>> import numpy as np
        >>> from jaxdata import ops
        >>> ops.PadToSize(3).map(np.ones((2, 2), np.uint8))
        array([[1, 1, 0],
               [1, 1, 0],
               [0, 0, 0]], dtype=uint8)

    Args:
        size: The side of a square, or (height, width).
        fill: The padding's level from 0 to 255, or one for each channel.
        center: Whether to pad on all sides, and not only below and to the right.
    """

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
    """Cuts out the centre of an image.

    An image that is smaller than `size` is a `DataError`. Put `Resize` or `PadToSize` first.

    Example:
        >>> import numpy as np
        >>> from jaxdata import ops
        >>> ops.CenterCrop(2).map(np.arange(16, dtype=np.uint8).reshape(4, 4))
        array([[ 5,  6],
               [ 9, 10]], dtype=uint8)

    Args:
        size: The side of a square, or (height, width).
    """

    size: Size

    def _check(self) -> None:
        check_size("size", self.size)

    def plan(self, window: Window, draws: Draws) -> Window:
        size = window.each(pair(self.size))
        return _centered(window, size, _slack(self, window.size, size))


@op
class RandomCrop(SizedOp, Random):
    """Cuts out a part of an image, at a random place.

    An image that is smaller than `size`, even with its padding, is a `DataError`.

    Example:
        >>> import numpy as np
        >>> from jaxdata import ops
        >>> image, rng = np.array([[1, 2, 3, 4]], np.uint8), np.random.default_rng(0)
        >>> crop = ops.RandomCrop((1, 2))
        >>> np.unique([crop.random_map(image, rng)[0] for _ in range(50)], axis=0).tolist()
        [[1, 2], [2, 3], [3, 4]]

    Args:
        size: The side of a square, or (height, width).
        padding: The pixels to add on every side first, such as the usual 4 for CIFAR.
        fill: The padding's level from 0 to 255, or one for each channel.
    """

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
    """Cuts out the centre of an image, as a share of its height and width.

    Follow it with `Resize((height, width))`, so that a batch's images have one size.

    Example:
        >>> import numpy as np
        >>> from jaxdata import ops
        >>> ops.CenterFractionCrop(0.875).map(np.zeros((80, 160, 3), np.uint8)).shape
        (70, 140, 3)

    Args:
        fraction: The share of each side to keep, or two shares for (height, width).
    """

    def plan(self, window: Window, draws: Draws) -> Window:
        size = self._size(window)
        return _centered(window, size, window.size - size)


class RandomFractionCrop(_FractionCrop, Random):
    """Cuts out a share of an image's height and width, at a random place.

    Follow it with `Resize((height, width))`, so that a batch's images have one size.

    Example:
        >>> import numpy as np
        >>> from jaxdata import ops
        >>> image, rng = np.zeros((80, 160, 3), np.uint8), np.random.default_rng(0)
        >>> ops.RandomFractionCrop((0.5, 0.75)).random_map(image, rng).shape
        (40, 120, 3)

    Args:
        fraction: The share of each side to keep, or two shares for (height, width).
    """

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
    """Mirrors an image left to right with probability `p`.

    Example:
        >>> import numpy as np
        >>> from jaxdata import ops
        >>> image = np.array([[1, 2], [3, 4]], np.uint8)
        >>> ops.RandomFlip(p=1).random_map(image, np.random.default_rng(0)).tolist()
        [[2, 1], [4, 3]]

    Args:
        p: The probability of a flip.
    """

    _axis = 1


class RandomVerticalFlip(_Flip):
    """Mirrors an image top to bottom with probability `p`.

    Example:
        >>> import numpy as np
        >>> from jaxdata import ops
        >>> image = np.array([[1, 2], [3, 4]], np.uint8)
        >>> ops.RandomVerticalFlip(p=1).random_map(image, np.random.default_rng(0)).tolist()
        [[3, 4], [1, 2]]

    Args:
        p: The probability of a flip.
    """

    _axis = 0
