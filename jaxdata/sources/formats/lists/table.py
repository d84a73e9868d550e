"""Splits a list file into rows of a path, a label and more cells, however people saved it."""

from __future__ import annotations

import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxdata.errors import DataError
from jaxdata.sources.file_names import IMAGE_SUFFIXES, is_image
from jaxdata.system import storage

Column = str | int | None

MAX_BYTES = 4 << 30

_DELIMITERS = "\t;,| "
_HEADER_LINES = 50
_PATH_TITLES = re.compile(r"(image|img|file|photo|picture|relative)?(file)?(path|name|file|id)?s?")
_LABEL_TITLES = re.compile(r"(label|class|classe|category|categorie|target|tag)s?(id|name|index)?")
_SUFFIX = "(?:" + "|".join(map(re.escape, IMAGE_SUFFIXES)) + ")"
_AFTER_PATH = re.compile(rf"{_SUFFIX}[\"']? *([\t;,|])", re.IGNORECASE)
_PATH_THEN_LABEL = re.compile(rf"(.*{_SUFFIX}\"?)(?:\s+(.*))?", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    path: str
    label: str
    cells: tuple[str, ...] = ()  # of the table's `field_columns`


def read_text(file: str, encoding: str, advice: str) -> str:
    path = storage.absolute(file)
    if path.is_dir() or not path.exists():
        raise DataError("there is no such file", file)
    if path.stat().length > MAX_BYTES:
        raise DataError(f"a list may have at most {MAX_BYTES:,} bytes", file)
    try:
        text: str = path.read_bytes().decode(encoding)
    except UnicodeError as error:
        raise DataError(f"{error}. {advice}", file) from None
    if "\0" in text:
        raise DataError(f"this is not text. {advice}", file)
    return text


@dataclasses.dataclass
class Table:
    """The text of `file`, and the columns that the user named, by title or from 0.

    `rows` sets the last two attributes. It clears `labeled` if fields leave no column for labels.
    """

    file: str
    text: str
    labeled: bool
    path_column: Column
    label_column: Column
    field_columns: list[Column]
    has_fields: bool
    delimiter: str = " "
    other_titles: list[str] = dataclasses.field(default_factory=list)

    def place(self, line: int) -> str:
        return f"{self.file}, line {line}"

    def error(self, cause: str, line: int) -> DataError:
        return DataError(cause, self.place(line))

    @property
    def _is_wide(self) -> bool:
        return self.labeled or self.has_fields

    def rows(self) -> list[Row]:
        lines = io.StringIO(self.text, newline=None).readlines()
        start, titles = self._find_header(lines)
        if titles is None:
            start = self._find_data(lines)
        records = list(self._records(lines, start, titles))
        if not records:
            raise DataError("the list has no examples", self.file)
        more = [self._field_column(column, titles, *records[0]) for column in self.field_columns]
        path, label = self._columns(titles, more, *records[0])
        self.other_titles = [t for i, t in enumerate(titles or ()) if t and i not in (path, label)]
        width = len(titles) if titles else None
        rows = []
        for line, cells in records:
            if cells == titles:  # lists that were joined together
                continue
            if width is not None and len(cells) > width:
                raise self.error(
                    "it has more cells than the header; quote a list of labels, and any text or "
                    f"number that holds {self.delimiter!r}",
                    line,
                )
            unnamed = len(cells) - len(set(more))
            if width is None and self.labeled and self.label_column is None and unnamed > 2:
                raise self.error(
                    f"it has {len(cells)} cells. Quote a list of labels, or set label_column=", line
                )
            cells += [""] * (max(path, label, *more) + 1 - len(cells))
            own = tuple(cells[column] for column in more)
            rows.append(Row(line, cells[path], cells[label] if self.labeled else "", own))
        return rows

    def _find_header(self, lines: list[str]) -> tuple[int, list[str] | None]:
        """The line after the header, and its titles. Anything above the header is a title."""
        found: tuple[int, list[str] | None] = 0, None
        for number, line in enumerate(lines[:_HEADER_LINES], 1):
            if re.search(rf"\w{_SUFFIX}\b", line, re.IGNORECASE):
                break
            for delimiter in _DELIMITERS:
                titles = _cells(next(_reader([line[:10_000]], delimiter), []))
                if self._is_header(titles):
                    self.delimiter, found = delimiter, (number, titles)
                    break
            if any(
                _LABEL_TITLES.fullmatch(_key(t)) or t in self.field_columns for t in found[1] or ()
            ):
                break
        return found

    def _is_header(self, titles: list[str]) -> bool:
        keys = [_key(title) for title in titles if title]
        if isinstance(self.path_column, str):
            return _key(self.path_column) in keys and (len(keys) > 1 or not self._is_wide)
        if isinstance(self.label_column, str):
            return _key(self.label_column) in keys and len(keys) > 1
        named = {_key(column) for column in self.field_columns if isinstance(column, str)}
        if named and named.issubset(keys) and len(keys) > len(named):
            return True
        has_path = any(key and _PATH_TITLES.fullmatch(key) for key in keys)
        return has_path and (len(keys) > 1 or not self._is_wide)

    def _find_data(self, lines: list[str]) -> int:
        """Sets the delimiter of a list with no known header, and passes over lines of titles."""
        filled = [(n, line) for n, line in enumerate(lines[:_HEADER_LINES]) if line.strip()]
        named = [(n, line) for n, line in filled if re.search(_SUFFIX, line, re.IGNORECASE)]
        if not named:
            first = filled[0][1] if filled else ""
            self.delimiter = next((d for d in "\t;|" if d in first), " ")
            if self.delimiter == " " and re.fullmatch(r"[^\s,]+,.*", first.strip()):
                self.delimiter = ","
            return 0
        start, first = named[0]
        before = re.match(r"[^\t;,|]*([\t;,|])", first)
        mark = _AFTER_PATH.search(first) or (
            is_image(first.strip('"\n ')) and self._is_wide and before
        )
        self.delimiter = mark[1] if mark and mark[1] != "\t" else " "
        if len(_cells(first.strip().split("\t"))) > 2 and "\t\t" not in first:
            self.delimiter = "\t"
        # A line that could be a mistyped example is never taken for a title.
        doubtful = (n for n, line in filled if re.search(r"\S[./\\]\w+[\s,;|]|\d\W*$", line))
        return next((n for n in doubtful if n < start and not lines[n].startswith("#")), start)

    def _records(
        self, lines: list[str], start: int, titles: list[str] | None
    ) -> Iterator[tuple[int, list[str]]]:
        if self.delimiter == " " and len(titles or ()) <= 2:
            for number, line in enumerate(lines[start:], start + 1):
                if cells := _split_at_spaces(line.strip(), self._is_wide):
                    yield number, cells
            return
        # Otherwise text that starts with a quotation would lose its quotes.
        reader = _reader(lines[start:], self.delimiter, strict=self.has_fields)
        try:
            for record in reader:
                # A stray quote would swallow the examples below it into one cell.
                if any("\n" in cell and _AFTER_PATH.search(cell) for cell in record):
                    raise self.error("a quote above is never closed", start + reader.line_num)
                if cells := _cells(record):
                    yield start + reader.line_num, cells
        except csv.Error as error:
            raise self.error(
                f"its quotes or cells do not parse ({error})", start + reader.line_num
            ) from None

    def _field_column(
        self, given: Column, titles: list[str] | None, line: int, first: list[str]
    ) -> int:
        if isinstance(given, int) and 0 <= given < len(titles or first):
            return given
        if not isinstance(given, str | int):
            raise TypeError(f"a table's column is a title or a number, not {given!r:.60}")
        exact = [i for i, title in enumerate(titles or ()) if title == given]
        alike = [i for i, title in enumerate(titles or ()) if _key(title) == _key(str(given))]
        if len(found := exact or alike) == 1:
            return found[0]
        known = f"its columns are {titles}" if titles else "it has no header, so number them from 0"
        raise self.error(
            f"there {'are several' if found else 'is no'} column {given!r}; {known}", line
        )

    def _columns(
        self, titles: list[str] | None, more: list[int], line: int, first: list[str]
    ) -> tuple[int, int]:
        keys = [_key(title) for title in titles or ()]
        paths = [i for i, cell in enumerate(first) if is_image(cell)]
        titled = [i for i, key in enumerate(keys) if key and _PATH_TITLES.fullmatch(key)]
        paths = [i for i in paths if i in titled] or paths or titled or [0]
        paths = [i for i in paths if i not in more] or paths
        path = self._choose("path_column", self.path_column, paths, titles, line)
        if not self.labeled:
            return path, path
        untitled = ["?"] * (len(first) if more else 2)
        others = [
            i for i, title in enumerate(titles or untitled) if title and i not in (path, *more)
        ]
        if more and not others and self.label_column is None:
            self.labeled = False
            return path, path
        labels = [i for i in others if keys and _LABEL_TITLES.fullmatch(keys[i])] or others
        return path, self._choose("label_column", self.label_column, labels, titles, line)

    def _choose(
        self, option: str, given: Column, found: list[int], titles: list[str] | None, line: int
    ) -> int:
        if isinstance(given, int):
            return given
        if given is not None:
            found = [i for i, title in enumerate(titles or ()) if _key(title) == _key(given)]
        if len(found) == 1:
            return found[0]
        columns = f"one of {titles}" if titles else "a column's number, from 0"
        problem = "it is not clear which column to use" if given is None else f"no column {given!r}"
        other_way = ", or pass labeled=False" if option == "label_column" else ""
        raise self.error(f"{problem}. Set {option}= to {columns}{other_way}", line)


def _reader(lines: list[str], delimiter: str, *, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _cells(record: list[str]) -> list[str]:
    """Stripped cells, without the empty ones that spreadsheets add at the end."""
    cells = [cell.strip() for cell in record]
    return list(itertools.dropwhile(lambda cell: not cell, reversed(cells)))[::-1]


def _key(title: str) -> str:
    return re.sub(r"[\W_]", "", title.casefold())


def _split_at_spaces(line: str, labeled: bool) -> list[str]:
    """`path label`, where either may hold spaces."""
    if match := _PATH_THEN_LABEL.fullmatch(line):
        cells = [match[1], match[2] or ""]
    else:
        cells = re.sub(r"(?<=\d),\s+(?=\d)", ",", line).rsplit(None, 1) if labeled else [line]
    return _cells([cell.strip('"') for cell in cells])
