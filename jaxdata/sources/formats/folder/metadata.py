"""The `metadata.jsonl` or `metadata.csv` beside a folder's images, as Hugging Face lays it out."""

from __future__ import annotations

import json
import posixpath
import warnings
from collections.abc import Sequence
from typing import Any

from jaxdata.errors import DataError
from jaxdata.fields import Array, Field, Text
from jaxdata.sources import columns
from jaxdata.sources.formats.lists.cells import settle_cells
from jaxdata.sources.formats.lists.table import Table, read_text
from jaxdata.sources.listing import list_folder
from jaxdata.sources.names import canonical

_FILES = ("metadata.jsonl", "metadata.csv")
_KEY = "file_name"

Settled = dict[str, tuple[Array | Text, columns.Column]]


def find(root: str) -> str | None:
    found = [name for name in list_folder(root)[1] if name.lower() in _FILES]
    if len(found) > 1:
        raise DataError(f"it has both {found[0]} and {found[1]}; keep one", root)
    return f"{root}/{found[0]}" if found else None


def column_names(file: str) -> list[str]:
    if _is_csv(file):
        table = _table(file, [])
        table.rows()
        return table.other_titles
    keys = (key for _, record in _records(file) for key in columns.flat_keys(record))
    return [key for key in dict.fromkeys(keys) if key != _KEY]


def read_fields(
    file: str, names: Sequence[str], kinds: dict[str, Field], decimal: str | None
) -> Settled:
    """The fields of the images at `names`, in their order."""
    wanted = [column for kind in kinds.values() for column in kind.columns]
    if _is_csv(file):
        table = _table(file, wanted)
        rows = table.rows()
        rows = [rows[n] for n in _match(file, [(row.line, row.path) for row in rows], names)]
        cells = {column: [row.cells[n] for row in rows] for n, column in enumerate(wanted)}
        return settle_cells(
            kinds, cells, decimal, table.delimiter, lambda n: table.place(rows[n].line)
        )
    records = _records(file)
    for column in wanted:
        if all(columns.look_up(record, column) is None for _, record in records):
            raise DataError(f"it has no column {column!r}, only {column_names(file)}", file)
    records = [records[n] for n in _match(file, [(line, r[_KEY]) for line, r in records], names)]

    def locate(number: int) -> str:
        return f"{file}, line {records[number][0]}"

    return {
        key: columns.settle(
            key, kind, [columns.look_up(r, kind.column) for _, r in records], locate
        )
        for key, kind in kinds.items()
    }


def _is_csv(file: str) -> bool:
    return file.lower().endswith(".csv")


def _table(file: str, wanted: list[Any]) -> Table:
    return Table(
        file, read_text(file, "utf-8-sig", "Save it as UTF-8"), False, _KEY, None, wanted, True
    )


def _records(file: str) -> list[tuple[int, dict[str, Any]]]:
    records = []
    for line, text in enumerate(read_text(file, "utf-8-sig", "Save it as UTF-8").split("\n"), 1):
        if text.strip():
            try:
                record = json.loads(text)
            except (ValueError, RecursionError) as error:
                raise DataError(
                    f"this is not one JSON object ({error})", f"{file}, line {line}"
                ) from None
            if not isinstance(record, dict) or not isinstance(record.get(_KEY), str):
                raise DataError(
                    f'each line needs an object with a "{_KEY}"', f"{file}, line {line}"
                )
            records.append((line, record))
    return records


def _match(file: str, listed: list[tuple[int, str]], names: Sequence[str]) -> list[int]:
    """For each of `names`, which of the `listed` lines and paths is about it."""
    numbers: dict[str, int] = {}
    for number, (line, path) in enumerate(listed):
        name = canonical(posixpath.normpath(path.replace("\\", "/")))
        if (first := numbers.setdefault(name, number)) != number:
            raise DataError(f"{path!r} is also on line {listed[first][0]}", f"{file}, line {line}")
    if missing := [name for name in names if canonical(name) not in numbers]:
        raise DataError(
            f"it has no row for {len(missing)} of the folder's images, such as {missing[0]!r}. "
            f"Each {_KEY} is a path from this folder, in the file's own letter case",
            file,
        )
    matched = [numbers.pop(canonical(name)) for name in names]
    if numbers:
        message = (
            f"{file}: left out {len(numbers)} rows that name no image, such as {min(numbers)!r}"
        )
        warnings.warn(message, stacklevel=4)
    return matched
