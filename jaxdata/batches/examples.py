"""Gives an example's values to transforms, and puts their results in the batch."""

from __future__ import annotations

import copy
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxdata.batches import unmoved
from jaxdata.batches.buffer import BatchBuffer, shared_key_error
from jaxdata.batches.stacking import Path, as_row, dotted, leaves
from jaxdata.batches.views import View
from jaxdata.errors import DataError
from jaxdata.fields import Json, field_error
from jaxdata.fields.base import Example
from jaxdata.fields.to_original import ORIGINAL_SIZE
from jaxdata.ops.base import Op
from jaxdata.sources.base import Source
from jaxdata.sources.columns import gathered
from jaxdata.system.numeric import Values, as_bytes, is_numeric


class ExampleWriter:
    """Carries one row's plain values through the transforms of every view, and into the batch.

    Declared fields, the label and whatever transforms set always reach the batch. A key that the
    source gives without declaring it does so only if it is in `out.undeclared`.
    """

    def __init__(
        self,
        source: Source,
        views: list[View],
        out: BatchBuffer,
        row: int,
        index: int,
        values: Example,
        size: Sequence[int],
    ) -> None:
        self._source, self._views, self._out = source, views, out
        self._row, self._index, self._size = row, index, size
        self._values = {key: value for key, value in values.items() if key not in out.painted}
        self._reserved = {"index", "mask"}
        if any(view.has_geometry for view in views):
            self._reserved.add(ORIGINAL_SIZE)
            self._values.pop(ORIGINAL_SIZE, None)
        self._written: dict[str, tuple[View, Any]] = {}

    def hand_out(self, size: Sequence[int]) -> Example:
        """The values for one view's transforms, as copies that they may change in place."""
        given: Example = {"index": np.int64(self._index)}  # a NumPy scalar, like the other values
        if self._source.names is not None:
            given["name"] = np.str_(self._source.names[self._index])
        if ORIGINAL_SIZE in self._reserved:
            given[ORIGINAL_SIZE] = np.array(size, np.int32)
        for key, value in self._values.items():
            is_mutable = hasattr(value, "__setitem__") or isinstance(value, tuple)
            given[key] = copy.deepcopy(value) if is_mutable else value
        return given

    def take_back(self, view: View, given: Example, example: Example) -> None:
        """Records what a view's transforms have set, in making `example` out of `given`.

        The image, and the fields that move with it, have been taken out of `example` already.
        """
        for op in view.made_apart:
            if not self._is_declared(op.writes):  # a declared field's kind says whether it moves
                unmoved.refuse_made_apart(op, example, self._size)
        for key, value in example.items():
            if self._is_written(view, key, value, given):
                self._write(view, key, value)

    def finish(self) -> None:
        """Puts the row's values in the batch, once every view is done."""
        kept = {key: value for key, value in self._values.items() if self._is_kept(key)}
        kept |= {key: value for key, (_, value) in self._written.items()}
        if any(view.moves_pixels for view in self._views):
            given = self._out.undeclared & self._values.keys()
            unmoved.refuse_undeclared({key: self._values[key] for key in given}, self._size)
        row: dict[Path, Values] = {}
        for key, whole in kept.items():
            if isinstance(self._source.fields.get(key), Json) and not isinstance(whole, np.ndarray):
                row[key,] = gathered([whole], np.dtype(object)).reshape(())
                continue
            is_wanted = self._is_declared(key) or any(_declares(view, key) for view in self._views)
            for path, value in leaves((key,), whole):
                try:
                    if is_wanted or _is_numbers(value):
                        row[path] = as_row(value, self._declared_type(key))
                    else:
                        self._out.left_out.add(dotted(path))
                except DataError as error:
                    raise field_error(
                        dotted(path), error, self._source.locate(self._index)
                    ) from None
        if row:
            self._out.examples[self._row] = self._index, row

    def _is_declared(self, key: str) -> bool:
        return key == "label" or key in self._source.fields

    def _is_kept(self, key: str) -> bool:
        return self._is_declared(key) or key in self._out.undeclared

    def _declared_type(self, key: str) -> np.dtype[Any] | None:
        return self._source.fields[key].dtype if key in self._source.fields else None

    def _is_written(self, view: View, key: str, value: Any, given: Example) -> bool:
        """Whether a view's transforms count as having set `key`."""
        if key not in given:
            return True
        if key in self._reserved:
            return not np.array_equal(value, (given | self._values)[key])
        if key == "name" and key not in self._values and not _declares(view, key):
            return not _is_same(value, given[key])
        if self._is_declared(key):
            return len(self._views) == 1 or not _is_same(value, self._values[key])
        if _declares(view, key):
            return True
        if is_changed := not _is_untouched(value, self._values[key]):
            self._out.changed.add(key)
        return is_changed

    def _write(self, view: View, key: str, value: Any) -> None:
        if key in self._reserved or any(key in v.own_keys.values() for v in self._views):
            raise ValueError(
                f"a transform sets {key!r}, but a batch has its own {key!r}; use another key"
            )
        if key in self._source.fields:
            self._out.claim(key, view.name)
        if key in self._written and not _is_same(value, self._written[key][1]):
            raise shared_key_error(key, self._written[key][0].name, view.name)
        self._written[key] = view, value


def _declares(view: View, key: str) -> bool:
    """Whether one of the view's ops names `key` as its output."""
    return any(isinstance(op, Op) and op.writes == key for op in view.transforms)


def _is_numbers(value: Any) -> bool:
    """Whether a value holds only numbers. Those that fit no array count, and are refused later."""
    if isinstance(value, list | tuple):
        return all(map(_is_numbers, value))
    return isinstance(value, int) or is_numeric(np.asarray(value).dtype)


def _is_same(first: Any, second: Any) -> bool:
    """Whether two values are equal and of the same kind, such as integers of any width."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(_is_same(first[k], second[k]) for k in first)
    if isinstance(first, list) and isinstance(second, list):  # they may be ragged
        return len(first) == len(second) and all(map(_is_same, first, second))
    first, second = np.asarray(first), np.asarray(second)
    has_nans = first.dtype.kind == second.dtype.kind == "f"
    return first.dtype.kind == second.dtype.kind and np.array_equal(first, second, has_nans)


def _is_untouched(value: Any, original: Any) -> bool:
    """Whether a value equals the original and has exactly its type.

    Objects that hold neither numbers nor text are compared only by type, as they reach no batch.
    """
    if isinstance(value, Mapping) and isinstance(original, Mapping):
        return value.keys() == original.keys() and all(
            _is_untouched(value[k], original[k]) for k in value
        )
    if isinstance(value, list | tuple) and isinstance(original, list | tuple):
        return len(value) == len(original) and all(map(_is_untouched, value, original))
    if hasattr(value, "__array__") and hasattr(original, "__array__"):
        first, second = np.asarray(value), np.asarray(original)
        return first.dtype == second.dtype and (
            first.dtype.hasobject or as_bytes(first) == as_bytes(second)
        )
    is_plain = isinstance(value, numbers.Number | str | bytes)
    return type(value) is type(original) and (not is_plain or _is_same(value, original))
