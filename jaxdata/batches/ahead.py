"""Fetches what the next steps will read, and keeps the blocks that they draw from."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any

from jaxdata.keys import Integers
from jaxdata.samplers.steps import Order
from jaxdata.sources import holding
from jaxdata.sources.base import Source
from jaxdata.sources.fetches import Fetch

_SHARE_OF_BUFFER_AHEAD = 0.25


class _Hold(list[Fetch]):
    """A list to which there can be weak references."""


class ReadAhead:
    """The fetches for one reader of the steps before `stop`. They are freed when it is dropped.

    `in_flight` steps are built at once, and may start in any order.
    """

    def __init__(
        self,
        source: Source,
        order: Order,
        rows: Integers,
        stop: int,
        in_flight: int,
        indices_of: Callable[[int], Integers],
    ) -> None:
        self._source, self._order, self._rows = source, order, rows
        self._stop, self._in_flight, self._indices_of = stop, in_flight, indices_of
        self._holds: weakref.WeakValueDictionary[Hashable, _Hold] = weakref.WeakValueDictionary()
        self._recent: dict[int, list[_Hold]] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        reader = self._stop, self._in_flight, self._indices_of
        return ReadAhead, (self._source, self._order, self._rows, *reader)

    def advance(self, step: int) -> object:
        """Starts the fetches from `step` on. Keep the result while that step is being built."""
        if not self._source.can_fetch:
            return None
        count = 1 + -(-holding.examples_ahead() // len(self._rows))
        with self._lock:
            holds = self._blocks(step, count)
            for later in self._order.stretch(range(step, min(step + count, self._stop))):
                holds.append(self._hold(later, self._indices_of, as_block=False))
            near = {s: h for s, h in self._recent.items() if abs(s - step) <= self._in_flight}
            self._recent = near | {step: holds}
        return holds

    def _blocks(self, step: int, count: int) -> list[_Hold]:
        if (lanes := self._order.lanes) is None:
            return []
        count = max(count, int(_SHARE_OF_BUFFER_AHEAD * lanes.buffer) // self._order.batch_size)
        own = lanes.of_rows(self._rows)
        # At the start, this step's blocks are asked for before those of later steps.
        blocks = [] if self._recent else lanes.in_play(range(step, step + 1), own)
        blocks += lanes.in_play(range(step, min(step + count, self._stop)), own)
        return [self._hold(block, lanes.indices, as_block=True) for block in blocks]

    def _hold(self, key: Hashable, indices_of: Callable[[Any], Integers], as_block: bool) -> _Hold:
        """The fetches of `key`, a step or a block, which are started unless they are held."""
        if (hold := self._holds.get(key)) is None:
            hold = self._holds[key] = _Hold(holding.hold(self._source, indices_of(key), as_block))
        return hold

    def release(self) -> None:
        """Drops every fetch, even one in a result of `advance` that a traceback refers to."""
        self._recent = {}
        for reference in self._holds.valuerefs():  # a copy, so a finalizer needs no lock
            if hold := reference():
                hold.clear()
