"""Splits a table's label cells into the tokens that `fields.label` parses."""

from __future__ import annotations

import re

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields import label
from jaxdata.formats.tables.cells import MISSING
from jaxdata.formats.tables.records import title_key
from jaxdata.formats.tables.rows import Coded, Rows, UnlabelledError
from jaxdata.sources.names import Names
from jaxdata.system.texts import canonical

_NUMBERS = re.compile(r"\[?\s*[0-9.]+([\s,;|]+[0-9.]+)*\s*\]?")
_TUPLE = re.compile(r"\(([0-9]+, *)+[0-9]*\)")
_EXPONENT = re.compile(r"[0-9](\.[0-9]+)?[eE]\+[0-9]{2}")  # as numpy.savetxt writes
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_PRINTED_LIST = re.compile(rf"[\[({{](\s*({_QUOTED.pattern})\s*,?)*\s*[\])}}]")
_FLAGS = {"0": 0, "0.0": 0, "false": 0, "1": 1, "1.0": 1, "true": 1}
_MISSING = MISSING - {"none"}  # which may be a class


def parse_labels(
    rows: Rows,
    column: Coded,
    classes: list[str] | None,
    separator: str | None,
    first_label: int = 0,
) -> label.Parsed:
    """The labels of all rows, and the classes. A row without a usable label is an error."""
    cells, known = column.first_rows(), set(classes or ())
    if isinstance(next(iter(cells)), tuple):
        return _for_each_row(_from_class_columns(rows, cells, classes), column)
    if known.isdisjoint(cells) and all(cell.casefold() in _MISSING for cell in cells):
        raise _no_label(rows, 0, UnlabelledError)
    in_brackets = all(cell.startswith("[") and cell.endswith("]") for cell in cells)
    split = [_split(rows, cell, row, known, separator, in_brackets) for cell, row in cells.items()]
    if not classes and separator is None and all(len(parts) == 1 for parts in split):
        _refuse_spaced_tags(rows, {own: cells[own] for (own,) in split if own in cells})
    first_rows = list(cells.values())
    tokens = label.Tokens(split, are_text=True)
    parsed = label.parse(tokens, classes, first_label, lambda n: rows.locate(first_rows[n]))
    if parsed.labels is None:
        raise rows.error(
            "label '-1' is no class; if there are none, pass labeled=False", 0, UnlabelledError
        )
    for number, cause in parsed.faults.items():
        is_title = not (first_rows[number] or rows.label_titles)
        raise rows.error(
            cause + "; if it is a title, set label_column= to it" * is_title, first_rows[number]
        )
    if classes and not known.issuperset(tokens.vocabulary):
        _refuse_if_names(rows, set(np.unique(parsed.labels).tolist()), classes)
    return _for_each_row(parsed, column)


def _for_each_row(parsed: label.Parsed, column: Coded) -> label.Parsed:
    assert parsed.labels is not None
    (labels := parsed.labels[column.codes]).flags.writeable = False
    return label.Parsed(labels, parsed.classes)


def labels_of_folders(rows: Rows, paths: Names, classes: list[str] | None) -> label.Parsed:
    """Labels that take each file's class from the name of the folder that it is in."""
    folders = (column := Coded(path.rpartition("/")[0] for path in paths)).first_rows()
    names, first_rows = [folder.rpartition("/")[2] for folder in folders], list(folders.values())
    if "" in names:
        row = first_rows[names.index("")]
        raise rows.error(f"{paths[row]!r} is in no folder that could be its class", row)
    if len(set(names)) == 1 < len(folders) and not classes:
        raise rows.error(f"every image is in a folder named {names[0]!r}, so that is no class", 0)
    return _for_each_row(
        label.parse(label.Tokens(names), classes, 0, lambda n: rows.locate(first_rows[n])), column
    )


