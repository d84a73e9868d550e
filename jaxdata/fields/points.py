"""Keypoints."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields.base import Example
from jaxdata.fields.spatial import Spatial
from jaxdata.imaging.moves import Move
from jaxdata.imaging.pixels import Extent
from jaxdata.system.numeric import Values, fitted

_FLOAT = np.dtype(np.float32)
_INWARDS = 1e-3  # pixels. A point on the line between two pixels belongs to the later one


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Points(Spatial):
    """A field of keypoints, which follow the image through every geometry op.

    An example has float32 (..., 3): x, y and visibility. A point that leaves the image becomes
    zeros. Coordinates are continuous, as those of boxes are, so a flip gives `width - x`.

    Example:
        >>> import jaxdata as jd
        >>> import numpy as np
        >>> from jaxdata import fields, ops
        >>> images = np.zeros((8, 50, 100, 3), np.uint8)
        >>> eyes = fields.Points([[[30, 10], [60, 12]]] * 8, flip_pairs=[(0, 1)])
        >>> source = jd.ArraySource(images, fields={"eyes": eyes})
        >>> batch = jd.Loader(source, [ops.RandomFlip(1)], batch_size=8).host_batches[0]
        >>> batch["eyes"][0].tolist()  # mirrored, and swapped
        [[40.0, 12.0, 1.0], [70.0, 10.0, 1.0]]

    Args:
        column: A column, or the values themselves for `ArraySource`. A value is rows of x and y,
            with or without a visibility, or COCO's flat list of all three.
        fill: `[]` takes a missing value for an example with no visible point. By default it is an
            error.
        flip_pairs: The pairs of points, such as left and right eye, that a flip swaps.
    """

    _: KW_ONLY
    flip_pairs: Sequence[Sequence[int]] = ()
    length: int | None = dataclasses.field(default=None, init=False)  # set if they belong to boxes
    relative: bool = dataclasses.field(default=False, init=False)  # stored as shares, as by YOLO
    shape: tuple[int, ...] = dataclasses.field(default=(), init=False)

    dtype: Any = dataclasses.field(default=_FLOAT, init=False)

    def __post_init__(self) -> None:
        pairs = np.array(self.flip_pairs if len(self.flip_pairs) else np.zeros((0, 2), int))
        is_valid = pairs.dtype.kind in "iu" and pairs.shape[1:] == (2,) and (pairs >= 0).all()
        if not is_valid or len(np.unique(pairs)) < pairs.size:
            raise ValueError(f"flip_pairs must pair different points' numbers: {self.flip_pairs}")
        object.__setattr__(self, "flip_pairs", pairs.tolist())

    def options(self) -> dict[str, Any]:
        return {"flip_pairs": self.flip_pairs}

    def settled(self, values: Sequence[Any]) -> Points:
        present = (self._rows(value) for value in values if value is not None)
        if (first := next((rows for rows in present if rows.size), None)) is None:
            raise DataError("no example has any points")
        if np.max(self.flip_pairs, initial=0) >= first.shape[-2]:
            raise ValueError(f"flip_pairs names a point past the {first.shape[-2]} that there are")
        return self.changed(shape=(self.length, *first.shape[1:]) if self.length else first.shape)

    def _rows(self, value: Any) -> Values:
        """One example's points as (..., 3). A point that is not finite becomes zeros."""
        rows = fitted(value, self.dtype)
        if rows.size and rows.ndim == 1 + bool(self.length) and not rows.shape[-1] % 3:
            rows = rows.reshape(*rows.shape[:-1], -1, 3)
        if rows.size and (rows.ndim < 2 + bool(self.length) or rows.shape[-1] not in (2, 3)):
            raise DataError(f"it has shape {rows.shape}, and points are rows of 2 or 3 numbers")
        if rows.shape[-1:] == (2,):
            rows = np.concatenate([rows, np.ones_like(rows[..., :1])], -1)
        return np.where(np.isfinite(rows).all(-1, keepdims=True), rows, 0)

    def convert(self, value: Any) -> Values:
        if (value := self.fill if value is None else value) is None:
            raise DataError("its value is missing. If that means none, give fields.Points fill=[]")
        rows, padded = self._rows(value), np.zeros(self.shape, self.dtype)
        has_room = self.length and len(rows) <= self.length and rows.shape[1:] == self.shape[1:]
        if rows.size and not (has_room or rows.shape == self.shape):
            raise DataError(f"it has shape {rows.shape} here, and {self.shape} for other examples")
        padded[: len(rows)] = rows if rows.size else 0
        return padded

    def opened(self, value: Values, size: Extent, exif: bool) -> Values:
        if self.relative:
            return value * np.array([size[1], size[0], 1], self.dtype)
        places = value[value[..., 2] > 0, :2]
        if len(places) > 1 and 0 < places.max() <= 1 and min(size) > 8 and (places % 1).any():
            raise DataError("its points all lie in one pixel. Multiply shares by the image's size")
        return value

    def check(self, value: Values, size: Extent) -> None:
        if value.shape != self.shape:
            raise DataError(f"it has shape {value.shape}, and not {self.shape}")

    def move(
        self, key: str, examples: Sequence[Example], sizes: Sequence[Extent], move: Move
    ) -> None:
        swapped = np.arange(self.shape[-2])
        for left, right in self.flip_pairs:
            swapped[[left, right]] = right, left
        for example, size, matrix, shown in zip(
            examples, sizes, move.forward(), move.shown(), strict=True
        ):
            points, (linear, shift) = np.array(example[key], self.dtype), np.hsplit(matrix[:2], [2])
            places = points[..., :2].astype(float)
            within = (places + np.where(places == size[::-1], -_INWARDS, _INWARDS)) @ linear.T
            within += shift[:, 0]
            is_shown = ((within >= shown[:2]) & (within < shown[2:])).all(-1) & (points[..., 2] > 0)
            points[..., :2] = places @ linear.T + shift[:, 0]
            points[~is_shown] = 0
            example[key] = points[..., swapped, :] if np.linalg.det(linear) < 0 else points
