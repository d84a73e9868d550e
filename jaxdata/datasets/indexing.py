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
    """How much of some examples the seek index covers."""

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

    The index lies in the cache folder, and only ever changes speed. Small images need none.

    Example:
        >>> import jaxdata as jd
        >>> jd.index(jd.load("photos/train"), part=(0, 2), progress=False).examples
        6

    Args:
        source: Any source. Opening it has already found the offsets in its shards.
        part: (i, n) does only the i-th of n shares of the work, from 0.
        threads: By default, one for each core, or one in each of an executor's workers.
        executor: Does the work on a cluster, as in `Loader`. Its workers must share this
            machine's cache folder.
        progress: Shows a progress bar.

    Returns:
        The numbers of `examples` that it went through, of those that are `indexed`, and of those
        that could be but are `unstored`, and the `bytes` that they take in the index.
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
    def work(piece: range, call: Call[Coverage]) -> Coverage:
        find = functools.partial(_on_worker, probes, piece, threads)
        return call(copies.checked_call(find, source, np.asarray(piece)))

    disks = [part.reader.origin.disk for part in source.table.parts]
    with contextlib.ExitStack() as stack:
        folders = {disk.root for disk in disks if disk.is_usable}
        probes = [stack.enter_context(_probe(folder)) for folder in folders]
        workers = copies.workers_with(executor, source, source)
        yield from map_on(workers, work, _pieces(indices, _EXAMPLES_A_CALL))


@contextlib.contextmanager
def _probe(folder: pathlib.Path) -> Iterator[str]:
    """A new file, which tells this folder from another machine's at the same path."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=folder, prefix=".probe-") as file:
        yield file.name


def _on_worker(probes: list[str], indices: range, threads: int, source: Source) -> Coverage:
    for probe in probes:
        if not os.path.exists(probe):
            raise WorkerError(
                f"a worker cannot see this host's cache folder, {os.path.dirname(probe)}, where "
                "the index goes. Set JAXDATA_CACHE_DIR to a folder on a shared file system."
            )
    return _total(list(_indexed(source, indices, threads)))


def coverage(source: Source, indices: Integers, finds: bool = False) -> Coverage:
    """Counts what the index holds of these examples. With `finds`, it first adds what it lacks."""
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
