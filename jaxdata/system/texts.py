"""Bytes as text and as JSON, strictly and within limits."""

from __future__ import annotations

import json
import unicodedata
from typing import Any

from jaxdata.errors import DataError

MAX_NESTING = 100  # levels of JSON or of folders
MAX_NAME_BYTES = 4096


def decode_text(data: bytes | memoryview, path: object = None) -> str:
    try:
        return str(data, "utf-8-sig")
    except UnicodeError as error:
        raise DataError(f"it is not UTF-8 ({error}). Save it as that", path) from None


def from_json(data: str | bytes, path: object = None) -> Any:
    too_deep = DataError(f"its JSON nests deeper than the limit of {MAX_NESTING}", path)
    try:
        level = [content := json.loads(data)]
    except ValueError as error:
        raise DataError(f"this is not JSON ({error})", path) from None
    except RecursionError:
        raise too_deep from None
    if len(data) <= 2 * MAX_NESTING:
        return content
    for _ in range(MAX_NESTING + 1):
        nested = (one for one in level if isinstance(one, dict | list))
        level = [v for one in nested for v in (one.values() if isinstance(one, dict) else one)]
        if not level:
            return content
    raise too_deep


def check_name(name: str) -> str:
    if len(name) > MAX_NAME_BYTES:
        raise DataError(f"{name!r:.60} is longer than the limit of {MAX_NAME_BYTES:,} for a name")
    return name


def canonical(name: str) -> str:
    """The name in one spelling of accents (NFC), since macOS stores them decomposed."""
    return unicodedata.normalize("NFC", name)
