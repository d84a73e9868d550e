"""The arrays of one batch, which several threads fill in place."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.imaging.picture import Pixels, aligned_empty
from jaxdata.sources.base import Source

Batch = dict[str, Any]


class Shapes:
    """The shape that each field first had. Every later example must agree with it."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._first: dict[str, tuple[tuple[int, ...], int]] = {}

    def check(self, field: str, shape: tuple[int, ...], index: int) -> None:
        expected, first_index = self._first.setdefault(field, (shape, index))
        if shape == expected:
            return
        if len(shape) == 3 == len(expected):
            advice = (
                "Add an op that gives one size, such as Resize((224, 224)), or CenterCrop(224) "
                "after Resize(256)"
                if shape[:2] != expected[:2]
                else "Set color= on the source"
            )
        else:
            advice = "Give every example the same shape"
        raise DataError(
            f"{field!r} has shape {expected} for {self._source.locate(first_index)}, "
            f"but {shape} for {self._source.locate(index)}. {advice}"
        )


class BatchBuffer:
    """Never reused: a batch that the user holds may share its memory."""

    def __init__(self, rows: int, shapes: Shapes) -> None:
        self._rows, self._shapes = rows, shapes
        self._lock = threading.Lock()
        self._fields: Batch = {}
        self._written: dict[str, set[int]] = {}

    def slot(self, field: str, row: int, shape: tuple[int, ...], dtype: Any, index: int) -> Pixels:
        """Where the example at `index`, in `row`, writes its `field`."""
        self._shapes.check(field, shape, index)
        if field not in self._fields:
            with self._lock:
                if field not in self._fields:
                    self._written[field] = set()
                    self._fields[field] = aligned_empty((self._rows, *shape), np.dtype(dtype))
        array: Pixels = self._fields[field]
        if array.dtype != dtype:
            raise TypeError(f"{field!r} is {array.dtype} for some examples and {dtype} for others")
        self._written[field].add(row)
        return array[row, ...]

    def put(self, field: str, row: int, value: Any, index: int) -> None:
        array = np.asarray(value)
        self.slot(field, row, array.shape, array.dtype, index)[...] = array

    def finish(self) -> Batch:
        for field, rows in self._written.items():
            if len(rows) < self._rows:
                raise DataError(f"only {len(rows)} of a batch's {self._rows} rows have {field!r}")
        return dict(sorted(self._fields.items()))
