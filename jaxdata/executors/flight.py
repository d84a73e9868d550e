"""Keeps enough calls in flight that all workers are busy, and gives their results in order."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError, Future, InvalidStateError
from typing import Any, Generic, TypeVar

from jaxdata.executors.workers import MOST_IN_FLIGHT, Workers
from jaxdata.system.threads import shut_down, thread_pool

_T = TypeVar("_T")
_R = TypeVar("_R")

Call = Callable[[Callable[[Any], _R]], _R]  # runs a function of the workers' object on one of them


class Flight(Generic[_T, _R]):
    """Runs `work(item, call)` for each item, on threads of this process that wait for workers.

    An executor does not tell how many workers it has. So the number in flight grows whenever a
    result is not ready when it is taken, and only while more workers are found to reply.

    Args:
        workers: The workers that `call` reaches.
        work: Prepares what a worker needs for one item, and passes that to `call`.
        items: The items, in the order in which their results are taken.
        takers: How many threads take results at once, each for an item of its own.
    """

    def __init__(
        self,
        workers: Workers,
        work: Callable[[_T, Call[Any]], _R],
        items: Sequence[_T],
        takers: int = 1,
    ) -> None:
        self._workers, self._work, self._items, self._takers = workers, work, items, takers
        self._abandoned = Future[None]()
        self._call = functools.partial(workers.call, abandoned=self._abandoned)
        self._pool, self._process = thread_pool(MOST_IN_FLIGHT + takers), os.getpid()
        self._lock = threading.Lock()
        self._futures: dict[int, Future[_R]] = {}
        self._started = 0

    def take(self, position: int) -> _R:
        """The result for `items[position]`."""
        self._start_ahead_of(position)
        future = self._futures.pop(position)
        try:
            if not future.done():
                future.exception()  # waits, so that the workers that reply meanwhile are counted
                workers = self._workers
                workers.in_flight = max(workers.in_flight, workers.useful_in_flight())
            return future.result()
        finally:
            del future  # a cycle through its error's traceback would keep the workers alive

    def _start_ahead_of(self, position: int) -> None:
        stop = position + 1 + max(self._workers.in_flight - self._takers, 0)
        with self._lock:
            while self._started < min(stop, len(self._items)):
                if self._abandoned.done():
                    raise CancelledError
                item = self._items[self._started]
                self._futures[self._started] = self._pool.submit(self._work, item, self._call)
                self._started += 1

    def close(self) -> None:
        """Gives up the calls that are left."""
        if os.getpid() == self._process:  # a fork has none of the threads
            with contextlib.suppress(InvalidStateError):
                self._abandoned.set_result(None)
            shut_down(self._pool)


def map_on(
    workers: Workers, work: Callable[[_T, Call[Any]], _R], items: Sequence[_T]
) -> Generator[_R]:
    """Yields each item's result, and then closes `workers`."""
    with contextlib.closing(workers), contextlib.closing(Flight(workers, work, items)) as flight:
        yield from map(flight.take, range(len(items)))
