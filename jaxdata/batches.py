"""Step -> this host's rows of the global batch, as a Grain MapDataset."""

from __future__ import annotations

import builtins
import contextlib
import functools
import sys
import threading
import warnings
from concurrent.futures import Executor
from typing import Any, NamedTuple

import grain
import numpy as np

from jaxdata import order as ordering
from jaxdata.buffer import Batch, BatchBuffer, Shapes
from jaxdata.errors import DataError
from jaxdata.keys import Integers
from jaxdata.order import Order, Rows
from jaxdata.pipeline import Pipeline
from jaxdata.sources.base import Source, open_example
from jaxdata.transforms import View

_MAX_RUN = 32
_MAX_SUBSTITUTES = 100
_SURVEY_SIZE = 512
_SURVEY_LEAD = 24


class Built(NamedTuple):
    batch: Batch
    skipped: list[DataError]


class BatchBuilder:
    """Builds `rows` of any step's batch. It holds nothing that changes a result."""

    def __init__(
        self, source: Source, views: list[View], order: Order, rows: Integers, skip_errors: bool
    ) -> None:
        self._source, self._order, self._rows = source, order, rows
        self._skip_errors = skip_errors
        self._pipeline = Pipeline(source, views)
        self._shapes = Shapes(source)

    def build(self, step: int, pool: Executor | None = None, threads: int = 1) -> Built:
        rows = self._order.rows(step, self._rows)
        mask, skipped = rows.real.copy(), []
        if (batch := self._pipeline.gather(rows.indices, rows.keys)) is not None:
            for field, values in batch.items():
                self._shapes.check(field, values.shape[1:], int(rows.indices[0]))
        else:
            out, count = BatchBuffer(len(mask), self._shapes), len(mask)
            length = min(_MAX_RUN, -(-count // threads))
            runs = [range(start, min(start + length, count)) for start in range(0, count, length)]
            fill = functools.partial(self._fill, out, rows)
            for errors in (map if pool is None else pool.map)(fill, runs):
                mask[[row for row, _ in errors]] = False
                skipped += [error for _, error in errors]
            batch = out.finish()
        index = np.where(rows.real, rows.indices, -1).astype(np.int32)
        return Built({**batch, "index": index, "mask": mask}, skipped)

    def _fill(self, out: BatchBuffer, rows: Rows, run: range) -> list[tuple[int, DataError]]:
        pending, indices = list(run), rows.indices[run.start : run.stop]
        errors: list[tuple[int, DataError]] = []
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
