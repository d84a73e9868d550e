"""When a source has too many unreadable examples to skip them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from jaxdata.errors import ChangedError, DataError
from jaxdata.samplers import permutation

_SURVEY_SIZE = 512
_DECISIVE_LEAD = 24


class SkipGuard:
    """Surveys a fixed sample, once, so that every host comes to the same answer."""

    def __init__(self, count: int, use: Callable[[int], object]) -> None:
        """`use` raises `DataError` for an example that would be skipped."""
        self._count, self._use = count, use
        self._is_mostly_unreadable: bool | None = None

    def allow(self, error: DataError) -> None:
        """Call it before skipping an example. It raises if most are unreadable."""
        if isinstance(error, ChangedError):
            raise error
        if self._is_mostly_unreadable is None:
            self._is_mostly_unreadable = self._survey()
        if self._is_mostly_unreadable:
            raise too_many(error)

    def _survey(self) -> bool:
        lead = 0
        for index in permutation.sample(self._count, _SURVEY_SIZE).tolist():
            lead += 1
            with contextlib.suppress(DataError):
                self._use(index)
                lead -= 2
            if abs(lead) >= _DECISIVE_LEAD:
                break
        return lead > 0


def too_many(error: DataError) -> DataError:
    return DataError(f"most examples are unreadable, too many to skip. One is {error}")
