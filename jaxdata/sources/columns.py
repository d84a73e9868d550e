"""Columns of values for declared fields, and how a field learns its shape and type from them.

To *settle* a field is to fix its shape and type. A field is settled from all of its values where a
format has them at hand, and otherwise from a sample of the store's items.
"""

from __future__ import annotations

import abc
import functools
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields import Array, Boxes, Field, Inferred, Json, Text, field_error
from jaxdata.fields.declaration import look_up
from jaxdata.fields.label import Tokens, parse
from jaxdata.fields.stored import PictureField
from jaxdata.keys import Integers
from jaxdata.sources.names import Names
from jaxdata.sources.store import Reads, Store, WholeFiles, columns_of
from jaxdata.sources.stores.files import Files
from jaxdata.system.numeric import Values, fitted, is_numeric
from jaxdata.system.places import Place
from jaxdata.system.sharing import map_sent_by_name

Locate = Callable[[int], str]

_OBJECT = np.dtype(object)


class Lazy:
    """A column whose values are converted on access, since all together would be large."""

    def __init__(self, convert: Callable[[Any], Any], stored: Any) -> None:
        self._convert, self.stored = convert, stored

    def __getitem__(self, index: int) -> Any:
        return self._convert(self.stored[index])


class InFiles(Lazy):
    """A column of masks or other images, with one of `files` for each row."""

    def __init__(self, field: PictureField, files: Files) -> None:
        super().__init__(functools.partial(field.in_files, files), range(files.count))
        self.files = files


class Picked:
    """Some rows of another column. It copies nothing, since that may be a large mapped file."""

    def __init__(self, column: Column, rows: Integers) -> None:
        self.column, self.rows = column, rows

    def __getitem__(self, index: int) -> Any:
        return self.column[int(self.rows[index])]


Column = Values | Names | Lazy | Picked
Settled = dict[str, tuple[Field, Column]]


class Sheet(abc.ABC):
    """A table beside a store, such as a CSV file, with a row for each record.

    Its values are read again when they are needed.

    Attributes:
        key: A cache key that changes with its content, or None if there is none.
    """

    key: object = None

    @property
    @abc.abstractmethod
    def columns(self) -> Sequence[str]: ...

    def has(self, column: Any) -> bool:
        return column in self.columns

    @abc.abstractmethod
    def values(self, column: str, kind: Field | None = None) -> Sequence[Any]:
        """A column's values, as a field of this `kind` would get them."""


def settle(
    kinds: Mapping[str, Field],
    values: Mapping[str, Any],
    locate: Locate,
    root: Place,
    classes: Callable[[], list[str] | None] = lambda: None,
) -> Settled:
    """Returns each field with its shape and type fixed, and the column of its values.

    Args:
        kinds: The declared fields, by key.
        values: Each field's stored values, one for each example.
        locate: Gives an example's place, for errors.
        root: The folder that the paths of masks and other images start from.
        classes: Gives the order in which to number boxes' class names. By default they are sorted.
    """
    settled: Settled = {}
    tied = {name for kind in kinds.values() if isinstance(kind, Boxes) for name in kind.companions}
    for key, kind in kinds.items():
        if isinstance(kind, PictureField):
            settled[key] = kind, _pictures(key, kind, values[key], locate, root)
        elif key in tied and any(map(_holds_names, values[key])):
            settled[key] = _numbered_names(key, kind, values[key], locate, classes())
        else:
            settled[key] = _settle_one(key, kind, values[key], locate)
        if isinstance(kind, Boxes) and kind.companions:
            for number, value in enumerate(values[key]):
                try:
                    kind.check_labels(value, {n: values[n][number] for n in kind.companions})
                except DataError as error:
                    raise field_error(key, error, locate(number)) from None
    return settled


def _holds_names(row: Any) -> bool:
    return isinstance(row, list) and bool(row) and isinstance(row[0], str)


def _numbered_names(
    key: str, kind: Field, values: Any, locate: Locate, classes: list[str] | None
) -> tuple[Field, Column]:
    """Settles a field of boxes' class names, as numbers."""
    labels, classes, _ = parse(Tokens(row or [] for row in values), classes, 0, locate)
    assert labels is not None
    rows = [row[row >= 0] for row in labels.reshape(len(labels), -1)]
    field, column = _settle_one(key, kind, rows, locate)
    return field.changed(classes=classes), column


def _pictures(key: str, field: PictureField, values: Any, locate: Locate, root: Place) -> Lazy:
    """The column of a field of masks or other images: arrays, files' bytes or paths."""
    if isinstance(values, np.ndarray) and values.dtype.kind not in "OU":
        return Lazy(field.convert, values)
    if not any(isinstance(value, str | os.PathLike) for value in values):
        _converted_each(key, field.convert, values, locate)
        return Lazy(field.convert, list(values))
    return InFiles(
        field, Files.named(root, Names.of(_converted_each(key, _as_path, values, locate)))
    )


