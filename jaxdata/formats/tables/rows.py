"""Decides which of a table's columns hold the paths and the labels, and gathers its rows.

The rows are held a column at a time, since millions of Python objects would take gigabytes.
"""

from __future__ import annotations

import collections
import dataclasses
import itertools
import json
import operator
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields.declaration import flat_keys, look_up
from jaxdata.formats.tables.records import (
    LABEL_TITLES,
    PATH_TITLES,
    Chunk,
    ColumnName,
    Records,
    Wanted,
    is_label_title,
    read_lines,
    stripped,
    title_key,
)
from jaxdata.keys import Integers
from jaxdata.sources.file_names import is_example
from jaxdata.sources.names import Names, encode
from jaxdata.system.places import Place
from jaxdata.system.secrets import without_secrets
from jaxdata.system.texts import canonical, from_json

_ROW_TITLES = re.compile(r"unnamed\d*|index")
_ID_TITLES = re.compile(r"unnamed\d*|row|n[or]?|.*(id|index|idx|number)")
_BOX_TITLES = re.compile(r"(b?box)?([xy](min|max)|[xy][12])|bbox(es)?|boxes")
CLASS_COLUMNS = "_classes.csv"  # Roboflow's, with a column for each class
_TOO_MANY_TO_BE_CLASSES = 50  # rows, if each has a label of its own
_LONGEST_CLASS_NUMBER = 5
PATH_KEY = "file_name"  # in the metadata of Hugging Face's folders


class UnlabelledError(DataError):
    """Labels were expected of a list that has none."""


class Coded:
    """A column with few distinct cells, which are numbered as they first appear."""

    def __init__(self, cells: Iterable[Any] = ()) -> None:
        self._numbers: dict[Any, int] = collections.defaultdict(itertools.count().__next__)
        self._parts: list[Integers] = []
        self.extend(cells)

    def extend(self, cells: Iterable[Any]) -> None:
        self._parts.append(np.fromiter(map(self._numbers.__getitem__, cells), np.int32))

    @property
    def codes(self) -> Integers:
        self._parts = [np.concatenate(self._parts)]
        return self._parts[0]

    def first_rows(self) -> dict[Any, int]:
        """Each distinct cell, in the order of the codes, and the row that first has it."""
        rows = np.flatnonzero(np.diff(np.maximum.accumulate(self.codes), prepend=-1))
        return dict(zip(self._numbers, rows.tolist(), strict=True))


@dataclasses.dataclass
class Rows:
    """A table's examples, a column at a time. `lines` has the line on which each one ends."""

    file: Place
    lines: Integers
    paths: Names
    labels: Coded | None = None  # a tuple of cells, where each class has a column
    label_titles: list[str] = dataclasses.field(default_factory=list)
    cells: dict[Any, Sequence[Any]] = dataclasses.field(default_factory=dict)  # for fields
    delimiter: str | None = ","  # None where the cells are JSON's values, and not text

    def locate(self, row: int) -> str:
        return f"{self.file}, line {self.lines[row]}"

    def error(self, cause: str, row: int, kind: type[DataError] = DataError) -> DataError:
        return kind(cause, self.locate(row))


def _is_sample_of_classes(rows: Rows) -> bool:
    """Whether a list has one image from each class's folder, and a number that is not an id."""
    assert rows.labels is not None
    labels = [*rows.labels.first_rows()]
    if not all(label.isdecimal() and len(label) <= _LONGEST_CLASS_NUMBER for label in labels):
        return False
    numbers, paths = [*map(int, labels)], [*rows.paths]
    counts_rows = numbers == [*range(numbers[0], numbers[0] + len(numbers))]
    is_in_paths = all(label in path for label, path in zip(labels, paths, strict=True))
    has_own_folders = len({path.rpartition("/")[0] for path in paths}) == len(paths)
    return has_own_folders and not (counts_rows or is_in_paths)


def open_table(file: Place, wanted: Wanted, classes: Collection[str] = ()) -> TextTable | JsonLines:
    return JsonLines(file, wanted) if is_json(file) else TextTable(file, wanted, classes)


def refuse_boxes(file: Place, encoding: str) -> None:
    """Refuses a table with a row for each box, which would pass for one of classes."""
    titles = [] if is_json(file) else Records(file, Wanted(encoding=encoding)).titles or []
    if found := [title for title in titles if _BOX_TITLES.fullmatch(title_key(title))]:
        raise DataError(
            f"it has boxes in {found}. For one row an image, declare them with fields.Boxes; for a "
            "row a box, convert it to COCO. For only its classes, pass label_column=",
            file,
        )


def is_json(file: Place) -> bool:
    return file.name.lower().endswith(".jsonl")


