"""Finds a list's header and separator, however people saved it, and splits its lines into cells."""

from __future__ import annotations

import codecs
import contextlib
import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxdata.errors import DataError
from jaxdata.keys import Integers
from jaxdata.sources.file_names import IMAGE_SUFFIXES, is_example
from jaxdata.system import checks
from jaxdata.system.places import Place

ColumnName = str | int | None

PATH_TITLES = re.compile(r"(image|img|file|photo|picture|relative)?(file)?(path|name|file|id)?s?")
LABEL_TITLES = re.compile(r"(label|class|classe|category|categorie|target|tag)s?(id|name|index)?")

_ADDRESS_TITLES = re.compile(r"(image|img|photo)?(url|uri|link)s?")
_DELIMITERS = "\t;,| "
_MAX_BYTES, _BLOCK = 4 << 30, 1 << 16
_HEADER_LINES = 50
_CHUNK = 500  # records; few enough that the garbage collector never counts them as old
_SUFFIX = "(?:" + "|".join(map(re.escape, (*IMAGE_SUFFIXES, ".npy"))) + ")"
_AFTER_PATH = re.compile(rf"{_SUFFIX}[\"']? *([\t;,|])", re.IGNORECASE)
_AFTER_QUERY = re.compile(r"://\S*\?\S*([;,|])[^\s=]*$")
_PATH_THEN_LABEL = re.compile(rf"(.*{_SUFFIX}\"?)(?:\s+(.*))?", re.IGNORECASE)
_PLAIN_LINES = re.compile(r'(?:[^\s",]++[ \t][0-9]++\n)*+')


@dataclasses.dataclass(frozen=True)
class Wanted:
    """What the user asked of a list. Columns go by title, or by number from 0."""

    labeled: bool = True
    path: ColumnName = None
    labels: tuple[str | int, ...] = ()  # several, where each is a class
    fields: tuple[Any, ...] = ()
    label_separator: str | None = None
    encoding: str = "utf-8-sig"
    encoding_advice: str = "Save it as UTF-8"

    def __post_init__(self) -> None:
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(f"there is no encoding {self.encoding!r}") from None

    @classmethod
    def of(
        cls,
        path_column: ColumnName = None,
        label_column: ColumnName | Sequence[str | int] = None,
        **more: Any,
    ) -> Wanted:
        """What is wanted, from the options as users give them."""
        several = list(label_column) if isinstance(label_column, list | tuple) else []
        labels: list[Any] = several or ([] if label_column is None else [label_column])
        for option, columns in (("path_column", [path_column]), ("label_column", labels)):
            for column in columns:
                if not isinstance(column, str | None):
                    checks.integer(option, column, 0)
        advice = "Save it as UTF-8, or set encoding="
        return cls(path=path_column, labels=tuple(labels), encoding_advice=advice, **more)

    def with_fields(self, columns: Iterable[Any]) -> Wanted:
        return dataclasses.replace(self, fields=tuple(columns))

    @property
    def is_wide(self) -> bool:
        """Whether a row needs more than its path."""
        return self.labeled or bool(self.fields)


class Chunk(NamedTuple):
    lines: Integers  # on which each record ends, from 1
    records: list[list[str]]  # not yet stripped; some may be empty


