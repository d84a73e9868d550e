"""Step -> this host's rows of the global batch, as a Grain MapDataset."""

from __future__ import annotations

import builtins
import contextlib
import functools
import sys
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple, TypeVar

import grain
import numpy as np

from jaxdata import machine
from jaxdata import order as ordering
from jaxdata.buffer import Batch, BatchBuffer, Shapes
from jaxdata.errors import DataError
from jaxdata.keys import Integers
from jaxdata.order import Order, Rows
from jaxdata.pipeline import Pipeline, StackWindows
from jaxdata.sources.base import Source, open_example
from jaxdata.transforms import View

T = TypeVar("T")
Skipped = list[tuple[int, DataError]]  # by row

_ROWS_TOGETHER = 8192
_MAX_RUN = 64
_MAX_SUBSTITUTES = 100
_SURVEY_SIZE = 512
_SURVEY_LEAD = 24


class Built(NamedTuple):
    batch: Batch
    skipped: list[DataError]


class _Block(NamedTuple):
    """Several steps, planned together: each NumPy call costs more than a batch's rows do."""

    rows: Rows
    windows: StackWindows


class BatchBuilder:
    """Builds `rows` of any step's batch. It holds nothing that changes a result."""

    def __init__(
        self, source: Source, views: list[View], order: Order, rows: Integers, skip_errors: bool
    ) -> None:
        self._source, self._order, self._rows = source, order, rows
        self._skip_errors = skip_errors
        self._pipeline = Pipeline(source, views)
        self._shapes = Shapes(source)
        self._steps_together = min(-(-_ROWS_TOGETHER // len(rows)), order.steps_per_epoch)
        self._blocks: dict[int, _Block] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_blocks": {}}

    def _block(self, first_step: int) -> _Block:
        if (block := self._blocks.get(first_step)) is None:
            starts = self._order.batch_size * np.arange(self._steps_together)
            rows = self._order.rows(first_step, (starts[:, None] + self._rows).ravel())
            block = _Block(rows, StackWindows(rows.keys))
            self._blocks = dict([*list(self._blocks.items())[-1:], (first_step, block)])
        return block

    def build(self, step: int) -> Built:
        """On the calling thread."""
        tasks, finish = self._plan(step, 1)
        return finish([task() for task in tasks])

    def submit(
        self, step: int, pool: Executor, threads: int, then: Callable[[Built], T]
    ) -> Future[T]:
        """On `pool`, whose `threads` also call `then` with the batch."""

        def plan() -> machine.Plan[Skipped, T]:
            tasks, finish = self._plan(step, threads)
            return tasks, lambda skipped: then(finish(skipped))

        return machine.fan_out(pool, plan)

    def _plan(self, step: int, threads: int) -> machine.Plan[Skipped, Built]:
        count, within_epoch = len(self._rows), step % self._order.steps_per_epoch
        place = within_epoch % self._steps_together
        block, part = self._block(step - place), slice(place * count, (place + 1) * count)
        rows = Rows._make(field[part] for field in block.rows)
        if (batch := self._pipeline.gather(rows.indices, block.windows, part)) is not None:
            for field, values in batch.items():
                self._shapes.check(field, values.shape[1:], int(rows.indices[0]))
            return [], functools.partial(_finish, batch, rows)
        out, length = BatchBuffer(count, self._shapes), min(_MAX_RUN, -(-count // threads))
        runs = [range(start, min(start + length, count)) for start in range(0, count, length)]
        tasks = [functools.partial(self._fill, out, rows, run) for run in runs]
        return tasks, lambda skipped: _finish(out.finish(), rows, skipped)

    def _fill(self, out: BatchBuffer, rows: Rows, run: range) -> Skipped:
        pending, indices = list(run), rows.indices[run.start : run.stop]
        errors: Skipped = []
        for attempt in range(_MAX_SUBSTITUTES):
            unreadable = self._pipeline.fill(out, pending, indices.tolist(), rows.keys)
            if not unreadable:
                return errors
            errors += sorted(unreadable.items())
            if not self._skip_errors:
                raise errors[0][1]
            if self._is_mostly_unreadable:
                break
            pending = sorted(unreadable)
            indices = self._order.substitutes(rows.keys[pending], attempt)
        raise DataError(f"most examples are unreadable, too many to skip. One is {errors[0][1]}")

    @functools.cached_property
    def _is_mostly_unreadable(self) -> bool:
        """Surveys a fixed sample, so that every host comes to the same answer."""
        lead = 0
        for index in ordering.sample(len(self._source), _SURVEY_SIZE).tolist():
            lead += 1
            with contextlib.suppress(DataError):
                open_example(self._source, index)[0].pixels()
                lead -= 2
            if abs(lead) >= _SURVEY_LEAD:
                break
        return lead > 0


def _finish(batch: Batch, rows: Rows, runs: list[Skipped]) -> Built:
    skipped, mask = [item for run in runs for item in run], rows.real.copy()
    mask[[row for row, _ in skipped]] = False
    index = np.where(rows.real, rows.indices, -1).astype(np.int32)
    return Built({**batch, "index": index, "mask": mask}, [error for _, error in skipped])


class ErrorLog:
    """The unreadable examples that this host has skipped. Each is reported once."""

    def __init__(self) -> None:
        self.errors: dict[str | None, DataError] = {}
        self._lock = threading.Lock()

    def record(self, built: Built) -> Batch:
        for error in built.skipped:
            with self._lock:
                is_new = error.path not in self.errors
                self.errors.setdefault(error.path, error)
            if is_new:
                warnings.warn(f"skipped {error}", stacklevel=3)
        return built.batch

    def __reduce__(self) -> tuple[object, ...]:
        return ErrorLog, ()


class HostBatches(grain.MapDataset[Batch]):
    """This host's NumPy batches, before any device op. Each is built on the calling thread."""

    def __init__(self, builder: BatchBuilder, steps: int | None, log: ErrorLog) -> None:
        super().__init__()
        self._builder, self._log = builder, log
        self._steps = sys.maxsize if steps is None else steps  # how Grain says "endless"

    def __len__(self) -> int:
        return self._steps

    def __getitem__(self, index: int | builtins.slice) -> Any:
        if isinstance(index, slice):
            return self.slice(index)
        # Grain's `repeat` reads past the end, and expects a dataset to start over.
        return self._log.record(self._builder.build(int(index) % self._steps))

    def to_iter_dataset(
        self, read_options: grain.ReadOptions | None = None, *, allow_nones: bool = False
    ) -> grain.IterDataset[Batch]:
        # Grain's default holds 500 elements, and here an element is a whole batch.
        options = read_options or grain.ReadOptions(num_threads=4, prefetch_buffer_size=4)
        return super().to_iter_dataset(options, allow_nones=allow_nones)