class JsonLines:
    """A table with an object on each line, which has the path under "file_name"."""

    def __init__(self, file: Place, wanted: Wanted) -> None:
        self._file, self._wanted = file, wanted

    def _objects(self) -> Iterable[tuple[int, dict[str, Any]]]:
        for line, text in enumerate(read_lines(self._file, self._wanted), 1):
            if text.strip():
                own = from_json(text, place := f"{self._file}, line {line}")
                if not isinstance(own, dict) or not isinstance(own.get(PATH_KEY), str):
                    raise DataError(f'each line needs an object with a "{PATH_KEY}"', place)
                yield line, own

    @property
    def other_titles(self) -> list[str]:
        keys = (key for _, own in self._objects() for key in flat_keys(own))
        return [key for key in dict.fromkeys(keys) if key != PATH_KEY]

    def rows(self, most: int | None = None) -> Rows:
        wanted, lines, paths, keys = self._wanted, [], [], dict[str, None]()
        cells: dict[Any, Any] = {column: [] for column in wanted.fields}
        labels: dict[str, dict[int, Any]] = collections.defaultdict(dict)
        for row, (line, own) in enumerate(itertools.islice(self._objects(), most)):
            lines.append(line)
            paths.append(own[PATH_KEY])
            for column, values in cells.items():
                values.append(look_up(own, column))
            for key in (key for key in own if wanted.labeled and own[key] is not None):
                keys[key] = None
                is_usual = not wanted.labels and key not in cells and is_label_title(key)
                if key in wanted.labels or is_usual:
                    labels[key][row] = own[key]
        for column, values in cells.items():
            if all(value is None for value in values):
                raise DataError(
                    f"it has no column {column!r}, only {self.other_titles}", self._file
                )
        rows = Rows(self._file, np.array(lines), Names.of(paths), None, list(labels), cells, None)
        if wanted.labeled and not (labels or wanted.labels):
            raise UnlabelledError("it has no labels", self._file)
        if wanted.labeled and len(labels) != 1:
            raise DataError(f"set label_column= to one of {list(keys)}", self._file)
        for found in labels.values():
            values = map(found.get, range(len(lines)))
            rows.labels = Coded(
                v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values
            )
        return rows


