"""Turns the label cells of a list file into numbers."""

from __future__ import annotations

import re
import unicodedata

from jaxdata.keys import Integers
from jaxdata.sources.formats.lists.table import Row, Table
from jaxdata.sources.labels import MAX_CLASSES, padded
from jaxdata.sources.names import canonical

_NUMBER = re.compile(r"\+?([0-9]{1,15})(\.0*)?")
_NUMBERS = re.compile(r"\[?[0-9.]+([\s,;|]+[0-9.]+)*\]?")
_EXPONENT = re.compile(r"[0-9](\.[0-9]+)?[eE]\+[0-9]{2}")  # as numpy.savetxt writes
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "-", "?"}


def parse_labels(
    table: Table, rows: list[Row], classes: list[str] | None, separator: str | None
) -> tuple[Integers, list[str] | None]:
    """Each row's labels, and the classes if labels are names."""
    known = set(classes or ())
    first_rows = {row.label: row for row in reversed(rows)}
    distinct = sorted(first_rows.values())
    tokens = {row.label: _split(table, row, known, separator) for row in distinct}
    lines: dict[str, int] = {}
    for row in distinct:
        for token in tokens[row.label]:
            lines.setdefault(token, row.line)

    numeric = any(map(_NUMBER.fullmatch, lines)) or all(re.match(r"[-+]?\d", t) for t in lines)
    if numeric and not known.intersection(t for t in lines if not _NUMBER.fullmatch(t)):
        by_name = known.issuperset(lines)
    else:
        by_name = True
    if by_name:
        classes = classes or _class_names(table, lines)
        numbers = {name: label for label, name in enumerate(classes)}
        for token, line in lines.items():
            if token not in numbers:
                raise table.error(f"class {token!r} is not among the classes given", line)
    else:
        limit = len(classes) if classes else MAX_CLASSES
        numbers = {token: _number(table, token, line, limit) for token, line in lines.items()}
    places = {label: place for place, label in enumerate(tokens)}
    values = padded([[numbers[token] for token in parts] for parts in tokens.values()])
    return values[[places[row.label] for row in rows]], classes


def _split(table: Table, row: Row, known: set[str], separator: str | None) -> list[str]:
    cell = canonical(row.label)
    if cell in known:
        return [cell]
    if cell.casefold() in _MISSING:
        raise table.error(
            f"{row.path!r} has no label. For a list without labels, pass labeled=False", row.line
        )
    if _EXPONENT.fullmatch(cell) and float(cell).is_integer():
        return [str(int(float(cell)))]
    if separator is not None:
        parts = cell.split(separator)
    elif _NUMBERS.fullmatch(cell):
        # "1,000" and "3,0" are also how some places write one number.
        one_number = re.search(r",0\d" if table.delimiter != ";" else r",0\d|^\d+,0$", cell)
        more_columns = table.delimiter == " " and re.search(r"\d\s+\d", cell)
        if one_number or more_columns:
            raise _ambiguous(table, row)
        parts = re.split(r"[\s,;|]+", cell.strip("[]"))
    elif re.search(r", |[;|\t]", cell) and not known:
        raise _ambiguous(table, row)
    else:
        parts = cell.split(",")
    if not (parts := [part.strip() for part in parts if part.strip()]):
        raise table.error(f"{row.path!r} has no label", row.line)
    return parts


def _ambiguous(table: Table, row: Row) -> Exception:
    return table.error(
        f"{row.label!r} could be one label or several. "
        "Set label_separator= to what stands between labels, or list the names in classes=",
        row.line,
    )


def _number(table: Table, token: str, line: int, limit: int) -> int:
    if (match := _NUMBER.fullmatch(token)) is None:
        raise table.error(
            f"label {token!r} is not a whole number from 0. If labels are names, pass classes=; if "
            "they are measurements, name their column in fields=",
            line,
        )
    if int(match[1]) >= limit:
        raise table.error(f"label {token} is out of range for {limit:,} classes", line)
    return int(match[1])


def _class_names(table: Table, lines: dict[str, int]) -> list[str]:
    spellings: dict[str, str] = {}
    for name, line in lines.items():
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if (other := spellings.setdefault(plain, name)) != name:
            raise table.error(
                f"classes {other!r} and {name!r} differ only in letter case or form. "
                "Spell them alike, or list both in classes=",
                line,
            )
    return sorted(lines)
