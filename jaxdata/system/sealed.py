"""JSON objects that hold their own checksum, so that damage to one is noticed."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from jaxdata.system.texts import from_json


def checksum(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def dumps(content: dict[str, Any], indent: int | None = 1) -> str:
    return json.dumps({**content, "checksum": checksum(content)}, indent=indent) + "\n"


def loads(text: str | bytes) -> tuple[dict[str, Any], bool]:
    """The object, and whether it has a checksum that matches."""
    content = dict(from_json(text))
    return content, content.pop("checksum", None) == checksum(content)
