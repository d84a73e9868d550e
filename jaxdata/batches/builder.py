"""Builds this host's rows of a step's global batch."""

from __future__ import annotations

import copy
import functools
import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np

from jaxdata.batches import trials
from jaxdata.batches.ahead import ReadAhead
from jaxdata.batches.buffer import BatchBuffer
from jaxdata.batches.gather import Gatherer, may_only_copy
from jaxdata.batches.painter import Targets
from jaxdata.batches.rows import RowWriter
from jaxdata.batches.stacking import Batch
from jaxdata.batches.views import View
from jaxdata.errors import ChangedError, DataError
from jaxdata.keys import Integers
from jaxdata.samplers.steps import Order, StepRows
from jaxdata.sources import holding
from jaxdata.sources.base import Source
from jaxdata.sources.store import Reads
from jaxdata.sources.unreadable import SkipGuard, too_many
from jaxdata.system import turns
from jaxdata.system.numeric import Values

_Skipped = list[tuple[int, DataError]]  # each skipped row, and its error

_ROWS_PLANNED_TOGETHER = 4096
_PLANS_KEPT = 3
_MAX_RUN = 256
_MIN_RUN_SECONDS = 0.02  # a run's fixed cost is a few percent of this
_MAX_SUBSTITUTES = 100


class Built(NamedTuple):
    """A batch, and what it went without."""

    batch: Batch
    skipped: list[DataError]
    left_out: list[str]  # keys that transforms made, and that no array can hold
    gathered_bytes: int = 0  # the batch's size, if it was made in one gather


class Task(NamedTuple):
    """A step to build, with all that a builder in another process cannot know."""

    step: int
    revisited: bool
    rows: StepRows | None = None
    records: Sequence[Any] = ()


class Threads(NamedTuple):
    """The threads that fill rows, and how many of them one batch should keep busy."""

    pool: Executor
    share: float


class _Plan(NamedTuple):
    """The rows of several steps. They are planned together to spread the cost of NumPy calls."""

    rows: StepRows
    gatherer: Gatherer


