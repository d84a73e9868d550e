"""Keeps the row groups that were read last."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Any

_MAX_BYTES, _FEWEST_GROUPS, _MOST_GROUPS = 128 << 20, 2, 256


class _Entry:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.rows: Any = None


class Recent:
    """A cache of the row groups that were read last.

    If several threads want one group, the first reads it and the others wait.
    """

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        return Recent, ()

    def get(self, group: Hashable, read: Callable[[], Any]) -> Any:
        with self._lock:
            entry = self._entries.pop(group, _Entry())
            self._entries[group] = entry  # as the latest
        with entry.lock:
            if entry.rows is None:
                entry.rows = read()
                self._trim()
            return entry.rows

    def _trim(self) -> None:
        with self._lock:
            done = {key: e.rows.nbytes for key, e in self._entries.items() if e.rows is not None}
            total = sum(done.values())
            for key, size in list(done.items())[:-_FEWEST_GROUPS]:
                if total > _MAX_BYTES or len(self._entries) > _MOST_GROUPS:
                    total -= size
                    del self._entries[key]
