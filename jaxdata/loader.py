"""The loader and its iterator."""

from __future__ import annotations

import functools
import operator
import sys
import warnings
import weakref
import zlib
from concurrent.futures import Executor, Future
from typing import Any, Self, SupportsIndex

import grain
import numpy as np
import numpy.typing as npt

from jaxdata import checks, machine, order, resume
from jaxdata.batches import BatchBuilder, Built, ErrorLog, HostBatches
from jaxdata.buffer import Batch
from jaxdata.errors import DataError
from jaxdata.ops.convert import Normalize, OneHot
from jaxdata.placement import Placement
from jaxdata.prefetch import Prefetcher
from jaxdata.sources.base import class_count
from jaxdata.sources.external import as_source
from jaxdata.transforms import Transforms, compile_views
from jaxdata.workers import ProcessPrefetcher


class Loader(grain.IterDataset[Batch]):
    """Batches of global `jax.Array`s, each a pure function of the data, the seed and the step.

    A batch is a dict of `image`, `label` (if there are labels), `index` and `mask`.

    Args:
        source: A jaxdata source, or any dataset with `len` and indexing.
        transforms: A list of ops, or a dict of such lists for several views of each image.
        batch_size: Rows in the global batch, over all devices of all hosts.
        seed: Decides the order and every random op.
        shuffle: Gives each epoch an order of its own.
        epochs: How many there are; None for no end.
        drop_remainder: Leaves out a short last batch. Otherwise masked rows fill it up.
        weights: "balanced", or one weight for each example, to draw with replacement.
        repeats: Puts each example in this many rows, each with draws of its own. An epoch keeps
            its length, and so sees fewer examples.
        sharding: A `NamedSharding` or a `Device`. By default, rows are split over all devices.
        threads: Threads that decode, in each process. By default, one for each core in all.
        processes: Worker processes, for hosts with so many cores that threads stop scaling.
        prefetch: Batches to build and transfer ahead.
        on_error: "raise", or "skip" to put a masked, readable example in an unreadable one's row.

    Attributes:
        steps_per_epoch: Batches in one epoch.
        host_batches: This host's NumPy batches, before device ops, as a Grain `MapDataset`.
    """

    def __init__(
        self,
        source: Any,
        transforms: Transforms = (),
        *,
        batch_size: int,
        seed: int = 0,
        shuffle: bool = False,
        epochs: int | None = 1,
        drop_remainder: bool = False,
        weights: str | npt.ArrayLike | None = None,
        repeats: int = 1,
        sharding: Any = None,
        threads: int | None = None,
        processes: int = 0,
        prefetch: int = 3,
        on_error: str = "raise",
    ) -> None:
        super().__init__()
        checks.one_of("on_error", on_error, ("raise", "skip"))
        self._source, self._views = as_source(source), compile_views(transforms)
        self._epochs = None if epochs is None else checks.integer("epochs", epochs)
        self._processes = checks.integer("processes", processes, 0)
        self._prefetch = checks.integer("prefetch", prefetch)
        if threads is None:
            threads = max(1, machine.cores() // max(1, processes))
        self._threads = checks.integer("threads", threads)
        self._order = order.Order(
            count=len(self._source),
            batch_size=checks.integer("batch_size", batch_size),
            seed=checks.integer("seed", seed, 0),
            shuffle=checks.flag("shuffle", shuffle),
            drop_remainder=checks.flag("drop_remainder", drop_remainder),
            repeats=checks.integer("repeats", repeats),
            cumulative_weights=self._cumulative_weights(weights),
        )
        self.steps_per_epoch = self._order.steps_per_epoch
        self._steps = None if self._epochs is None else self._epochs * self.steps_per_epoch
        self._class_count = self._check_device_ops()
        self._fingerprint = resume.fingerprint(self._source, self._views, self._order)
        self._placement = Placement(sharding, self._order.batch_size)
        if self._placement.spans_hosts:
            resume.check_hosts_agree(self._placement, self._shared_settings(on_error))
        self._builder = BatchBuilder(
            self._source, self._views, self._order, self._placement.rows, on_error == "skip"
        )
        self._log = ErrorLog()
        self._passes = 0
        self.host_batches: grain.MapDataset[Batch] = HostBatches(
            self._builder, self._steps, self._log
        )

    def _cumulative_weights(self, weights: str | npt.ArrayLike | None) -> Any:
        if isinstance(weights, str):
            checks.one_of("weights", weights, ["balanced"])
            weights = order.balanced_weights(self._source.all_labels())
        return None if weights is None else order.cumulative_weights(weights, len(self._source))

    def _check_device_ops(self) -> int | None:
        """Returns the number of classes, if an op needs it."""
        source, count = self._source, None
        for view in self._views:
            for op, _ in view.on_device:
                if isinstance(op, Normalize) and source.color and not view.later:
                    op.check_channels(1 if source.color == "gray" else 3)
                if not op.needs_labels or count is not None:
                    continue
                if isinstance(op, OneHot) and op.num_classes:
                    count = op.num_classes
                    if source.labels is not None and source.labels.max() >= count:
                        raise ValueError(f"{op} cannot hold label {source.labels.max()}")
                elif (count := class_count(source)) is None:
                    raise ValueError(f"{op} needs labels, and the source has none")
        return count

    def _shared_settings(self, on_error: str) -> dict[str, Any]:
        source = self._source
        # Arrays have no names to tell them apart by, so compare some of their pixels.
        stack = None if source.names else source.stack(order.sample(len(source), 64))
        return {
            **self._fingerprint,
            "pixels": stack and [stack.size, zlib.crc32(stack.pixels().data)],
            "classes": zlib.crc32(ascii(source.classes).encode()),
            "color": source.color,
            "exif": source.exif,
            "epochs": self._epochs,
            "on_error": on_error,
        }

    @property
    def errors(self) -> list[DataError]:
        """The unreadable examples that this host has skipped so far."""
        return list(self._log.errors.values())

    def __len__(self) -> int:
        if self._steps is None:
            raise TypeError("a loader with epochs=None has no length; see steps_per_epoch")
        return self._steps

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, step: SupportsIndex) -> Batch:
        """The batch of `step`, built without those before it."""
        number = operator.index(step)
        if number < 0 and self._steps is not None:
            number += self._steps
        if number not in self._all_steps:
            raise IndexError(f"step {step} is out of range for {self._steps or 'endless'} steps")
        with machine.thread_pool(self._threads) as pool:
            return self._finish(number, self._submit(pool, number).result())

    def __iter__(self) -> LoaderIterator:
        return LoaderIterator(self, self._all_steps, is_whole=True)

    def epoch(self, epoch: int) -> LoaderIterator:
        """Iterates over one epoch, counted from 0. It may lie beyond `epochs`."""
        start = checks.integer("epoch", epoch, 0) * self.steps_per_epoch
        return LoaderIterator(self, range(start, start + self.steps_per_epoch), is_whole=False)

    def __repr__(self) -> str:
        return f"Loader({self._source}, batch_size={self._order.batch_size}, epochs={self._epochs})"

    @property
    def _all_steps(self) -> range:
        return range(self._steps or sys.maxsize)

    def _start(self, steps: range) -> Prefetcher:
        if self._processes:
            sizes = self._prefetch, self._threads, self._processes
            return ProcessPrefetcher(self._builder, self._place, steps, *sizes)
        pool = machine.thread_pool(self._threads)
        return Prefetcher(functools.partial(self._submit, pool), steps, self._prefetch, pool)

    def _submit(self, pool: Executor, step: int) -> Future[Built]:
        return self._builder.submit(step, pool, self._threads, self._place)

    def _place(self, built: Built) -> Built:
        return Built(self._placement.put(built.batch), built.skipped)

    def _finish(self, step: int, built: Built) -> Batch:
        row_keys = functools.partial(self._order.row_keys, step, np.arange(self._order.batch_size))
        batch = self._log.record(built)
        return self._placement.finish(batch, self._views, row_keys, self._class_count)

    def _count_pass(self) -> None:
        self._passes += 1
        is_random = self._order.shuffle or self._order.cumulative_weights is not None
        if self._passes == 2 and self._epochs == 1 and is_random:
            warnings.warn(
                "this loader has given the same shuffled epoch twice. For a new order each time, "
                "iterate over loader.epoch(e), or set epochs=",
                stacklevel=3,
            )


