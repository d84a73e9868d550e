"""The values of declared fields, for sources that have them all from the start."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields import Array, Field, Inferred, Text, field_error
from jaxdata.sources.names import Names
from jaxdata.system.numeric import Values, fitted, is_numeric

Column = Values | Names


def settle(
    key: str, field: Field, values: Sequence[Any] | Values, locate: Callable[[int], str]
) -> tuple[Array | Text, Column]:
    """The field with its shape and type, and all of its values. `locate` names one's place."""
    if (whole := _as_one_array(field, values)) is not None:
        return Array(field.column).shaped(whole.shape[1:], whole.dtype), whole
    try:
        settled = field.settled(list(values))
    except DataError as error:
        raise field_error(key, error, locate(_first_fault(field, values))) from None
    converted: list[Any] = []
    for number, value in enumerate(values):
        try:
            converted.append(settled.convert(value))
        except DataError as error:
            raise field_error(key, error, locate(number)) from None
    return settled, Names.of(converted) if isinstance(settled, Text) else np.stack(converted)


def _as_one_array(field: Field, values: Sequence[Any] | Values) -> Values | None:
    """The values if they need no look one by one. An array is not copied, so a map stays one."""
    if not (isinstance(field, Inferred) or (isinstance(field, Array) and field.length is None)):
        return None
    if not isinstance(values, np.ndarray) or not is_numeric(values.dtype):
        return None
    try:
        return fitted(values, getattr(field, "dtype", None) or values.dtype.newbyteorder("="))
    except DataError:
        return None


def _first_fault(field: Field, values: Sequence[Any] | Values) -> int:
    strict = field if isinstance(field, Array) else Array(field.column)
    for number, value in enumerate(values):
        try:
            if value is not None:
                strict.settled([value])
        except DataError:
            return number
    return 0


def take(column: Column, indices: Values) -> Values:
    if isinstance(column, Names):
        return np.array([column[index] for index in indices.tolist()], object)
    return column[indices]


def look_up(item: Any, column: Any) -> Any:
    """A dict's value, also by "outer.inner", or a tuple's by position. None if it is missing."""
    if isinstance(column, list | tuple):
        return [look_up(item, one) for one in column]
    if isinstance(item, tuple | list):
        return item[column] if isinstance(column, int) and 0 <= column < len(item) else None
    if not isinstance(item, Mapping):
        return None
    if column in item:
        return item[column]
    outer, dot, inner = str(column).partition(".")
    return look_up(item.get(outer), inner) if dot else None


def flat_keys(item: Any) -> list[Any]:
    """All that `look_up` can find in `item`."""
    if not isinstance(item, Mapping):
        return list(range(len(item))) if isinstance(item, tuple | list) else []
    return [
        name
        for key, value in item.items()
        for name in (
            [f"{key}.{k}" for k in flat_keys(value)] if isinstance(value, Mapping) else [key]
        )
    ]