def _as_path(value: Any) -> str:
    if not (isinstance(value, str | os.PathLike) and (path := os.fspath(value))):
        raise DataError(f"expected a file's path, not {value!r:.60}" if value else "it is missing")
    return path


def _settle_one(key: str, field: Field, values: Any, locate: Locate) -> tuple[Field, Column]:
    if (whole := _as_one_array(field, values)) is not None:
        is_stated = isinstance(field, Array) and field.is_stated
        return Array(field.column).shaped(whole.shape[1:], whole.dtype, is_stated), whole
    try:
        settled = field.settled(list(values))
    except DataError as error:
        raise field_error(key, error, locate(_first_fault(field, values))) from None
    rows = _converted_each(key, settled.convert, values, locate)
    if isinstance(settled, Json):
        return settled, json_column(rows)
    return settled, Names.of(rows) if isinstance(settled, Text) else gathered(rows, settled.dtype)


def json_column(values: Iterable[Any]) -> Lazy:
    """A column held as JSON text, so that workers share it and each access gives a new value."""
    return Lazy(json.loads, Names.of(map(json.dumps, values)))


def _converted_each(
    key: str, convert: Callable[[Any], Any], values: Any, locate: Locate
) -> list[Any]:
    rows = []
    for number, value in enumerate(values):
        try:
            rows.append(convert(value))
        except DataError as error:
            raise field_error(key, error, locate(number)) from None
    return rows


def _as_one_array(field: Field, values: Sequence[Any] | Values) -> Values | None:
    """The values as one array, if they need no check one by one. A mapped array is not copied."""
    if not (isinstance(field, Inferred) or (isinstance(field, Array) and field.length is None)):
        return None
    if not isinstance(values, np.ndarray) or not is_numeric(values.dtype):
        return None
    try:
        return fitted(values, getattr(field, "dtype", None) or values.dtype.newbyteorder("="))
    except DataError:
        return None


def _first_fault(field: Field, values: Sequence[Any] | Values) -> int:
    """The number of the first value that cannot be settled even alone, or else 0."""
    strict = field if isinstance(field, Array) else Array(field.column)
    for number, value in enumerate(values):
        try:
            if value is not None:
                strict.settled([value])
        except DataError:
            return number
    return 0


def take(column: Column, rows: Integers) -> Values:
    """The values at some rows of a column, as an array."""
    if isinstance(column, Picked):
        return take(column.column, column.rows[rows])
    if isinstance(column, np.ndarray):
        return column[rows]
    values = [column[row] for row in rows.tolist()]
    return gathered(values, getattr(values[0], "dtype", _OBJECT) if values else _OBJECT)


def reads_of(column: Column, rows: Integers) -> Reads:
    """The files that some rows of a column are read from."""
    if isinstance(column, Picked):
        return reads_of(column.column, column.rows[rows])
    if isinstance(column, InFiles):
        return [(column.files, rows)]
    array = column.stored if isinstance(column, Lazy) else column
    mapped = map_sent_by_name(array) if isinstance(array, np.ndarray) else None
    return [] if mapped is None else [(WholeFiles([str(mapped.filename)]), rows)]


def gathered(values: Sequence[Any], dtype: np.dtype[Any] = _OBJECT) -> Values:
    """One array with a row for each value. Objects stay whole, even if they are lists."""
    return np.fromiter(values, object, len(values)) if dtype.hasobject else np.array(values, dtype)


def in_order(parts: Iterable[tuple[Integers, Mapping[str, Values]]]) -> dict[str, Values]:
    """Merges (places, columns) pairs into the columns that all have, ordered by place."""
    if len(parts := list(parts)) < 2:
        return dict(parts[0][1]) if parts else {}
    order = np.concatenate([places for places, _ in parts]).argsort()
    keys = [key for key in parts[0][1] if all(key in columns for _, columns in parts)]
    return {key: np.concatenate([columns[key] for _, columns in parts])[order] for key in keys}


def no_such_column(name: Any, columns: Sequence[str], path: object = None) -> DataError:
    return DataError(f"it has no column {name!r}, only {list(columns)}", path)


def settle_by_sample(kinds: Mapping[str, Field], store: Store, path: object) -> dict[str, Field]:
    """Settles the fields that are read with each record, from a sample of the store's items."""
    columns = columns_of(kinds.values())
    items = store.sample(columns) if any(map(store.may_have, columns)) else []
    for column in columns:
        if all(item.get(column) is None for item in items) and column not in store.columns:
            error = no_such_column(column, store.columns, path)
            if store.may_have(column):
                error.add_note("If only a few examples have it, add it with jd.with_fields.")
            raise error
    settled = {}
    for key, kind in kinds.items():
        try:
            settled[key] = kind.settled([look_up(item, kind.column) for item in items])
        except DataError as error:
            raise field_error(key, error, path) from None
    return settled
