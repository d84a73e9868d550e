"""Has workers build this host's rows: processes on this machine, or those of an executor."""

from __future__ import annotations

import functools
import threading
from concurrent.futures import Executor
from typing import Any

from jaxdata.batches.ahead import ReadAhead
from jaxdata.batches.builder import BatchBuilder, Built, Task, Threads
from jaxdata.executors.flight import Call, Flight
from jaxdata.executors.workers import Workers
from jaxdata.sources import copies
from jaxdata.system.numeric import Values
from jaxdata.system.threads import thread_pool


class _Builder:
    """The batch builder that a worker holds.

    Without `threads`, it builds on the executor's own thread.
    """

    def __init__(self, builder: BatchBuilder, threads: int | None) -> None:
        self._builder, self._count = builder, threads

    @functools.cached_property
    def _threads(self) -> Threads | None:
        return Threads(thread_pool(self._count), self._count) if self._count else None

    def build(self, task: Task) -> tuple[Built, list[Values]]:
        """The batch, and the checksums of the files that it was read from."""
        with _starting:  # so that calls that come together share one pool
            threads = self._threads
        built = self._builder.carry_out(task, threads)
        return built, copies.checksums_read(self._builder.reads(task))


_starting = threading.Lock()


def start_workers(
    builder: BatchBuilder, executor: Executor | None, processes: int, threads: int | None
) -> Workers:
    """Workers that hold `builder`: those of `executor`, or else new processes."""
    held = _Builder(builder.for_workers(), threads)
    if executor is not None:
        return copies.workers_with(executor, builder.source, held)
    workers = Workers.started(processes, held)
    workers.in_flight = workers.most_in_flight
    return workers


class RemoteSteps:
    """A range of steps that workers build. Several threads take them, roughly in order.

    Workers fetch their own examples. With `ahead`, this process fetches them and sends them along.
    """

    def __init__(
        self,
        workers: Workers,
        builder: BatchBuilder,
        steps: range,
        revisited: bool,
        takers: int,
        ahead: ReadAhead | None,
    ) -> None:
        work = functools.partial(_build, builder, revisited, ahead, not workers.are_ours)
        self._flight, self._steps, self._ahead = Flight(workers, work, steps, takers), steps, ahead

    def build(self, step: int) -> Built:
        return self._flight.take(self._steps.index(step))

    def close(self) -> None:
        self._flight.close()
        if self._ahead is not None:
            self._ahead.release()


def _build(
    builder: BatchBuilder,
    revisited: bool,
    ahead: ReadAhead | None,
    is_elsewhere: bool,
    step: int,
    call: Call[Any],
) -> Built:
    held = ahead.advance(step) if ahead else None
    task = builder.task(step, revisited, sends_records=ahead is not None)
    build, reads = functools.partial(_Builder.build, task=task), builder.reads(task)
    result: tuple[Built, list[Values]]
    result = copies.checked_call(call, build, reads, _has_skipped) if is_elsewhere else call(build)
    copies.confirm(reads, result[1])
    del held
    return result[0]


def _has_skipped(result: tuple[Built, list[Values]]) -> bool:
    return bool(result[0].skipped)
