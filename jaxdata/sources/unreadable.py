"""Stops skipping where most of a source's examples are unreadable."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from jaxdata.errors import ChangedError, DataError
from jaxdata.samplers import permutation

_SURVEY_SIZE = 512
_DECISIVE_LEAD = 24


class SkipGuard:
    """Decides whether bad examples may be skipped, from a fixed sample so that all hosts agree.

    Args:
        count: The number of examples.
        use: Tries the example at an index, and raises `DataError` if it would be skipped.
    """

    def __init__(self, count: int, use: Callable[[int], object]) -> None:
        self._count, self._use = count, use
        self._is_mostly_unreadable: bool | None = None

    def allow(self, error: DataError) -> None:
        """Returns if the example with this error may be skipped, and otherwise raises."""
        if isinstance(error, ChangedError):
            raise error
        if self._is_mostly_unreadable is None:
            self._is_mostly_unreadable = self._survey()
        if self._is_mostly_unreadable:
            raise too_many(error)

    def _survey(self) -> bool:
        """Whether most sampled examples are unreadable. It stops once one side is far ahead."""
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
