"""Images of one size that are held in memory."""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt

from jaxdata import checks
from jaxdata.errors import DataError
from jaxdata.imaging.picture import COLORS, ArrayPicture, Picture, Pixels, to_color
from jaxdata.imaging.stack import Paddings, Stack
from jaxdata.keys import Integers
from jaxdata.sources.base import Source
from jaxdata.sources.labels import checked_classes, checked_labels

# Above this, copying whole images to crop them costs more than handling them one by one.
MAX_STACKED_PIXELS = 128 * 128


def checked_pixels(pixels: Pixels, color: str | None, path: object = None) -> Pixels:
    """A stack of images as contiguous uint8 NHWC in `color`."""
    if pixels.dtype != np.uint8:
        raise DataError(
            f"pixels must be uint8, not {pixels.dtype}; scale them to 0..255 and cast them", path
        )
    stack = pixels[..., None] if pixels.ndim == 3 else pixels
    if stack.ndim != 4 or stack.shape[3] > 4:
        raise DataError(
            "each image must be (height, width) or (height, width, 1 to 4 channels), "
            f"not {pixels.shape[1:]}",
            path,
        )
    if not stack.size:
        raise DataError(f"there are no pixels in an array of shape {pixels.shape}", path)
    return np.ascontiguousarray(to_color(stack, color))


class MemorySource(Source):
    """A source whose images are one array."""

    def __init__(self, color: str | None) -> None:
        checks.one_of("color", color, (None, *COLORS))
        self.color, self._paddings = color, Paddings()

    @property
    @abc.abstractmethod
    def _images(self) -> Pixels: ...

    def __len__(self) -> int:
        return len(self._images)

    def picture(self, index: int) -> Picture:
        return ArrayPicture(self._images[index])

    def stack(self, indices: Integers) -> Stack | None:
        stack = Stack(self._images, indices, self._paddings)
        return stack if math.prod(stack.size) <= MAX_STACKED_PIXELS else None


class LoadedSource(MemorySource):
    """Images loaded from files. A pickle holds only the paths, and loads them again when used."""

    _paths: list[str]

    @abc.abstractmethod
    def _load(self) -> Pixels: ...

    @functools.cached_property
    def _images(self) -> Pixels:
        return checked_pixels(self._load(), self.color, self.path)

    def files(self, indices: Integers) -> list[str]:
        return self._paths

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_images"}


class ArraySource(MemorySource):
    """Arrays in memory.

    Args:
        images: uint8, of shape (n, height, width) or (n, height, width, channels).
        labels: Whole numbers from 0, of shape (n,), or (n, k) for several an image.
        classes: Class names in label order.
        color: Converts grey or RGB images to "rgb", "bgr" or "gray".
    """

    def __init__(
        self,
        images: npt.ArrayLike,
        labels: npt.ArrayLike | None = None,
        *,
        classes: Iterable[str] | None = None,
        color: str | None = None,
    ) -> None:
        super().__init__(color)
        self._array = checked_pixels(np.asarray(images), color)
        self.classes = checked_classes(classes)
        if labels is not None:
            self.labels, self.classes = checked_labels(labels, len(self), self.classes)

    @property
    def _images(self) -> Pixels:
        return self._array
