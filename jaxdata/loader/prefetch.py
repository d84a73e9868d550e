"""Builds batches, and starts their transfers, ahead of the training loop."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from jaxdata.batches.ahead import ReadAhead
from jaxdata.batches.builder import BatchBuilder, Built, Threads
from jaxdata.errors import DataError
from jaxdata.loader.placement import Placement
from jaxdata.loader.remote import RemoteSteps
from jaxdata.system import turns
from jaxdata.system.threads import shut_down, thread_pool

_T = TypeVar("_T")

# Groups that each take one whole plan last equally long, so threads seldom wait for their turn.
_GROUP_BYTES, _GROUP_STEPS = 16 << 20, (32, 16, 8, 4, 2)


class Prefetcher:
    """Keeps `depth` tasks in flight, and hands their batches out in order.

    A task is one batch. Small batches that are only copied from arrays ("gathered") take less time
    to build than to hand from thread to thread, so a task is then a group of them. More threads
    take no more memory, since they fill the rows of the same batches.
    """

    def __init__(
        self,
        builder: BatchBuilder | RemoteSteps,
        placement: Placement,
        steps: range,
        revisited: bool,
        depth: int,
        threads: int,
        ahead: ReadAhead | None,
    ) -> None:
        build: Callable[[int], Built]
        if isinstance(builder, RemoteSteps):
            self._pools, build = [thread_pool(depth)], builder.build
        else:
            # Gathered batches are built by the first pool itself, and the others only wait there.
            builders = min(depth, threads if builder.may_gather else max(threads, 2))
            self._pools = [thread_pool(builders), thread_pool(threads)]
            # One of the batches in flight is usually done, or waits for its last run.
            for_rows = Threads(self._pools[1], threads / max(min(depth - 1, len(steps)), 1))
            build = functools.partial(builder.build, revisited=revisited, threads=for_rows)
        self._process, self._ahead = os.getpid(), ahead
        self._builder, self._placement = builder, placement
        self._build, self._depth, self._left = build, depth, steps
        self._may_group = isinstance(builder, BatchBuilder) and builder.takes_turns
        self._turn = threading.Lock() if self._may_group else None
        self._together = 1
        self._pending = collections.deque[tuple[range, Future[list[Built] | None]]]()
        self._ready = collections.deque[Built]()
        self._submit()

    def take(self) -> Built:
        """The next step's batch, already placed."""
        while not self._ready:
            steps = self._pending[0][0]
            # A variable for the future would form a cycle with its error, and keep workers alive.
            if (built := self._pending[0][1].result()) is None:
                self._pending.clear()
                self._left = range(steps.start, self._left.stop)
                self._may_group, self._together = False, 1
            else:
                self._pending.popleft()
                self._ready += built
                if self._may_group and (size := built[0].gathered_bytes):
                    self._together = next((n for n in _GROUP_STEPS if n * size <= _GROUP_BYTES), 1)
            self._submit()
        return self._ready.popleft()

    def _submit(self) -> None:
        while self._left and len(self._pending) < self._depth:
            steps = self._left[: self._together]
            work: Callable[[], list[Built] | None]
            if len(steps) > 1 and isinstance(self._builder, BatchBuilder):
                steps = self._builder.planned_together(steps)
                work = functools.partial(_gather_and_put, self._builder, self._placement, steps)
            else:
                way = self._build, self._placement, self._ahead
                work = functools.partial(_build_and_put, *way, steps.start)
            self._pending.append((steps, self._pools[0].submit(_in_turn, self._turn, work)))
            self._left = self._left[len(steps) :]

    def close(self) -> None:
        self._pending.clear()
        if isinstance(self._builder, RemoteSteps):
            self._builder.close()  # first, since the threads below wait for its steps
        if os.getpid() == self._process:  # a fork has none of the threads
            shut_down(*self._pools)
        if self._ahead is not None:
            self._ahead.release()


def _build_and_put(
    build: Callable[[int], Built], placement: Placement, ahead: ReadAhead | None, step: int
) -> list[Built]:
    held = ahead.advance(step) if ahead else None
    built = build(step)
    del held
    return [built._replace(batch=placement.put(built.batch))]


def _gather_and_put(
    builder: BatchBuilder, placement: Placement, steps: range
) -> list[Built] | None:
    """The batches of `steps` from one gather, or None if they must be built one by one.

    An error gives None too, so that it is raised at its own step.
    """
    with contextlib.suppress(DataError):
        if (group := builder.gather(steps)) is not None:
            batches = placement.put({str(n): built.batch for n, built in enumerate(group)})
            return [built._replace(batch=batches[str(n)]) for n, built in enumerate(group)]
    return None


def _in_turn(turn: threading.Lock | None, work: Callable[[], _T]) -> _T:
    with turns.taken(turn) if turn else contextlib.nullcontext():
        return work()