def _from_class_columns(
    rows: Rows, cells: dict[tuple[str, ...], int], classes: list[str] | None
) -> label.Parsed:
    """Label vectors from a column of 0 and 1 for each class."""
    for flags, row in cells.items():
        if bad := [flag for flag in flags if flag.lower() not in _FLAGS]:
            cause = f"a class's column holds 0 or 1, not {bad[0]!r}. For other numbers, use fields="
            raise rows.error(cause, row)
    vectors = np.array([[_FLAGS[flag.lower()] for flag in flags] for flags in cells], np.uint8)
    titles = label.checked_classes(rows.label_titles)
    if titles and not (classes and set(titles).isdisjoint(classes)):
        numbers, classes, _ = label.parse(
            label.Tokens(titles), classes or titles, 0, lambda _: rows.locate(0)
        )
        in_order = np.zeros((len(vectors), len(classes or ())), np.uint8)
        in_order[:, numbers], vectors = vectors, in_order
    return label.Parsed(*label.checked_labels(vectors, len(vectors), classes, rows.file))


def _split(
    rows: Rows, cell: str, row: int, known: set[str], separator: str | None, in_brackets: bool
) -> list[str]:
    """The labels in one cell, which `row` is the first to have."""
    if (cell := canonical(cell)) in known:
        return [cell]
    if cell.casefold() in _MISSING:
        raise _no_label(rows, row)
    if _PRINTED_LIST.fullmatch(cell):
        return [single or double for single, double in _QUOTED.findall(cell)]
    if _TUPLE.fullmatch(cell):
        return re.findall("[0-9]+", cell)
    if _EXPONENT.fullmatch(cell) and float(cell).is_integer():
        return [str(int(float(cell)))]
    inner = cell[1:-1] if in_brackets else cell
    if separator is not None:
        parts = inner.split(separator)
    elif _NUMBERS.fullmatch(cell):
        # "1,000" and "3,0" are also how some places write one number.
        one_number = re.search(r",0\d" if rows.delimiter != ";" else r",0\d|^\d+,0$", cell)
        if one_number or (rows.delimiter == " " and re.search(r"\d\s+\d", cell)):
            raise _ambiguous(rows, cell, row)
        parts = re.split(r"[\s,;|]+", cell.strip("[]"))
    elif re.search(r", |[;|\t]", cell) and not known:
        raise _ambiguous(rows, cell, row)
    else:
        parts = inner.split(",")
    if not (parts := [part.strip() for part in parts if part.strip()]):
        raise _no_label(rows, row)
    return parts


def _refuse_if_names(rows: Rows, labels: set[int], classes: list[str]) -> None:
    """Refuses numbers that may be class names such as "01", whose zeros a spreadsheet dropped."""
    values = {int(name) for name in classes if name.isdecimal()}
    if not labels <= values:
        return
    if moved := [n for n in labels if classes[n].lstrip("0") != str(n).lstrip("0")]:
        raise DataError(
            f"its label {moved[0]} could be the class {classes[moved[0]]!r}, by its place, or a "
            "name without its zeros. Spell the labels as the classes are spelt",
            rows.file,
        )


def _refuse_spaced_tags(rows: Rows, first_rows: dict[str, int]) -> None:
    """Refuses a name that may be several tags: its words are labels, or the title is "tags"."""
    are_tags = [title_key(title) for title in rows.label_titles] == ["tags"]
    for name, row in first_rows.items():
        if len(words := name.split()) > 1 and (are_tags or first_rows.keys() >= set(words)):
            raise _ambiguous(rows, name, row)


def _no_label(rows: Rows, row: int, kind: type[DataError] = DataError) -> Exception:
    cause = (
        f"{rows.paths[row]!r} has no label. For a list without labels, pass labeled=False, or "
        "labels_from_folders=True if its folders are the classes"
    )
    return rows.error(cause, row, kind)


def _ambiguous(rows: Rows, cell: str, row: int) -> Exception:
    columns = ". If these are columns, set label_column=" if rows.delimiter == " " else ""
    return rows.error(
        f"{cell!r} could be one label or several. Set label_separator= to what stands between "
        f"labels, or list the names in classes={columns}",
        row,
    )
