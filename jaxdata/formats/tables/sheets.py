"""A table's other columns, as fields and for `source.column`."""

from __future__ import annotations

import functools
import warnings
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields import Field, Inferred, Json, Text
from jaxdata.fields.stored import PictureField
from jaxdata.formats.tables.cells import MixedColumnError, field_values
from jaxdata.formats.tables.records import Wanted, title_key
from jaxdata.formats.tables.rows import PATH_KEY, Rows, open_table
from jaxdata.keys import Integers
from jaxdata.sources.columns import Settled, Sheet, settle
from jaxdata.sources.join import join, normal_paths
from jaxdata.sources.names import Names
from jaxdata.sources.opening import Options
from jaxdata.system.places import Place

METADATA = ("metadata.jsonl", "metadata.csv")


class TableSheet(Sheet):
    """A table whose rows are the records, or are paired with them by path after `for_examples`.

    The paths of masks and other images in its cells start from `root`.
    """

    def __init__(self, file: Place, wanted: Wanted, decimal: str | None, root: Place) -> None:
        self._file, self._wanted, self._decimal, self._root = file.file(), wanted, decimal, root
        self._names: Names | None = None
        self._inner = ""  # the examples' folder, if the table lies above it

    @classmethod
    def among(cls, files: Sequence[Place], root: Place, decimal: str | None) -> TableSheet | None:
        """The `metadata.jsonl` or `metadata.csv` for `root`, as Hugging Face lays it out."""
        if not (found := [file for file in files if file.name.lower() in METADATA]):
            return None
        if len(found) > 1:
            raise DataError(f"it has both {found[0].name} and {found[1].name}; keep one", root)
        # The paths' own column counts as a field, so that a table always has several.
        sheet = cls(found[0], Wanted(False, PATH_KEY, fields=(PATH_KEY,)), decimal, found[0].parent)
        sheet._inner = f"{root}/".removeprefix(f"{found[0].parent}/")
        return sheet

    def for_examples(self, names: Names) -> TableSheet:
        self._names = self._from_table(names)
        return self

    def _from_table(self, names: Names) -> Names:
        return Names.of(self._inner + name for name in names) if self._inner else names

    @property
    def key(self) -> object:  # type: ignore[override]
        names = self._names and zlib.crc32(self._names.memory.data)
        return (own := self._file.key) and (own, self._wanted, self._decimal, names)

    @functools.cached_property
    def columns(self) -> Sequence[str]:
        return open_table(self._file.place, self._wanted).other_titles

    def _rows(self, kinds: Mapping[str, Field]) -> Rows:
        columns = dict.fromkeys(column for kind in kinds.values() for column in kind.columns)
        fields = (*columns, *(c for c in self._wanted.fields if c not in columns))
        return open_table(self._file.place, self._wanted.with_fields(fields)).rows()

    def settled(
        self, kinds: Mapping[str, Field], options: Options, rows: Rows | None = None
    ) -> Settled:
        """The fields with all their values. Passing `rows` spares reading the table again."""
        if not kinds:
            return {}
        rows = rows or self._rows(kinds)
        values = field_values(kinds, rows, self._order(rows), self._decimal)
        return settle(*values, self._root, options.known_classes)

    def has(self, column: Any) -> bool:
        titles = map(title_key, self.columns)
        return isinstance(column, int) or column in self.columns or title_key(column) in titles

    def values(self, column: str, kind: Field | None = None) -> Sequence[Any]:
        rows = self._rows({column: Inferred(column)})
        self._file.check_unchanged()
        with warnings.catch_warnings(action="ignore"):
            order = self._order(rows)
        # Text and paths stay as they are written, even where they look like numbers.
        own = Text if isinstance(kind, Text | PictureField) else Inferred
        as_read = Json(column) if isinstance(kind, Json) else own(column)
        try:
            found = field_values({column: as_read}, rows, order, self._decimal)[1]
        except MixedColumnError:
            found = field_values({column: Text(column)}, rows, order, self._decimal)[1]
        return [None if rows.delimiter and value == "" else value for value in found[column]]

    def files_of_fields(self, kinds: Mapping[str, Field], files: Names) -> Integers:
        """Which of the `files` are masks or targets, and no examples themselves."""
        if not (kinds := {k: kind for k, kind in kinds.items() if isinstance(kind, PictureField)}):
            return np.arange(0)
        rows, files = self._rows(kinds), self._from_table(files)
        named = (
            p for kind in kinds.values() for p in rows.cells[kind.column] if isinstance(p, str)
        )
        pictures, examples = (
            join(normal_paths(own), files) for own in (Names.of(named), rows.paths)
        )
        return np.setdiff1d(pictures[pictures >= 0], examples)

    def _order(self, rows: Rows) -> Integers | None:
        """The row of each example, or None if the rows are the examples."""
        if self._names is None:
            return None
        examples, order = join(normal_paths(rows.paths), self._names), np.full(len(self._names), -1)
        named = np.flatnonzero(examples >= 0)
        order[examples[named[::-1]]] = named[::-1]
        for row in named[order[examples[named]] != named][:1].tolist():
            raise rows.error(
                f"{rows.paths[row]!r} is also on line {rows.lines[order[examples[row]]]}", row
            )
        if len(lacking := np.flatnonzero(order < 0)):
            raise DataError(
                f"it has no row for {len(lacking)} of the folder's images, such as "
                f"{self._names[lacking[0]]!r}. Each {PATH_KEY} is a path from this folder",
                rows.file,
            )
        if len(spare := np.flatnonzero(examples < 0)) and not self._inner:
            message = (
                f"left out {len(spare)} rows that name no image, such as {rows.paths[spare[0]]!r}"
            )
            warnings.warn(f"{rows.file}: {message}", stacklevel=5)
        return order
