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
_SLACK = 0.05  # how far a box may leave its image and still fit, as a share of the side
_MOST_FIT = 0.5  # the share of boxes that must fit

# A row in one of these formats, times its matrix, gives x0, y0, x1 and y1.
_FORMATS = {
    "xyxy": np.eye(4),
    "yxyx": np.eye(4)[[1, 0, 3, 2]],
    "xywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1.0]]),
    "cxcywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]),
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Boxes(Spatial):
    """A field of bounding boxes, which follow the image through every geometry op.

    An example has float32 (max_count, 4): x0, y0, x1 and y1 in pixels, and then rows of zeros.
    Geometry clips the boxes, and drops those that are left empty, with their labels.

    Example:
        >>> import jaxdata as jd
        >>> import numpy as np
        >>> from jaxdata import fields, ops
        >>> images = np.zeros((8, 100, 100, 3), np.uint8)
        >>> boxes = fields.Boxes([[[0, 0, 10, 10], [20, 40, 30, 20]]] * 8, 2, "xywh")
        >>> source = jd.ArraySource(images, fields={"boxes": boxes, "box_labels": [[3, 7]] * 8})
        >>> batch = jd.Loader(source, [ops.CenterCrop(50)], batch_size=8).host_batches[0]
        >>> batch["boxes"][0].tolist()  # the first box lay outside the crop
        [[0.0, 15.0, 25.0, 35.0], [0.0, 0.0, 0.0, 0.0]]
        >>> batch["box_labels"][0].tolist()
        [7, -1]

    Args:
        column: A column with rows of four numbers, four columns with one of those numbers each,
            or the values themselves for `ArraySource`.
        max_count: The number of rows. An example with more boxes is an error.
        format: How the boxes are stored: "xyxy", "xywh", "cxcywh" or "yxyx".
        fill: `[]` takes a missing value for an image without boxes. By default it is an error.
        relative: Whether the boxes are stored as shares of the image's width and height.
        labels: The keys of the fields that have a value for each box. They are padded with their
            own `fill`, or else with -1. By default it is "box_labels", if the source has that.
    """

    max_count: int = 100
    format: str = "xyxy"
    _: KW_ONLY
    relative: bool = False
    labels: Sequence[str] | None = None
    # The padding of each field of labels, by its key.
    fills: Mapping[str, Any] = dataclasses.field(default_factory=dict, init=False)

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
        """One example's boxes as (n, 4), still in their stored format."""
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
        """Whether each stored row is a box: finite, and with no negative side."""
        with np.errstate(invalid="ignore", over="ignore"):
            corners = (rows @ _FORMATS[self.format]).astype(_FLOAT)
        is_box: Values = np.isfinite(corners).all(1) & (corners[:, 2:] >= corners[:, :2]).all(1)
        return is_box

    def check_against(self, values: Values, sizes: Values, format_option: str) -> None:
        """Raises if most boxes of a sample leave their images, or lie in one pixel.

        The error names the options under which they would fit. `format_option` is what the source
        calls `format`.
        """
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
        """Raises unless each field of labels in `stored` has one value for each box."""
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
            # A turned box moves as its outline, since its bounds would grow with each turn.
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
    padded = np.zeros((count, *rows.shape[1:]), rows.dtype)  # untouched zero pages cost nothing
    padded[: len(rows)] = rows
    if fill:
        padded[len(rows) :] = fill
    return padded
