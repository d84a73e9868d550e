"""A text file or a table that lists images and their labels."""

from __future__ import annotations

import functools
import os
import posixpath
from collections.abc import Iterable

from jaxdata.fields import Fields, declared
from jaxdata.sources import file_names
from jaxdata.sources.files import FileSource
from jaxdata.sources.formats.lists.cells import DECIMALS, settle_cells
from jaxdata.sources.formats.lists.labels import parse_labels
from jaxdata.sources.formats.lists.table import Column, Row, Table, read_text
from jaxdata.sources.labels import checked_classes, checked_labels
from jaxdata.sources.listing import list_folder
from jaxdata.sources.names import Names, canonical
from jaxdata.system import checks, storage


class ListSource(FileSource):
    """Lines of `path label[,label...]`, or a CSV or TSV table.

    With several labels an image, `labels` has shape (n, k), and -1 fills up shorter rows.

    Args:
        file: The list.
        root: What its paths are relative to. By default, the folder that the list is in.
        classes: Class names in label order. By default, the names in the list, sorted.
        labeled: If false, only the paths are read.
        path_column: The title or number (from 0) of the column with paths.
        label_column: The same for labels.
        label_separator: What stands between several labels in one cell.
        encoding: The list's text encoding.
        color: "rgb", "bgr", "gray", or "native" for each file's own depth and channels.
        exif: Turns images upright by their EXIF orientation.
        cache: Keeps "bytes" or "pixels" in memory.
        fields: More columns, by title or number.
        decimal: "." or ",", where their numbers do not tell.
    """

    def __init__(
        self,
        file: storage.PathLike,
        *,
        root: storage.PathLike | None = None,
        classes: Iterable[str] | None = None,
        labeled: bool = True,
        path_column: Column = None,
        label_column: Column = None,
        label_separator: str | None = None,
        encoding: str = "utf-8-sig",
        color: str = "rgb",
        exif: bool = True,
        cache: str | None = None,
        fields: Fields = None,
        decimal: str | None = None,
    ) -> None:
        list_path = storage.absolute(file)
        super().__init__(list_path.parent if root is None else root, color, exif, cache)
        for option, column in (("path_column", path_column), ("label_column", label_column)):
            if not isinstance(column, str | None):
                checks.integer(option, column, 0)
        checks.one_of("decimal", decimal, DECIMALS)
        kinds = declared(fields)
        wanted = [column for kind in kinds.values() for column in kind.columns]
        text = read_text(str(list_path), encoding, "Save it as UTF-8, or set encoding=")
        table = Table(str(list_path), text, labeled, path_column, label_column, wanted, bool(kinds))
        rows = table.rows()
        self.columns = table.other_titles
        self.classes = checked_classes(classes)
        if table.labeled:
            labels, names = parse_labels(table, rows, self.classes, label_separator)
            self.labels, self.classes = checked_labels(labels, len(rows), names, list_path)
        cells = {column: [row.cells[n] for row in rows] for n, column in enumerate(wanted)}
        self._declare(
            settle_cells(
                kinds, cells, decimal, table.delimiter, lambda n: table.place(rows[n].line)
            )
        )
        finder = _Finder(self.path, table)
        self.names = Names.of(finder.find(row) for row in rows)
        self._start_cache()


class _Finder:
    """Checks that listed files exist, from one listing of each folder."""

    def __init__(self, root: str, table: Table) -> None:
        self._root, self._table = root, table
        self._files = functools.cache(self._list)
        self._spellings = functools.cache(self._other_spellings)

    def find(self, row: Row) -> str:
        path = row.path.replace("\\", "/")
        folder, name = posixpath.split(path if "://" in path else posixpath.normpath(path))
        if name not in self._files(folder):
            found = self._spellings(folder).get(canonical(name).casefold(), [])
            if len(found) > 1:
                raise self._table.error(f"{row.path!r} could be any of {sorted(found)}", row.line)
            if not found:
                raise self._table.error(
                    f"there is no file {row.path!r} in {self._root}. If the images are elsewhere, "
                    "set root=; if this is not a path, set path_column=",
                    row.line,
                )
            name = found[0]
        return posixpath.join(folder, name)

    def _list(self, folder: str) -> frozenset[str]:
        path = folder if "://" in folder else posixpath.join(self._root, folder)
        if not storage.is_folder(path):
            return frozenset()
        if storage.is_remote(path):
            return frozenset(list_folder(path)[1])
        with os.scandir(path) as entries:
            return frozenset(entry.name for entry in entries if os.path.isfile(entry))

    def _other_spellings(self, folder: str) -> dict[str, list[str]]:
        """Images by their names in any letter case, with or without the extension."""
        spellings: dict[str, list[str]] = {}
        for name in filter(file_names.is_image, self._files(folder)):
            key = canonical(name).casefold()
            for spelling in (key, key.rpartition(".")[0]):
                spellings.setdefault(spelling, []).append(name)
        return spellings
