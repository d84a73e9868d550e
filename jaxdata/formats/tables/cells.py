"""Turns a table's cells into the values of declared fields, with either decimal mark."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

from jaxdata.errors import DataError
from jaxdata.fields import Array, Field, Inferred, Json, Text, field_error
from jaxdata.fields.stored import PictureField
from jaxdata.formats.tables.rows import Rows
from jaxdata.keys import Integers
from jaxdata.sources.columns import Locate
from jaxdata.system.texts import from_json

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}
DECIMALS = (None, ".", ",")

_Cells = Sequence[str]

_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(([0-9]+|[1-9][0-9]{{0,2}}([{group}][0-9]{{3}})+)([{mark}][0-9]*)?|[{mark}][0-9]+)"
        r"([eE][-+]?[0-9]+)?"
    )
    for mark, group in (".,", ",.")
}
_WORDS = {"true": True, "false": False, "inf": float("inf"), "-inf": -float("inf")}
_CODE = re.compile(r"0[0-9]+")  # a postcode or an id, whose zeros count
_MAX_CELL = 4000  # characters in one number


class MixedColumnError(DataError):
    """A column has numbers and some text."""


def field_values(
    kinds: Mapping[str, Field], rows: Rows, order: Integers | None, decimal: str | None
) -> tuple[dict[str, Field], dict[str, Sequence[Any]], Locate]:
    """Each field's kind and values, and a function that names a row. `order` picks the rows."""

    def locate(number: int) -> str:
        return rows.locate(number if order is None else order[number])

    cells = rows.cells
    if order is not None:
        picked = order.tolist()
        cells = {name: list(map(list(own).__getitem__, picked)) for name, own in cells.items()}
    if (delimiter := rows.delimiter) is None:
        given = {key: _stacked(k, [cells[c] for c in k.columns]) for key, k in kinds.items()}
        return dict(kinds), given, locate
    kinds = {key: _with_kind(key, kind, cells, locate) for key, kind in kinds.items()}
    numeric = [kind for kind in kinds.values() if not isinstance(kind, Text | Json | PictureField)]
    numbers = [cells[column] for kind in numeric for column in kind.columns]
    mark = decimal or _decimal_mark(numbers, delimiter, locate)
    values: dict[str, Sequence[Any]] = {}
    for key, kind in kinds.items():
        if isinstance(kind, Json):
            values[key] = list(map(_as_json, cells[kind.column]))
        elif kind not in numeric:
            values[key] = [cell or kind.fill or "" for cell in cells[kind.column]]
        else:
            parsed = [_parse_column(key, cells[c], mark, locate) for c in kind.columns]
            values[key] = _stacked(kind, parsed)
    return dict(kinds), values, locate


def _stacked(kind: Field, columns: Sequence[Sequence[Any]]) -> Sequence[Any]:
    is_stacked = isinstance(kind.column, list | tuple)
    return list(map(list, zip(*columns, strict=True))) if is_stacked else columns[0]


def _as_json(cell: str) -> Any:
    """A cell's value, if it is JSON or a printed Python list or dict, and otherwise its text."""
    with contextlib.suppress(DataError):
        return from_json(cell)
    with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(cell) if cell.startswith(("[", "{")) else cell or None
    return cell


def _plain(cell: str) -> str:
    return cell.replace("\N{MINUS SIGN}", "-")


def _is_numeric(cell: str) -> bool:
    if cell.startswith(("[", "(")):
        return _parse_list(cell) is not None
    return cell.lower() in _WORDS or any(n.fullmatch(_plain(cell)) for n in _NUMBERS.values())


def _with_kind(key: str, kind: Field, cells: Mapping[Any, _Cells], locate: Locate) -> Field:
    """A field's kind: as it was declared, or else text or numbers, as its cells show."""
    if isinstance(kind.column, list | tuple):
        if isinstance(kind, Text | Json | PictureField):
            raise TypeError(f"field {key!r}: {type(kind).__name__} takes one column")
        return Array(kind.column) if isinstance(kind, Inferred) else kind
    if not isinstance(kind, Inferred):
        return kind
    filled = {row: c for row, c in enumerate(cells[kind.column]) if c.casefold() not in MISSING}
    others = [row for row, cell in filled.items() if not _is_numeric(cell)]
    if 2 * len(others) >= len(filled) or any(map(_CODE.fullmatch, filled.values())):
        return Text(kind.column)
    if others:
        cause = (
            f"{filled[others[0]]!r:.60} is not a number, and most of its column are. Correct it, "
            f"or keep the column as text with fields.Text({kind.column!r})"
        )
        raise field_error(key, MixedColumnError(cause), locate(others[0]))
    return Array(kind.column)


def _decimal_mark(numeric: list[_Cells], delimiter: str, locate: Locate) -> str:
    """The one decimal mark that the numbers allow. "1,250" allows both."""
    telling: dict[str, tuple[int, str]] = {}
    doubtful: dict[str, tuple[int, str]] = {}
    for column in numeric:
        for row, cell in enumerate(column):
            if "." in cell or "," in cell:
                marks = [
                    mark for mark, number in _NUMBERS.items() if number.fullmatch(_plain(cell))
                ]
                if len(marks) == 1:
                    telling.setdefault(marks[0], (row, cell))
                elif marks:
                    doubtful.setdefault("," if "," in cell else ".", (row, cell))
    if len(telling) > 1:
        (_, first), (row, second) = sorted(telling.values())
        raise DataError(f"{second!r} has another decimal mark than {first!r} above", locate(row))
    # Tables that group thousands with points are saved with semicolons.
    if delimiter != ";" and not telling:
        doubtful.pop(".", None)
    for mark, (row, cell) in doubtful.items():
        if mark not in telling:
            raise DataError(
                f'the mark in {cell!r} could be a decimal one or group thousands. Set decimal="." '
                'or decimal=","',
                locate(row),
            )
    return next(iter(telling), ".")


def _parse_column(key: str, column: _Cells, mark: str, locate: Locate) -> list[Any]:
    values: list[Any] = []
    for row, cell in enumerate(column):
        if cell.casefold() in MISSING:
            values.append(None)
        elif (value := _parse(_plain(cell), mark)) is not None:
            values.append(value)
        else:
            cause = f"{cell!r:.60} is not a number with the decimal mark {mark!r}, or a [list]"
            raise field_error(key, DataError(cause), locate(row))
    return values


def _parse(cell: str, mark: str) -> Any:
    if cell.startswith(("[", "(")):
        return _parse_list(cell)
    if len(cell) > _MAX_CELL or not _NUMBERS[mark].fullmatch(cell):
        return _WORDS.get(cell.lower())
    number = cell.replace("," if mark == "." else ".", "").replace(",", ".")
    return int(number) if number.lstrip("+-").isdecimal() else float(number)


def _parse_list(cell: str) -> Any:
    """The numbers in a list, tuple or array as Python or NumPy prints it, or else None."""
    if not re.fullmatch(r"[-+0-9.eE,\s\[\]()]+", cell) or re.search(r"\.\.", cell):
        return None
    if "," not in cell:
        cell = re.sub(r"(?<=[0-9.\]])\s+(?=[-+0-9.\[])", ",", cell)
    try:
        value = ast.literal_eval(cell)
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return None
    return list(value) if isinstance(value, list | tuple) else None  # "(5)" is -5 to accountants
