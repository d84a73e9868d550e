"""How `jaxdata index` divides the search for offsets, which happens while a source is opened."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import NamedTuple


class Division(NamedTuple):
    """Who scans which shards.

    Attributes:
        part: With (i, n), every n-th shard from shard i is this process's own.
        executor: Whose workers scan them, in place of this process's threads.
        only_own: Whether to stop after those with `PartScanned`, and not go on with the others.
    """

    part: tuple[int, int] = (0, 1)
    executor: Executor | None = None
    only_own: bool = False


class PartScanned(Exception):
    """A source cannot be opened, since only `own` of its `total` shards were to be scanned."""

    def __init__(self, own: int, total: int) -> None:
        self.own, self.total = own, total


_current = contextvars.ContextVar[Division]("division")


def current() -> Division:
    return _current.get(Division())


@contextlib.contextmanager
def applied(division: Division) -> Iterator[None]:
    """The sources that this thread opens in the block follow `division`."""
    token = _current.set(division)
    try:
        yield
    finally:
        _current.reset(token)
