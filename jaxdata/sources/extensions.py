"""Reads an example's files as columns, by their extensions, as WebDataset does."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

from jaxdata.errors import DataError
from jaxdata.fields.declaration import flat_keys, look_up
from jaxdata.fields.plain import JsonText
from jaxdata.imaging.arrays import from_npy
from jaxdata.system.texts import from_json

_NUMBERS = ("cls", "cls2", "class", "label", "count", "index", "inx", "id")
_JSON = ("json", "jsn")


def values_of(files: Mapping[str, Any], columns: Iterable[str]) -> dict[str, Any]:
    """The value of each column, or None, from an example's files by extension.

    A column is a whole file, such as "txt", or a value inside one, such as "json.score".
    """
    values: dict[str, Any] = {}
    parsed: dict[str, Any] = {}
    for column in columns:
        owners = [name for name in files if f"{column}.".lower().startswith(f"{name}.")]
        name = max(owners, key=len, default="")
        inner = column[len(name) + 1 :]
        if name and not inner and name.rpartition(".")[2] in _JSON:
            values[column] = _json_or_text(name, bytes(files[name]))
            continue
        if name and name not in parsed:
            parsed[name] = _parsed(name, bytes(files[name]))
        values[column] = look_up(parsed.get(name), inner) if inner else parsed.get(name)
    return values


def columns_in(files: Mapping[str, Any]) -> list[str]:
    """The columns that these files offer: one for each file, or for each key of a JSON object."""
    columns = []
    for name, data in files.items():
        keys = []
        if name.rpartition(".")[2] in _JSON:
            with contextlib.suppress(DataError):
                content = _parsed(name, bytes(data))
                keys = flat_keys(content) if isinstance(content, Mapping) else []
        columns += [f"{name}.{key}" for key in keys] or [name]
    return columns


def _json_or_text(name: str, data: bytes) -> Any:
    """A JSON file's value. An object stays text, which only a `Json` field parses."""
    content = _parsed(name, data)
    return JsonText(data) if isinstance(content, Mapping) else content


def _parsed(name: str, data: bytes) -> Any:
    """A file's value, by its extension. Pickles stay bytes, since loading one runs its code."""
    kind = name.rpartition(".")[2]
    try:
        if kind in _JSON:
            return from_json(data)
        if kind == "npy":
            return from_npy(data)
    except DataError as error:
        raise DataError(f"its .{name} file cannot be read ({error})") from None
    if kind in _NUMBERS:
        with contextlib.suppress(ValueError):
            return int(data)
    return data
