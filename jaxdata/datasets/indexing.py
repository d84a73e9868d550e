"""Builds a source's seek index ahead of training."""

from __future__ import annotations

import contextlib
import functools
import os
import pathlib
import tempfile
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np

from jaxdata.errors import WorkerError
from jaxdata.executors.flight import Call, map_on
from jaxdata.executors.workers import check_executor
from jaxdata.keys import Integers
from jaxdata.sources import copies
from jaxdata.sources.base import Source
from jaxdata.sources.clips import Clips
from jaxdata.sources.external import as_source
from jaxdata.sources.holding import map_runs
from jaxdata.sources.reader import Run
from jaxdata.system import checks
from jaxdata.system import progress as bars

_RUN = 64
_EXAMPLES_A_CALL = 4 * _RUN  # on a worker


class Coverage(NamedTuple):
    """How many of some examples the seek index covers."""

    examples: int
    indexed: int  # those whose marks are stored
    unstored: int  # those that could have marks, but have none
    bytes: int  # of the marks


def index(
    source: Any,
    *,
    part: tuple[int, int] = (0, 1),
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool = True,
) -> Coverage:
    """Builds the seek index of a source's JPEGs now, so that the first epoch is as fast as any.

    The seek index lies in the cache folder, and changes only speed. Small files, such as those in
    this example, need none.

    Example:
        >>> import jaxdata as jd
        >>> jd.index(jd.load("photos/train"), part=(0, 2), progress=False)
        Coverage(examples=6, indexed=0, unstored=0, bytes=0)

    Args:
        source: Any source. Opening it has already found the offsets in its shards.
        part: (i, n) does only the i-th of n shares of the work, from 0.
        threads: The number of threads. By default, one for each core, or one in each worker.
        executor: Does the work on a cluster, as in `Loader`. Its workers must share this
            machine's cache folder, and its value of JAXDATA_INDEX_GB.
        progress: Shows a progress bar.

    Returns:
        A named tuple of counts: the `examples` in this part, those that are `indexed`, those that
        could be indexed but are `unstored`, and the `bytes` that they take in the seek index.
    """
    source, (own, parts) = as_source(source), checks.part(part)
    check_executor(executor)
    if under := [store.frames for store in source.stores if isinstance(store, Clips)]:
        options: Any = {"part": part, "threads": threads, "executor": executor}
        return _total([index(frames, **options, progress=progress) for frames in under])
    # Neighbours stay together, since they may share a row group or a request.
    share = range(own * len(source) // parts, (own + 1) * len(source) // parts)
    if executor is None:
        results, size = _indexed(source, share, threads), _RUN
    else:
        results, size = _indexed_by(executor, source, share, threads or 1), _EXAMPLES_A_CALL
    return _total(list(bars.track(results, "Indexing", len(share[::size]), show=progress)))


def _total(counts: list[Coverage]) -> Coverage:
    return Coverage(*np.sum([Coverage(0, 0, 0, 0), *counts], axis=0).tolist())


def _pieces(indices: range, size: int) -> list[range]:
    return [indices[start : start + size] for start in range(0, len(indices), size)]


def _indexed(source: Source, indices: range, threads: int | None) -> Iterator[Coverage]:
    runs = map(np.asarray, _pieces(indices, _RUN))
    return map_runs(lambda run: coverage(source, run, finds=True), source, runs, threads)


def _indexed_by(
    executor: Executor, source: Source, indices: range, threads: int
) -> Iterator[Coverage]:
    from jaxdata.imaging.jpeg.seek_index import size_limit

    def work(piece: range, call: Call[Coverage]) -> Coverage:
        find = functools.partial(_on_worker, probes, limit, piece, threads)
        return copies.checked_call(call, find, source.reads(np.asarray(piece)))

    limit = size_limit()
    disks = [part.reader.origin.disk for part in source.table.parts]
    with contextlib.ExitStack() as stack:
        folders = {disk.root for disk in disks if disk.is_usable}
        probes = [stack.enter_context(_probe(folder)) for folder in folders]
        workers = copies.workers_with(executor, source, source)
        yield from map_on(workers, work, _pieces(indices, _EXAMPLES_A_CALL))


@contextlib.contextmanager
def _probe(folder: pathlib.Path) -> Iterator[str]:
    """Yields a temporary file in `folder`. Only a worker that shares the folder can see it."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=folder, prefix=".probe-") as file:
        yield file.name


def _on_worker(
    probes: list[str], limit: int, indices: range, threads: int, source: Source
) -> Coverage:
    from jaxdata.imaging.jpeg.seek_index import size_limit

    # A worker with a lower limit would leave examples out, and remove other datasets' indexes.
    if (own := size_limit()) != limit:
        raise WorkerError(
            f"JAXDATA_INDEX_GB is {own / 1e9:g} on a worker and {limit / 1e9:g} on this host. "
            "Give it the same value on all machines."
        )
    for probe in probes:
        if not os.path.exists(probe):
            raise WorkerError(
                f"a worker cannot see this host's cache folder, {os.path.dirname(probe)}, where "
                "the index goes. Set JAXDATA_CACHE_DIR to a folder on a shared file system."
            )
    with copies.as_only_reader(source):
        return _total(list(_indexed(source, indices, threads)))


def coverage(source: Source, indices: Integers, finds: bool = False) -> Coverage:
    """Counts the examples that the seek index covers. `finds` first adds those that it lacks."""
    from jaxdata.imaging.jpeg.jpegs import Jpegs

    indexed = unstored = size = 0
    for run in source.read_run(indices):
        if isinstance(run, Run) and isinstance(jpegs := run.pictures, Jpegs):
            if finds:
                jpegs.marks(True)
            sizes = jpegs.marks(False).sizes
            indexed, size = indexed + int(np.count_nonzero(sizes)), size + int(sizes.sum())
            unstored += int(np.count_nonzero(jpegs.take_marks & (sizes == 0)))
    return Coverage(len(indices), indexed, unstored, size)
