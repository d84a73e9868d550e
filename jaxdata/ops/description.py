"""An op in words: for people, for an iterator's state, and for a work directory.

The last two are stored, so they never change.
"""

from __future__ import annotations

import dataclasses
import hashlib
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np


def settings(op: Any) -> dict[str, Any]:
    """The fields of a dataclass that differ from their defaults. So a new field changes nothing."""
    return {
        field.name: value
        for field in dataclasses.fields(op)
        if field.compare and not _is_default(value := getattr(op, field.name, None), field.default)
    }


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (isinstance(value, int | float | str | tuple) and value == default)


def as_code(op: Any) -> str:
    changed, parts, positional = settings(op), [], True
    for field in dataclasses.fields(op):
        positional = positional and field.name in changed and not field.kw_only
        if field.name in changed:
            value = changed[field.name]
            text = getattr(value, "__name__", None) or repr(value)
            parts.append(text if positional else f"{field.name}={text}")
    return f"{type(op).__name__}({', '.join(parts)})"


def as_state(value: Any) -> str:
    """Text that is the same in every process: no addresses, and no order that hashing decides."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or isinstance(value, numbers.Number | str | bytes):
        return repr(value)
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_state, value))}]"
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(map(as_state, value)))}}}"
    if isinstance(value, Mapping):
        return f"{{{', '.join(sorted(f'{k}: {as_state(v)}' for k, v in value.items()))}}}"
    if isinstance(value, np.ndarray):
        return f"array {hashlib.sha256(value.tobytes()).hexdigest()[:16]}"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = sorted(f"{name}={as_state(v)}" for name, v in settings(value).items())
        return f"{type(value).__name__}({', '.join(fields)})"
    return str(getattr(value, "__name__", type(value).__name__))