class LoaderIterator(grain.DatasetIterator[Batch]):
    """Its threads and workers start at the first batch, and end with it, or when it is closed."""

    def __init__(self, loader: Loader, steps: range, *, is_whole: bool) -> None:
        super().__init__()
        self._loader, self._steps, self._step = loader, steps, steps.start
        self._counts_as_pass, self._is_closed = is_whole, False
        self._running: tuple[Prefetcher, weakref.finalize[[], Self]] | None = None

    def start_prefetch(self) -> None:
        """Starts building batches now, and not at the first `next`."""
        if self._is_closed:
            raise ValueError("the iterator is closed")
        if self._running is None and self._step < self._steps.stop:
            prefetcher = self._loader._start(range(self._step, self._steps.stop))
            self._running = prefetcher, weakref.finalize(self, prefetcher.close)

    def __next__(self) -> Batch:
        self.start_prefetch()
        if self._running is None:
            if self._counts_as_pass:
                self._counts_as_pass = False
                self._loader._count_pass()
            raise StopIteration
        try:
            batch = self._loader._finish(self._step, self._running[0].take())
        except BaseException:
            self._stop()  # another `next` tries the same step again
            raise
        self._step += 1
        if self._step == self._steps.stop:
            self._stop()
        return batch

    def get_state(self) -> dict[str, Any]:
        """Plain JSON, the same on every host: the next step and a fingerprint."""
        return resume.make_state(self._step, self._loader._fingerprint)

    def set_state(self, state: dict[str, Any]) -> None:
        """Continues from a state that was saved on any topology."""
        step = resume.restored_step(state, self._loader._fingerprint)
        if step < self._steps.start:
            raise ValueError(f"step {step} comes before this epoch's first, {self._steps.start}")
        self._stop()
        self._step, self._counts_as_pass = step, False

    def _stop(self) -> None:
        running, self._running = self._running, None
        if running is not None:
            running[1]()

    def close(self) -> None:
        self._is_closed = True
        self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