class BatchBuilder:
    """Builds `rows` of any step's batch. It holds nothing that changes a result.

    `bucket_views` has the views of each bucket, or just one list that serves all.
    """

    def __init__(
        self,
        source: Source,
        bucket_views: Sequence[list[View]],
        order: Order,
        rows: Integers,
        skip_errors: bool,
        class_count: int | None = None,
    ) -> None:
        self.source, self._bucket_views = source, bucket_views
        self._order, self._rows = order, rows
        try_out = functools.partial(trials.try_in_any, source, bucket_views)
        self._guard, self._skips = SkipGuard(len(source), try_out), skip_errors
        self._class_count = class_count
        self.may_gather = len(bucket_views) == 1 and may_only_copy(bucket_views[0])
        self.takes_turns = self.may_gather and not source.can_fetch
        self._plans: dict[int, _Plan] = {}
        self._shortest_run = 1
        self._undeclared: dict[int, frozenset[str]] = {}  # for each list of views

    @property
    def calls_function(self) -> bool:
        """Whether the indices come from a user's sampler function."""
        return self._order.function is not None

    @property
    def _steps_together(self) -> int:
        return min(-(-_ROWS_PLANNED_TOGETHER // len(self._rows)), self._order.steps_per_epoch)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_plans": {}}

    def with_order(self, order: Order) -> BatchBuilder:
        builder = copy.copy(self)  # without its plans
        builder._order = order
        return builder

    def for_workers(self) -> BatchBuilder:
        """The builder to send to workers. It has no sampler function, as tasks carry their rows."""
        if not self.calls_function:
            return self
        return self.with_order(Order(self._order.count, self._order.batch_size))

    def read_ahead(self, stop: int, in_flight: int) -> ReadAhead:
        return ReadAhead(self.source, self._order, self._rows, stop, in_flight, self.indices)

    def epoch_of(self, step: int) -> int:
        return step // self._order.steps_per_epoch

    def indices(self, step: int) -> Integers:
        plan, part = self._planned(step)
        return plan.rows.indices[part]

    def reads(self, task: Task) -> Reads:
        """The stores and records that a task's examples are read from."""
        if (rows := task.rows) is None:
            plan, part = self._planned(task.step)
            rows = plan.rows.at(part)
        views = self._bucket_views[self._order.bucket(task.step) % len(self._bucket_views)]
        frames = views[0].time.reads(self.source, rows.indices, rows.keys) if views[0].time else []
        return self.source.reads(rows.indices) + frames

    def task(self, step: int, revisited: bool, sends_records: bool = False) -> Task:
        """Returns a step's task for a worker.

        With `sends_records` it carries what has been fetched here, so the worker need not fetch it.
        """
        if not (sends_records or self.calls_function):
            return Task(step, revisited)
        plan, part = self._planned(step)
        rows = plan.rows.at(part)
        records = holding.held_records(self.source, rows.indices) if sends_records else []
        return Task(step, revisited, rows if self.calls_function else None, records)

    def build(self, step: int, revisited: bool, threads: Threads | None = None) -> Built:
        """Builds a step's batch. `revisited`, a hint for speed, says that its examples recur."""
        return self.carry_out(Task(step, revisited), threads)

    def carry_out(self, task: Task, threads: Threads | None = None) -> Built:
        if task.rows is None:
            plan, part = self._planned(task.step)
        else:
            plan, part = self._plan_of(task.rows), slice(0, len(self._rows))
        rows, held = plan.rows.at(part), []
        if self.source.can_fetch:
            held += holding.adopt(self.source, rows.indices, task.records) if task.records else []
            held += holding.hold(self.source, rows.indices)
        try:
            if self.may_gather and (gathered := self._gather(plan, part)):
                return gathered[0]
            with turns.given_up():
                return self._build_in_runs(rows, task, threads)
        finally:
            held.clear()

    def _planned(self, step: int) -> tuple[_Plan, slice]:
        """The plan that holds a step, and the step's part of its rows."""
        count, place = len(self._rows), step % self._order.steps_per_epoch % self._steps_together
        return self._plan(step - place), slice(place * count, (place + 1) * count)

    def planned_together(self, steps: range) -> range:
        """The leading part of `steps` that one `gather` can take."""
        place = steps.start % self._order.steps_per_epoch
        in_plan = self._steps_together - place % self._steps_together
        return steps[: min(in_plan, self._order.steps_per_epoch - place)]

    def gather(self, steps: range) -> list[Built] | None:
        """The batches of `steps` from one gather, or None unless small images are only copied."""
        plan, first = self._planned(steps.start)
        return self._gather(plan, slice(first.start, first.start + len(self._rows) * len(steps)))

    def _gather(self, plan: _Plan, part: slice) -> list[Built] | None:
        rows, count = plan.rows.at(part), len(self._rows)
        if (whole := plan.gatherer.gather(rows.indices, part)) is None:
            return None
        size = sum(array.nbytes for array in whole.values()) * count // len(rows.real)
        group = []
        for own in (slice(start, start + count) for start in range(0, len(rows.real), count)):
            batch = {key: array[own] for key, array in whole.items()}
            group.append(self._built(batch, rows.at(own), [], [])._replace(gathered_bytes=size))
        return group

    def _build_in_runs(self, rows: StepRows, task: Task, threads: Threads | None) -> Built:
        count, bucket = len(self._rows), self._order.bucket(task.step)
        views = self._bucket_views[number := bucket % len(self._bucket_views)]
        out = BatchBuffer(self.source, views, count, self._undeclared_keys(number, threads))
        writer = RowWriter(self.source, views, out, task.revisited)
        fill = functools.partial(self._fill, writer, rows, bucket)
        spread: Callable[[Any, Iterable[Integers]], Iterator[_Skipped]] = (
            threads.pool.map if threads else map
        )
        # A shape that is still open is decided by the first row, which therefore goes alone.
        skipped = [] if out.is_allocated else list(spread(fill, [np.arange(1)]))
        rest = np.arange(len(skipped), count)
        skipped += spread(fill, self._runs(rest, threads.share if threads else 1))
        return self._built(
            out.batch(), rows, [item for run in skipped for item in run], sorted(out.left_out)
        )

    def _undeclared_keys(self, number: int, threads: Threads | None) -> frozenset[str]:
        """The keys that a bucket's Python transforms change, as a trial run shows."""
        if not any(view.transforms for view in self._bucket_views[number]):
            return frozenset()
        if number not in self._undeclared:
            find = functools.partial(trials.changed_keys, self.source, self._bucket_views[number])
            # The trial runs in the pool, since with threads=1 a dataset may allow only one reader.
            self._undeclared[number] = threads.pool.submit(find).result() if threads else find()
        return self._undeclared[number]

    def _plan_of(self, rows: StepRows) -> _Plan:
        return _Plan(rows, Gatherer(self.source, self._bucket_views[0], rows.keys))

    def _plan(self, first_step: int) -> _Plan:
        if (plan := self._plans.get(first_step)) is None:
            starts = self._order.batch_size * np.arange(self._steps_together)
            rows = self._order.rows(first_step, (starts[:, None] + self._rows).ravel())
            plan = self._plan_of(rows)
            self._plans = dict([*list(self._plans.items())[1 - _PLANS_KEPT :], (first_step, plan)])
        return plan

    def _runs(self, rows: Integers, threads: float) -> list[Integers]:
        """Splits rows into runs, each of which one thread fills."""
        count = max(-(-len(rows) // _MAX_RUN), min(round(threads), len(rows) // self._shortest_run))
        return np.array_split(rows, count) if len(rows) else []

    def _fill(self, writer: RowWriter, rows: StepRows, bucket: int, run: Integers) -> _Skipped:
        """Writes a run of rows. It returns those whose unreadable examples it has replaced."""
        started = time.thread_time()
        unreadable = writer.write(Targets(run, rows.indices[run], rows.keys[run]))
        if self.source.is_local and len(run) >= self._shortest_run:  # so no time is I/O
            seconds = max(time.thread_time() - started, 1e-6) / len(run)
            self._shortest_run = min(int(_MIN_RUN_SECONDS / seconds) + 1, _MAX_RUN)
        skipped: _Skipped = []
        for attempt in range(_MAX_SUBSTITUTES):
            if not unreadable:
                return skipped
            skipped += sorted(unreadable.items())
            if not self._skips:
                raise skipped[0][1]
            for error in unreadable.values():
                self._guard.allow(error if isinstance(error, ChangedError) else skipped[0][1])
            run = np.array(sorted(unreadable))
            substitutes = self._order.substitutes(rows.at(run), attempt, bucket)
            unreadable = writer.write(Targets(run, substitutes, rows.keys[run]))
        raise too_many(skipped[0][1])

    def _built(self, batch: Batch, rows: StepRows, skipped: _Skipped, left_out: list[str]) -> Built:
        if self._class_count and isinstance(labels := batch.get("label"), np.ndarray):
            skipped = skipped + self._without_class(labels, rows, dict(skipped), self._class_count)
        for view in self._bucket_views[0]:
            if not view.has_image:
                batch.pop(view.name, None)
        mask = rows.real.copy()
        if skipped:
            mask[[row for row, _ in skipped]] = False
        batch = {
            **dict(sorted(batch.items())),
            "index": self._order.batch_index(rows),
            "mask": mask,
        }
        return Built(batch, [error for _, error in skipped], left_out)

    def _without_class(
        self, labels: Values, rows: StepRows, masked: Container[int], count: int
    ) -> _Skipped:
        """The rows whose label is outside the `count` classes. In a list, -1 is only padding."""
        if labels.dtype.kind not in "iu":
            return []
        is_wrong = (labels >= count) | (labels < (0 if labels.ndim == 1 else -1))
        wrong: _Skipped = []
        for row in np.unique(is_wrong.nonzero()[0]).tolist():
            if row not in masked:
                cause = f"{count} classes cannot hold label {labels[row]}"
                wrong.append((row, DataError(cause, self.source.locate(int(rows.indices[row])))))
        if wrong and not self._skips:
            wrong[0][1].add_note('on_error="skip" would mask such examples')
            raise wrong[0][1]
        return wrong
