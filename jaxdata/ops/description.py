"""Descriptions of an op: as code for people, and as text for saved states and work directories.

That text is stored, so it must never change.
"""

from __future__ import annotations

import dataclasses
import hashlib
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np


def settings(op: Any) -> dict[str, Any]:
    """The fields of a dataclass that differ from their defaults, so a new field changes nothing."""
    return {
        field.name: value
        for field in dataclasses.fields(op)
        if field.compare and not _is_default(value := getattr(op, field.name, None), field.default)
    }


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (isinstance(value, int | float | str | tuple) and value == default)


def as_code(op: Any) -> str:
    """The call that makes an op, without the arguments that have their defaults."""
    changed, parts, positional = settings(op), [], True
    for field in dataclasses.fields(op):
        positional = positional and field.name in changed and not field.kw_only
        if field.name in changed:
            value = changed[field.name]
            text = getattr(value, "__name__", None) or repr(value)
            parts.append(text if positional else f"{field.name}={text}")
    return f"{type(op).__name__}({', '.join(parts)})"


def as_state(value: Any) -> str:
    """A value as text that is the same in every process: no addresses, and no order by hash."""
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
    return name_of(value)


def name_of(value: Any) -> str:
    """The name of a function, class or module, or else that of the value's class."""
    return str(getattr(value, "__name__", type(value).__name__))
