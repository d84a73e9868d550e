"""JSON objects that hold their own checksum, so that no flipped bit passes for a setting."""

from __future__ import annotations

import hashlib
import json
from typing import Any


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def dumps(content: dict[str, Any]) -> str:
    return json.dumps({**content, "checksum": _checksum(content)}, indent=1) + "\n"


def loads(text: str | bytes) -> tuple[dict[str, Any], bool]:
    """The object, and whether it has a checksum that matches."""
    content = dict(json.loads(text))
    return content, content.pop("checksum", None) == _checksum(content)
