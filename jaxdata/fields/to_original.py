"""The matrix that maps a point of a result back to the stored image, for `geometry=True`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxdata.fields.base import Example
from jaxdata.fields.spatial import Spatial
from jaxdata.imaging.moves import Move
from jaxdata.imaging.pixels import Extent
from jaxdata.imaging.window import Window
from jaxdata.system.numeric import Values

TO_ORIGINAL, ORIGINAL_SIZE = "to_original", "original_size"
HOW_TO_UPDATE = (
    "set it to `to_original @ back`, where the 3x3 matrix `back` takes (x, y, 1) from the "
    "transform's result to its input"
)


class ToOriginal(Spatial):
    """A field with a (2, 3) matrix, which takes a result's (x, y, 1) to the original's (x, y)."""

    shape = (2, 3)
    dtype = np.dtype(np.float32)

    def convert(self, value: Any) -> Values:
        return np.asarray(value, self.dtype)

    def opened(self, value: Values, size: Extent, exif: bool) -> Values:
        return value

    def move(
        self, key: str, examples: Sequence[Example], sizes: Sequence[Extent], move: Move
    ) -> None:
        for example, backward in zip(examples, move.backward(), strict=True):
            example[key] = (example[key] @ backward).astype(self.dtype)


def to_original(windows: Sequence[Window]) -> Values:
    """The matrices for images that have gone through these windows in turn."""
    product = functools.reduce(np.matmul, (window.backward() for window in windows))
    return product[:, :2].astype(ToOriginal.dtype)


def check_moved(before: Example, after: Example, transform: str) -> None:
    """Raises if a user's transform has changed the image's size, and not the matrix."""
    is_resized = before["image"].shape[:2] != after["image"].shape[:2]
    if is_resized and np.array_equal(before[TO_ORIGINAL], after[TO_ORIGINAL]):
        raise ValueError(
            f"{transform} changes the image's size, and leaves {TO_ORIGINAL!r} as it was. Use "
            f"jaxdata's ops for that, or {HOW_TO_UPDATE}"
        )
