"""Divides the scan of shards, which happens as a source opens, among machines or workers."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import NamedTuple


class Division(NamedTuple):
    """The rule for which process scans which shards.

    Attributes:
        part: With (i, n), every n-th shard from shard i is this process's own.
        executor: Its workers scan the shards, in place of this process's threads.
        only_own: Whether to raise `PartScanned` after this process's shards, and skip the rest.
    """

    part: tuple[int, int] = (0, 1)
    executor: Executor | None = None
    only_own: bool = False


class PartScanned(Exception):
    """Ends the opening of a source once `own` of its `total` shards are scanned."""

    def __init__(self, own: int, total: int) -> None:
        self.own, self.total = own, total


_current = contextvars.ContextVar[Division]("division")


def current() -> Division:
    return _current.get(Division())


@contextlib.contextmanager
def applied(division: Division) -> Iterator[None]:
    """Applies `division` to the sources that this thread opens in the block."""
    token = _current.set(division)
    try:
        yield
    finally:
        _current.reset(token)
