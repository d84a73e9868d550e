"""Warns, once each, of skipped examples and of keys that are left out of batches."""

from __future__ import annotations

import threading
import warnings

from jaxdata.batches.builder import Built
from jaxdata.errors import DataError


class Log:
    """The errors and keys that have been warned of. A copy in another process starts empty."""

    def __init__(self) -> None:
        self.errors: dict[str | None, DataError] = {}
        self._left_out: set[str] = set()
        self._lock = threading.Lock()

    def record(self, built: Built) -> None:
        if not (built.skipped or built.left_out):
            return
        with self._lock:
            news = [f"skipped {e}" for e in built.skipped if self.errors.setdefault(e.path, e) is e]
            news += [
                f"a transform's {key!r} is left out of batches, since it is not numbers. "
                "To keep text in host_batches, make it with ops.Apply"
                for key in built.left_out
                if key not in self._left_out
            ]
            self._left_out.update(built.left_out)
        for message in news:
            warnings.warn(message, stacklevel=4)

    def __reduce__(self) -> tuple[object, ...]:
        return Log, ()
