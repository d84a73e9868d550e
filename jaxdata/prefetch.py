"""Builds and places batches ahead of the training loop, on threads."""

from __future__ import annotations

import collections
import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future

from jaxdata import machine
from jaxdata.batches import BatchBuilder, Built


class Prefetcher:
    """Keeps `depth` calls of `make` in flight on `pool`, and hands out their results in order.

    Memory follows `depth` alone, since more threads only share the same batches' rows.
    """

    def __init__(
        self, make: Callable[[int], Built], steps: range, depth: int, pool: Executor
    ) -> None:
        self._make, self._steps, self._pool = make, iter(steps), pool
        self._pending: collections.deque[Future[Built]] = collections.deque()
        self._submit(depth)

    def _submit(self, count: int) -> None:
        for step in itertools.islice(self._steps, count):
            self._pending.append(self._pool.submit(self._make, step))

    def take(self) -> Built:
        built = self._pending[0].result()
        self._pending.popleft()
        self._submit(1)
        return built

    def close(self) -> None:
        self._pending.clear()
        stop(self._pool)


def stop(pool: Executor) -> None:
    # The garbage collector may close an iterator on one of our threads, which cannot wait.
    own_thread = threading.current_thread().name.startswith(machine.THREAD_PREFIX)
    pool.shutdown(wait=not own_thread, cancel_futures=True)


class ThreadPrefetcher(Prefetcher):
    def __init__(
        self,
        builder: BatchBuilder,
        place: Callable[[Built], Built],
        steps: range,
        depth: int,
        threads: int,
    ) -> None:
        decoders = self._decoders = machine.thread_pool(threads)

        def make(step: int) -> Built:
            return place(builder.build(step, decoders, threads))

        super().__init__(make, steps, depth, machine.thread_pool(depth))

    def close(self) -> None:
        stop(self._decoders)  # first, so that batches in flight are given up and not finished
        super().close()
