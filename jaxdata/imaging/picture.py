"""An opened image: its size now, the pixels of a window later."""

from __future__ import annotations

import abc
import math
from typing import Any, NamedTuple

import cv2
import numpy as np
import numpy.typing as npt

from jaxdata.errors import DataError

Pixels = npt.NDArray[Any]  # height x width x channels
Box = tuple[int, int, int, int]  # top, left, bottom, right

MAX_PIXELS = 250_000_000
COLORS = ("rgb", "bgr", "gray")

_ALIGNMENT = 64  # at which JAX on a CPU takes an array without copying it


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Pixels:
    memory = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory.data, -memory.ctypes.data % _ALIGNMENT)


def check_size(height: int, width: int) -> None:
    if height <= 0 or width <= 0:
        raise DataError(f"the image has no pixels ({width}x{height})")
    if height * width > MAX_PIXELS:
        raise DataError(f"{width}x{height} is more than the limit of {MAX_PIXELS:,} pixels")


class Patch(NamedTuple):
    """Decoded pixels and where they lie in the full-size image."""

    pixels: Pixels
    top: int = 0
    left: int = 0
    reduction: int = 1  # full-size pixels for each of these, along a side

    def crop(self, box: Box) -> Patch:
        """The smallest part of this patch that covers `box`."""
        pixels, top, left, step = self
        row, column = (box[0] - top) // step, (box[1] - left) // step
        part = pixels[row : -((top - box[2]) // step), column : -((left - box[3]) // step)]
        return Patch(part, top + row * step, left + column * step, step)


class Picture(abc.ABC):
    height: int
    width: int
    format: str
    reducible = False  # whether `read` can decode at 1/2, 1/4 and 1/8 of the size

    @abc.abstractmethod
    def read(self, box: Box, reduction: int = 1) -> Patch:
        """Pixels that cover at least `box`. They may be shared: never write to them."""

    def pixels(self) -> Pixels:
        whole = (0, 0, self.height, self.width)
        return self.read(whole).crop(whole).pixels

    def verify(self) -> None:
        """Raises `DataError` for damage that `read` tolerates."""
        return


class ArrayPicture(Picture):
    def __init__(self, pixels: Pixels, format: str = "array") -> None:
        self._patch = Patch(pixels)
        self.height, self.width = pixels.shape[:2]
        self.format = format

    def read(self, box: Box, reduction: int = 1) -> Patch:
        return self._patch


def with_channels(pixels: Pixels) -> Pixels:
    """Restores the channel axis that OpenCV and Pillow drop from grey images."""
    return pixels[..., None] if pixels.ndim == 2 else pixels


def flip(pixels: Pixels, vertical: bool, horizontal: bool, out: Pixels | None = None) -> Pixels:
    """Mirrors along one or both axes, many times faster than copying a reversed NumPy view."""
    return with_channels(cv2.flip(pixels, -1 if vertical and horizontal else int(horizontal), out))


def to_color(pixels: Pixels, color: str | None) -> Pixels:
    """Grey or RGB pixels, of one image or many, in `color`. Alpha is dropped."""
    if color is None:
        return pixels
    if pixels.shape[-1] < 3:
        grey = pixels[..., :1]
        return grey if color == "gray" else np.repeat(grey, 3, axis=-1)
    if color == "rgb":
        return pixels[..., :3]
    rows = pixels.reshape(-1, *pixels.shape[-2:])
    converted = cv2.cvtColor(rows, cv2.COLOR_RGB2GRAY if color == "gray" else cv2.COLOR_RGB2BGR)
    return converted.reshape(*pixels.shape[:-1], -1)