class TextTable:
    """A list or a CSV, whose columns of paths and of labels are told from its first lines.

    Attributes:
        other_titles: The titles of the columns that hold neither paths nor labels.
    """

    def __init__(self, file: Place, wanted: Wanted, classes: Collection[str] = ()) -> None:
        self._records, self._wanted = Records(file, wanted), wanted
        self._titles = self._records.titles or []
        filled = (
            (line, cells)
            for chunk in self._records
            for line, cells in zip(chunk.lines, map(stripped, chunk.records), strict=True)
            if cells
        )
        if (first := next(filled, None)) is None:
            raise DataError("the list has no examples", file)
        self._line, self._first = first
        self._fields = [self._field_column(column) for column in wanted.fields]
        self._path = self._path_column()
        self._is_label_guessed = False  # chosen only as the column that is left
        self._labels = self._label_columns(classes) if wanted.labeled else []
        used = {self._path, *self._labels}
        self.other_titles = [t for i, t in enumerate(self._titles) if t and i not in used]

    def rows(self, most: int | None = None) -> Rows:
        """All of its rows, or about the first `most`."""
        lines: list[Integers] = []
        labels = Coded()
        texts: dict[int, list[bytes]] = {column: [] for column in (self._path, *self._fields)}
        for chunk in map(self._tidy, self._records):
            if most is not None and sum(map(len, lines)) >= most:
                break
            lines.append(chunk.lines)
            for column, parts in texts.items():
                parts.append(encode("\0".join([*_cells(chunk, column), ""])))
            if len(self._labels) == 1:
                labels.extend(_cells(chunk, self._labels[0]))
            else:
                labels.extend(zip(*(_cells(chunk, column) for column in self._labels), strict=True))
        columns = {column: Names(b"".join(texts.pop(column))) for column in list(texts)}
        rows = Rows(
            self._records.file,
            np.concatenate(lines),
            columns[self._path],
            labels if self._labels else None,
            [self._titles[column] for column in self._labels if column < len(self._titles)],
            {name: columns[n] for name, n in zip(self._wanted.fields, self._fields, strict=True)},
            self._records.delimiter,
        )
        if not rows.paths:
            raise DataError("the list has no examples", rows.file)
        if self._is_label_guessed and labels.codes.max() + 1 == len(rows.paths) > 1:
            self._doubt_labels(rows)
        return rows

    def _doubt_labels(self, rows: Rows) -> None:
        """Refuses guessed labels that differ in every row, if they look like row numbers or ids."""
        (column,) = self._labels
        is_titled = any(_ID_TITLES.fullmatch(title_key(title)) for title in rows.label_titles)
        advice = (
            f"column {column} differs in every row, as a row number or an id does. Pass "
            f"labeled=False, or label_column={column} if these are labels"
        )
        is_row_number = column < self._path and self._first[column].isdecimal()
        is_long = len(rows.paths) >= _TOO_MANY_TO_BE_CLASSES
        if is_titled or is_row_number or (is_long and not _is_sample_of_classes(rows)):
            raise UnlabelledError(advice, rows.file)

    def _tidy(self, chunk: Chunk) -> Chunk:
        """A chunk without empty rows and repeated headers, and with its short rows filled up."""
        lines, records = chunk
        needed = max(self._path, *self._labels, *self._fields, 0) + 1
        widths = set(map(len, records))
        if self._titles or self._is_label_guessed:
            most = len(self._titles) or len(set(self._fields)) + 2
            if max(widths) > most:
                self._refuse_wider(chunk, most)
        if min(widths) < needed:
            for record in records:
                record += [""] * (needed - len(record))
        if {"", *self._titles[self._path :][:1]}.isdisjoint(_cells(chunk, self._path)):
            return chunk
        keep = [stripped(record) not in ([], self._titles) for record in records]
        return Chunk(lines[keep], list(itertools.compress(records, keep)))

    def _refuse_wider(self, chunk: Chunk, most: int) -> None:
        for line, record in zip(chunk.lines.tolist(), chunk.records, strict=True):
            if "".join(record[most:]).strip():
                raise self._records.error(
                    "it has more cells than the header; quote a list of labels, and any text or "
                    f"number that holds {self._records.delimiter!r}"
                    if self._titles
                    else f"it has {len(stripped(record))} cells. Quote a list of labels, or set "
                    "label_column= to a column's number, or to a list of one for each class",
                    line,
                )

    def _field_column(self, given: ColumnName) -> int:
        if isinstance(given, int) and 0 <= given < len(self._titles or self._first):
            return given
        if not isinstance(given, str | int):
            raise TypeError(f"a table's column is a title or a number, not {given!r:.60}")
        if len(found := self._titled(str(given))) == 1:
            return found[0]
        known = "it has no header, so number them from 0"
        raise self._records.error(
            f"there {'are several' if found else 'is no'} column {given!r}; "
            f"{f'its columns are {self._titles}' if self._titles else known}",
            self._line,
        )

    def _titled(self, given: str) -> list[int]:
        exact = [i for i, title in enumerate(self._titles) if title == given]
        return exact or [i for i, t in enumerate(self._titles) if title_key(t) == title_key(given)]

    def _titled_like(self, pattern: re.Pattern[str]) -> list[int]:
        keys = map(title_key, self._titles)
        return [i for i, key in enumerate(keys) if key and pattern.fullmatch(key)]

    def _path_column(self) -> int:
        paths = [i for i, cell in enumerate(self._first) if is_example(cell)]
        titled = self._titled_like(PATH_TITLES)
        addresses = [i for i, cell in enumerate(self._first) if is_example(without_secrets(cell))]
        paths = [i for i in paths if i in titled] or paths or addresses or titled or [0]
        paths = [i for i in paths if i not in self._fields] or paths
        return self._choose("path_column", self._wanted.path, paths)

    def _label_columns(self, classes: Collection[str]) -> list[int]:
        if self._wanted.labels:
            return [self._choose("label_column", column, []) for column in self._wanted.labels]
        untitled = ["?"] * (len(self._first) if self._fields else 2)
        taken = {self._path, *self._fields}
        # Row numbers, as pandas writes them, repeat where it has joined tables.
        taken |= {i for i in self._titled_like(_ROW_TITLES) if i < self._path}
        others = [i for i, title in enumerate(self._titles or untitled) if title and i not in taken]
        if not others:
            if self._fields:
                return []
            cause = "it has no column of labels. Pass labeled=False, or set label_column="
            raise self._records.error(cause, self._line, UnlabelledError)
        if self._records.file.name == CLASS_COLUMNS and len(others) > 1:
            return others
        named = [i for i, cell in enumerate(self._first) if canonical(cell) in classes]
        named = [i for i in named if i not in taken and not self._first[i].isdecimal()]
        titled = [i for i in self._titled_like(LABEL_TITLES) if i in others]
        if not self._titles and len(self._first) > 2 and len(named) == 1:
            return named
        self._is_label_guessed = not titled
        return [self._choose("label_column", None, titled or others)]

    def _choose(self, option: str, given: ColumnName, found: list[int]) -> int:
        """The column that is `given`, or else the only one `found`."""
        if isinstance(given, int):
            return given
        if len(found := found if given is None else self._titled(given)) == 1:
            return found[0]
        columns = f"one of {self._titles}" if self._titles else "a column's number, from 0"
        problem = "it is not clear which column to use" if given is None else f"no column {given!r}"
        if option == "label_column":
            columns += ", or to a list of one for each class, or pass labeled=False"
        raise self._records.error(f"{problem}. Set {option}= to {columns}", self._line)


def _cells(chunk: Chunk, column: int) -> list[str]:
    return list(map(str.strip, map(operator.itemgetter(column), chunk.records)))
