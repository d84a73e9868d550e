"""Bounding boxes, and the labels that belong to them."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields.base import Example
from jaxdata.fields.spatial import Marked, Spatial
from jaxdata.imaging import outlines
from jaxdata.imaging.moves import Move
from jaxdata.imaging.pixels import Extent
from jaxdata.system import checks
from jaxdata.system.numeric import Values, fitted

_FLOAT = np.dtype(np.float32)
_SLACK, _MOST_FIT = 0.05, 0.5  # shares: of an image, and of the boxes

# Times a row in that format, each gives x0, y0, x1 and y1.
_FORMATS = {
    "xyxy": np.eye(4),
    "yxyx": np.eye(4)[[1, 0, 3, 2]],
    "xywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1.0]]),
    "cxcywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]),
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Boxes(Spatial):
    """float32 (max_count, 4): x0, y0, x1 and y1 in pixels, and then rows of zeros.

    Geometry clips them, and drops those that are left empty.

    Args:
        column: Holds rows of four numbers. It may be four columns, with one of those each.
        max_count: An example with more is an error.
        format: As they are stored: "xyxy", "xywh", "cxcywh" or "yxyx".
        relative: Whether they are stored as shares of the image's width and height.
        labels: The keys of fields that have a number for each box, and are dropped with it. They
            are filled up with their fill, or else -1. By default "box_labels", if there is one.
        fill: `[]` takes a missing value for an image without boxes.
    """

    max_count: int = 100
    format: str = "xyxy"
    _: KW_ONLY
    relative: bool = False
    labels: Sequence[str] | None = None
    fills: Mapping[str, Any] = dataclasses.field(default_factory=dict, init=False)  # of its labels

    dtype = _FLOAT

    def __post_init__(self) -> None:
        object.__setattr__(self, "max_count", checks.integer("max_count", self.max_count))
        object.__setattr__(self, "shape", (self.max_count, 4))
        checks.one_of("format", self.format, _FORMATS)
        checks.flag("relative", self.relative)
        if self.labels is not None:
            labels = [self.labels] if isinstance(self.labels, str) else list(self.labels)
            object.__setattr__(self, "labels", labels)

    @property
    def companions(self) -> list[str]:
        return list(self.fills)

    def options(self) -> dict[str, Any]:
        return {"max_count": self.max_count, "labels": self.labels and list(self.fills)}

    def _rows(self, value: Any) -> Values:
        is_split = isinstance(self.column, list | tuple) and value is not None
        is_missing = all(one is None for one in value) if is_split else value is None
        if (value := self.fill if is_missing else value) is None:
            raise DataError(
                "its value is missing. If that means no boxes, give fields.Boxes fill=[]"
            )
        rows = fitted(value, np.dtype(np.float64))
        if is_split and not is_missing:
            rows = rows.reshape(len(rows), -1).T
        if rows.size % 4 or (rows.size and rows.shape[1:] not in [(), (4,)]):
            raise DataError(f"it has shape {rows.shape}, and boxes are rows of four numbers")
        return rows.reshape(-1, 4)

    def convert(self, value: Any) -> Values:
        if len(rows := self._rows(value)) > self.max_count:
            raise DataError(f"it has {len(rows)} boxes, more than max_count={self.max_count}")
        if not (is_box := self.are_boxes(rows)).all():
            raise DataError(f"{rows[is_box.argmin()].tolist()} is no box in format={self.format!r}")
        return _padded((rows @ _FORMATS[self.format]).astype(_FLOAT), self.max_count, 0)

    def are_boxes(self, rows: Values) -> Values:
        """For rows as they are stored."""
        with np.errstate(invalid="ignore", over="ignore"):
            corners = (rows @ _FORMATS[self.format]).astype(_FLOAT)
        is_box: Values = np.isfinite(corners).all(1) & (corners[:, 2:] >= corners[:, :2]).all(1)
        return is_box

    def check_against(self, values: Values, sizes: Values, format_option: str) -> None:
        """Raises if most of some examples' boxes leave their images, or lie in one pixel."""
        owners, places = np.nonzero(values.any(axis=2))
        stored = values[owners, places] @ np.linalg.inv(_FORMATS[self.format])
        sides = np.tile(sizes[owners, ::-1], 2)

        def inside(format: str, relative: bool, slack: float = _SLACK) -> float:
            shares = stored @ _FORMATS[format] / (1 if relative else sides)
            is_inside = (shares > -slack) & (shares < 1 + slack)
            is_box = (shares[:, 2:] >= shares[:, :2]).all(1)
            return float((is_inside.all(1) & is_box).mean())

        if not len(stored):
            return
        are_shares = stored.max() <= 1 + _SLACK and (stored % 1).any() and sides.min() > 8
        relative = bool(are_shares or (self.relative and stored.max() < 2))
        options = [f"relative={relative}"] * (relative != self.relative)
        if inside(self.format, relative) < _MOST_FIT:
            fitting = [format for format in _FORMATS if inside(format, relative) == 1]
            options += [f"{format_option}={format!r}" for format in fitting[:1]]
            if not fitting and inside(self.format, relative, 1) < _MOST_FIT:
                raise DataError("most of its boxes lie far outside their images, in any format")
        if options:
            problem = (
                "lie in one pixel" if are_shares and not self.relative else "leave their images"
            )
            raise DataError(f"most of its boxes {problem}. They fit with {', '.join(options)}")

    def check_labels(self, value: Any, stored: Mapping[str, Any]) -> None:
        count = len(self._rows(value))
        for key in self.companions:
            if (own := 0 if stored[key] is None else _count(stored[key])) != count:
                raise DataError(f"it has {count} boxes, but {own} of {key!r}")

    def opened(self, value: Values, size: Extent, exif: bool) -> Values:
        if self.relative:
            if value.max() > 2:
                raise DataError(f"it has relative=True, but reaches to {value.max():g}")
            return value * np.array(2 * (size[1], size[0]), _FLOAT)
        if 0 < value.max() <= 1 and min(size) > 8 and (value % 1).any():
            raise DataError(
                "its boxes all lie in one pixel. If they are shares, pass relative=True"
            )
        return value

    def check(self, value: Values, size: Extent) -> None:
        if value.shape != self.shape:
            raise DataError(f"it has shape {value.shape}, and not {self.shape}. Zeros fill it up")

    def move(
        self, key: str, examples: Sequence[Example], sizes: Sequence[Extent], move: Move
    ) -> None:
        for example, matrix, shown in zip(examples, move.forward(), move.shown(), strict=True):
            boxes = np.asarray(example[key], _FLOAT)
            kept = np.flatnonzero(outlines.is_filled(boxes))
            # The bounds of a turned box would grow with each further turn, and outlast a crop.
            turned = getattr(example[key], "outlines", None)
            if turned is None or not np.array_equal(outlines.bounds(turned), boxes[kept]):
                turned = None
            shapes, is_turned = outlines.moved(boxes[kept], turned, matrix, shown)
            is_left = outlines.is_filled(bounds := outlines.bounds(shapes))
            example[key] = _padded(bounds[is_left], self.max_count, 0)
            if is_turned:
                example[key] = example[key].view(Marked)
                example[key].outlines = shapes[is_left]
            for name, fill in self.fills.items():
                if name in example:
                    labels = np.asarray(example[name])[kept[is_left]]
                    example[name] = _padded(labels, self.max_count, fill)


def _count(value: Any) -> int:
    return len(value if isinstance(value, list) else np.atleast_1d(value))


def _padded(rows: Values, count: int, fill: Any) -> Values:
    padded = np.zeros((count, *rows.shape[1:]), rows.dtype)  # whose unused pages cost nothing
    padded[: len(rows)] = rows
    if fill:
        padded[len(rows) :] = fill
    return padded