class Records:
    """The lines of `file` below its header.

    Attributes:
        titles: The header's cells, if there is one. Anything above it is passed over.
        delimiter: What stands between cells.
    """

    def __init__(self, file: Place, wanted: Wanted) -> None:
        self.file, self._wanted, self.delimiter = file, wanted, " "
        head = first_lines(file, _HEADER_LINES, wanted)
        self._start, self.titles = self._find_header(head)
        if self.titles is None:
            self._start = self._find_data(head)
        if self.delimiter == " ":
            self._start += len(list(itertools.takewhile(_is_comment, head[self._start :])))
        self._spaced_columns = self._count_spaced_columns(head[self._start :])

    def error(self, cause: str, line: int, kind: type[DataError] = DataError) -> DataError:
        return kind(cause, f"{self.file}, line {line}")

    def __iter__(self) -> Iterator[Chunk]:
        lines = itertools.islice(read_lines(self.file, self._wanted), self._start, None)
        is_spaced = self.delimiter == " " and len(self.titles or ()) <= 2
        return self._split_at_spaces(lines) if is_spaced else self._parse(lines)

    def _find_header(self, lines: list[str]) -> tuple[int, list[str] | None]:
        """The count of lines down to the header, and its titles. A header sets the delimiter."""
        found: tuple[int, list[str] | None] = 0, None
        for number, line in enumerate(lines, 1):
            if names_an_image(line):
                break
            for delimiter in _DELIMITERS:
                titles = stripped(next(_reader([line[:100_000]], delimiter), []))
                if self._is_header(titles):
                    self.delimiter, found = delimiter, (number, titles)
                    break
            if any(
                is_label_title(title) or title in self._wanted.fields for title in found[1] or ()
            ):
                break
        return found

    def _is_header(self, titles: list[str]) -> bool:
        wanted, keys = self._wanted, [title_key(title) for title in titles if title]
        is_wide_enough = len(titles) > 1 or not (wanted.is_wide or {*";,|"} & {*"".join(titles)})
        if isinstance(wanted.path, str):
            return title_key(wanted.path) in keys and is_wide_enough
        if labels := {title_key(c) for c in wanted.labels if isinstance(c, str)}:
            return not labels.isdisjoint(keys) and len(keys) > 1
        named = {title_key(column) for column in wanted.fields if isinstance(column, str)}
        if named and named.issubset(keys) and len(keys) > len(named):
            return True
        patterns = PATH_TITLES, _ADDRESS_TITLES
        return any(key and p.fullmatch(key) for key in keys for p in patterns) and is_wide_enough

    def _find_data(self, lines: list[str]) -> int:
        """Sets the delimiter of a list with no known header, and passes over lines of titles."""
        filled = [(n, line) for n, line in enumerate(lines) if line.strip()]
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
            is_example(first.strip('"\n ')) and self._wanted.is_wide and before
        )
        mark = mark or (self._wanted.is_wide and _AFTER_QUERY.search(first))
        self.delimiter = mark[1] if mark and mark[1] != "\t" else " "
        tabbed = stripped(first.strip().split("\t"))
        if (len(tabbed) > 2 and "\t\t" not in first) or any(map(is_example, tabbed[1:])):
            self.delimiter = "\t"
        # A line that could be a mistyped example is never taken for a title.
        doubtful = (n for n, line in filled if re.search(r"\S[./\\]\w+[\s,;|]|\d\W*$", line))
        return next((n for n in doubtful if n < start and not lines[n].startswith("#")), start)

    def _count_spaced_columns(self, lines: list[str]) -> int:
        """How many columns spaces set apart, or 0 for `path label`, where either may hold spaces.

        Only a column that the user has given by number shows that there are more.
        """
        wanted, words = self._wanted, [line.split() for line in lines if line.strip()]
        numbers = [c for c in (wanted.path, *wanted.labels, *wanted.fields) if isinstance(c, int)]
        if not (numbers and words):
            return 0
        count = min(map(len, words))
        ends_in_numbers = all(word.lstrip("-").isdecimal() for row in words for word in row[1:])
        is_plain = count > 2 and ends_in_numbers and wanted.label_separator is None
        is_later = isinstance(wanted.path, int) and wanted.path > 0
        return count if is_later or max(numbers) > 1 or is_plain else 0

    def _split_at_spaces(self, lines: Iterator[str]) -> Iterator[Chunk]:
        done, is_wide = self._start, self._wanted.is_wide
        while block := list(itertools.islice(lines, _CHUNK)):
            if self._spaced_columns:
                records = [line.split(None, self._spaced_columns - 1) for line in block]
            elif is_wide and _PLAIN_LINES.fullmatch("".join(block)):
                records = list(map(str.split, block))
            else:
                records = [_path_and_label(line.strip(), is_wide) for line in block]
            yield Chunk(np.arange(1, len(block) + 1) + done, records)
            done += len(block)

    def _parse(self, lines: Iterator[str]) -> Iterator[Chunk]:
        # Fields are read strictly, or text that starts with a quotation would lose its quotes.
        reader, done = _reader(lines, self.delimiter, strict=bool(self._wanted.fields)), self._start
        try:
            while records := list(itertools.islice(reader, _CHUNK)):
                ends = np.arange(1, len(records) + 1) + done
                done = self._start + reader.line_num
                if ends[-1] != done:
                    ends += np.cumsum(["".join(record).count("\n") for record in records])
                    self._refuse_open_quotes(np.minimum(ends, done), records)
                yield Chunk(np.minimum(ends, done), records)
        except csv.Error as error:
            cause = f"its quotes or cells do not parse ({error})"
            raise self.error(cause, self._start + reader.line_num) from None

    def _refuse_open_quotes(self, ends: Integers, records: list[list[str]]) -> None:
        """Refuses a stray quote, which would swallow the examples below it into one cell."""
        for line, record in zip(ends, records, strict=True):
            if any("\n" in cell and _AFTER_PATH.search(cell) for cell in record):
                raise self.error("a quote above is never closed", line)


