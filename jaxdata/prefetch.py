"""Builds and places batches ahead of the training loop."""

from __future__ import annotations

import collections
import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future

from jaxdata import machine
from jaxdata.batches import Built


class Prefetcher:
    """Keeps `depth` batches in flight on `pool`, and hands them out in order.

    Memory follows `depth` alone, since more threads only share the same batches' rows.
    """

    def __init__(
        self, submit: Callable[[int], Future[Built]], steps: range, depth: int, pool: Executor
    ) -> None:
        self._futures, self._pool = map(submit, steps), pool
        self._pending = collections.deque(itertools.islice(self._futures, depth))

    def take(self) -> Built:
        built = self._pending[0].result()
        self._pending.popleft()
        self._pending.extend(itertools.islice(self._futures, 1))
        return built

    def close(self) -> None:
        self._pending.clear()
        # The garbage collector may close an iterator on one of our threads, which cannot wait.
        own_thread = threading.current_thread().name.startswith(machine.THREAD_PREFIX)
        self._pool.shutdown(wait=not own_thread, cancel_futures=True)
