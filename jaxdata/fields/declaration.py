"""Turns a source's `fields=` into kinds, and finds and converts an example's stored values."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields.base import Field, field_error
from jaxdata.fields.boxes import Boxes
from jaxdata.fields.plain import Array, Inferred
from jaxdata.fields.points import Points

Fields = Iterable[str] | Mapping[str, Any] | None

_RESERVED = ("image", "index", "mask")
_USUAL_BOX_LABELS = "box_labels"


def declared(fields: Fields) -> dict[str, Field]:
    """A source's `fields=` as a kind for each key of the batch."""
    if isinstance(fields, str | Field | set | frozenset) or not isinstance(fields, Iterable | None):
        raise TypeError(f"fields must be a list of columns or a dict of kinds, not {fields!r:.80}")
    pairs = fields.items() if isinstance(fields, Mapping) else [(key, key) for key in fields or ()]
    kinds = {}
    for key, kind in pairs:
        if not isinstance(key, str) or isinstance(kind, type):
            raise TypeError("write fields=['age'] or fields={'age': fields.Array('age')}")
        if key in _RESERVED:
            raise ValueError(
                f"a batch has its own {key!r}, so give the field another key, as in "
                f"fields={{'own_{key}': {key!r}}}"
            )
        kinds[key] = kind.changed() if isinstance(kind, Field) else Inferred(kind)
    return kinds | _boxes_with_labels(kinds)


def _boxes_with_labels(kinds: Mapping[str, Field]) -> dict[str, Field]:
    """The boxes and their fields of labels, tied to each other.

    The labels get their boxes' length, and the boxes learn what pads their labels.
    """
    boxes = {key: kind for key, kind in kinds.items() if isinstance(kind, Boxes)}
    usual = [_USUAL_BOX_LABELS] if len(boxes) == 1 and _USUAL_BOX_LABELS in kinds else []
    tied: dict[str, Field] = {}
    for key, kind in boxes.items():
        fills = {}
        for name in usual if kind.labels is None else kind.labels:
            own = kinds.get(name)
            if isinstance(own, Points) and name not in tied:
                fills[name], tied[name] = 0, own.changed(length=kind.max_count)
                continue
            own = Array(own.column) if isinstance(own, Inferred) else own
            if (
                name in tied
                or not isinstance(own, Array)
                or own.length not in (None, kind.max_count)
            ):
                raise ValueError(
                    f"the labels of {key!r} need a field {name!r} of their own: an Array with no "
                    f"other length than {kind.max_count}"
                )
            fills[name] = -1 if own.fill is None else np.asarray(own.fill).item()
            tied[name] = dataclasses.replace(own, length=kind.max_count, fill=fills[name])
        tied[key] = kind.changed(fills=fills)
    return tied


def refuse_loose_labels(fields: Mapping[str, Field], has_label_lists: bool) -> None:
    """Raises if an array may hold a value for each box, and `labels=` does not say whether it does.

    Once a box is dropped, such values would belong to the wrong boxes.
    """
    boxes = {key: field for key, field in fields.items() if isinstance(field, Boxes)}
    tied = {name for field in boxes.values() for name in field.companions}
    untied = {key: field for key, field in fields.items() if key not in tied}
    loose = [key for key, field in untied.items() if isinstance(field, Array) and field.shape]
    loose += [key for key, field in untied.items() if isinstance(field, Points) and field.shape[2:]]
    for key, field in boxes.items():
        if field.labels is None and loose:
            raise ValueError(
                f"{loose[0]!r} may have a value for each of the {key!r}. If so, give fields.Boxes "
                f"labels={[*field.companions, loose[0]]}, and else labels={field.companions}"
            )
        if field.labels is None and has_label_lists and not field.companions:
            raise ValueError(
                f"the source's labels may be one for each of the {key!r}. If so, declare them as "
                f"the field {_USUAL_BOX_LABELS!r} instead, and else give fields.Boxes labels=[]"
            )


def converted(fields: Mapping[str, Field], stored: Mapping[str, Any]) -> dict[str, Any]:
    """One example's values by their keys, each converted by its field."""
    values = {}
    for key, field in fields.items():
        try:
            values[key] = field.convert(stored[key])
            if isinstance(field, Boxes):
                field.check_labels(stored[key], stored)
        except DataError as error:
            raise field_error(key, error) from None
    return values


def look_up(item: Any, column: Any) -> Any:
    """The value of `column` in an item, or None if it is missing.

    A column is a dict's key, a tuple's position, or a path of those such as "outer.inner". Of a
    list of dicts, the result is the value in each.
    """
    if isinstance(column, list | tuple):
        return [look_up(item, one) for one in column]
    outer, dot, inner = str(column).partition(".")
    if isinstance(item, Mapping):
        if column in item:
            return item[column]
        return look_up(item.get(outer), inner) if dot else None
    if not isinstance(item, tuple | list):
        return None
    if outer.isdecimal():
        value = item[int(outer)] if int(outer) < len(item) else None
        return look_up(value, inner) if dot else value
    if isinstance(column, str) and all(isinstance(one, Mapping) for one in item):
        return [look_up(one, column) for one in item]
    return None


def values_in(item: Any, fields: Mapping[str, Field]) -> dict[str, Any]:
    """The converted values of `fields` in an item."""
    return converted(fields, {key: look_up(item, field.column) for key, field in fields.items()})


def flat_keys(item: Any) -> list[Any]:
    """The columns that `look_up` can find in `item`."""
    if not isinstance(item, Mapping):
        return list(range(len(item))) if isinstance(item, tuple | list) else []
    return [
        name
        for key, value in item.items()
        for name in (
            [f"{key}.{k}" for k in flat_keys(value)] if isinstance(value, Mapping) else [key]
        )
    ]