def read_lines(file: Place, wanted: Wanted) -> Iterator[str]:
    """A file's lines, read in blocks so that a long file is never in memory whole."""
    return itertools.chain.from_iterable(_blocks(file, wanted))


def first_lines(file: Place, count: int, wanted: Wanted) -> list[str]:
    with contextlib.closing(_blocks(file, wanted)) as blocks:
        return list(itertools.islice(itertools.chain.from_iterable(blocks), count))


def _blocks(place: Place, wanted: Wanted) -> Generator[list[str]]:
    if ((file := place.file()).stat.size or 0) > _MAX_BYTES:
        raise DataError(f"a list may have at most {_MAX_BYTES:,} bytes", place)
    with file.open() as stream, io.TextIOWrapper(stream, wanted.encoding) as text:
        try:
            while block := text.readlines(_BLOCK):
                if "\0" in "".join(block):
                    raise DataError(f"this is not text. {wanted.encoding_advice}", place)
                yield block
        except UnicodeError as error:
            raise DataError(f"{error}. {wanted.encoding_advice}", place) from None


def names_an_image(line: str) -> bool:
    return bool(re.search(rf"\w{_SUFFIX}\b", line, re.IGNORECASE))


def stripped(record: list[str]) -> list[str]:
    """A record's stripped cells, without the empty ones that spreadsheets add at the end."""
    cells = [cell.strip() for cell in record]
    return list(itertools.dropwhile(lambda cell: not cell, reversed(cells)))[::-1]


def title_key(title: str) -> str:
    """A title without its letter case, spaces and punctuation, for comparing."""
    return re.sub(r"[\W_]", "", title.casefold())


def is_label_title(title: str) -> bool:
    return bool(LABEL_TITLES.fullmatch(title_key(title)))


def _reader(lines: Iterable[str], delimiter: str, *, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _is_comment(line: str) -> bool:
    """Whether a line is a comment, and not an example whose name starts with "#"."""
    is_row = names_an_image(line) or line.rstrip()[-1:].isdigit() or len(line.split()) < 3
    return line.startswith("#") and not is_row


def _path_and_label(line: str, labeled: bool) -> list[str]:
    if match := _PATH_THEN_LABEL.fullmatch(line):
        cells = [match[1], match[2] or ""]
    else:
        cells = re.sub(r"(?<=\d),\s+(?=\d)", ",", line).rsplit(None, 1) if labeled else [line]
    return [cell.strip('"') for cell in cells]
