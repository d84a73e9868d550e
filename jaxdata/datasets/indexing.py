"""Builds a source's seek index ahead of training."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from jaxdata.keys import Integers
from jaxdata.sources.base import Source
from jaxdata.sources.clips import Clips
from jaxdata.sources.external import as_source
from jaxdata.sources.holding import map_runs
from jaxdata.sources.reader import Run
from jaxdata.system import checks
from jaxdata.system import progress as bars

_RUN = 64


class Coverage(NamedTuple):
    examples: int
    indexed: int  # those whose marks are stored
    unstored: int  # those that could have marks, but have none
    bytes: int  # of the marks


def index(
    source: Any,
    *,
    part: tuple[int, int] = (0, 1),
    threads: int | None = None,
    progress: bool = True,
) -> Coverage:
    """Builds the seek index of a source's JPEGs now, so that the first epoch is as fast as any.

    Args:
        source: Any source. Opening it has already found the offsets in its shards.
        part: (i, n) does only the i-th of n shares of the work, from 0.
        threads: By default, one for each core.
        progress: Shows a progress bar.
    """
    source, (first, step) = as_source(source), checks.part(part)
    if under := [store.frames for store in source.stores if isinstance(store, Clips)]:
        each = [index(own, part=part, threads=threads, progress=progress) for own in under]
        return Coverage(*np.sum(each, axis=0).tolist())
    starts = range(0, len(source), _RUN)[first::step]
    runs = (np.arange(start, min(start + _RUN, len(source))) for start in starts)
    results = map_runs(lambda run: coverage(source, run, finds=True), source, runs, threads)
    counts = list(bars.track(results, "Indexing", len(starts), show=progress))
    return Coverage(*np.sum([Coverage(0, 0, 0, 0), *counts], axis=0).tolist())


def coverage(source: Source, indices: Integers, finds: bool = False) -> Coverage:
    """What the index holds of these examples; with `finds`, once it has been given the rest."""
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
