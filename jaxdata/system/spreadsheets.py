"""Escapes text in CSV files, so that a spreadsheet neither runs nor changes it."""

from __future__ import annotations

import re

_FORMULA = re.compile(r"\s*[-+=@\uff0b\uff0d\uff1d\uff20]|['\t\r\n]")
_NUMBER_OR_DATE = re.compile(r"[\s($]*\.?\d[-+\d\s.,/:e%)]*|true|false", re.IGNORECASE)
_SURVIVES = re.compile(r"0|[1-9]\d{0,10}")


def as_text(text: str) -> str:
    """The text, after an apostrophe if a spreadsheet would take it for a formula or reformat it."""
    is_changed = _NUMBER_OR_DATE.fullmatch(text) and not _SURVIVES.fullmatch(text)
    return f"'{text}" if _FORMULA.match(text) or is_changed else text
