"""Fetches a source's examples ahead, where reads are slow. It only ever changes speed."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from jaxdata.keys import Integers
from jaxdata.sources.base import Source
from jaxdata.sources.fetches import Fetch
from jaxdata.sources.reader import Reader
from jaxdata.system import resources
from jaxdata.system.threads import parallel_map

R = TypeVar("R")

_HELD_TOGETHER = 128


def examples_ahead() -> int:
    """How many examples to fetch ahead, so that requests never run out while batches are built."""
    return 2 * resources.requests_at_once()


def hold(source: Source, indices: Integers, as_block: bool = False) -> list[Fetch]:
    """Starts reading these examples. They stay in memory while the result is referred to."""
    readers = _readers(source, indices)
    return [fetch for reader, _, own in readers for fetch in reader.hold(own, as_block)]


def held_records(source: Source, indices: Integers) -> list[Any]:
    """The fetched record of each example, or None, for `adopt` in another process."""
    records = [None] * len(indices)
    for reader, places, own in _readers(source, indices):
        for place, index in zip(places.tolist(), own.tolist(), strict=True):
            records[place] = reader.fetches.record(index)
    return records


def adopt(source: Source, indices: Integers, records: Sequence[Any]) -> list[Fetch]:
    """Holds the records from another process's `held_records`, as if they had been fetched here."""
    fetches = []
    for reader, places, own in _readers(source, indices):
        known = [number for number, place in enumerate(places) if records[place] is not None]
        fetches.append(reader.fetches.adopt(own[known], [records[p] for p in places[known]]))
    return fetches


def map_examples(
    function: Callable[[int], R],
    source: Source,
    indices: Integers | range,
    threads: int | None = None,
) -> Iterator[R]:
    """Maps a function that reads an example over `indices`, on threads, and fetches ahead."""
    starts = range(0, len(indices), _HELD_TOGETHER)
    runs = (np.asarray(indices[start : start + _HELD_TOGETHER]) for start in starts)
    held = ((index, fetches) for run, fetches in _held_runs(source, runs) for index in run.tolist())
    return parallel_map(lambda item: function(item[0]), held, threads)


def map_runs(
    function: Callable[[Integers], R], source: Source, runs: Iterable[Integers], threads: int | None
) -> Iterator[R]:
    """Like `map_examples`, for a function that reads a run of several examples."""
    return parallel_map(lambda item: function(item[0]), _held_runs(source, runs), threads)


def _held_runs(source: Source, runs: Iterable[Integers]) -> Iterator[tuple[Integers, list[Fetch]]]:
    """Each run with its fetches, which were started a few runs earlier."""
    ahead: collections.deque[tuple[Integers, list[Fetch]]] = collections.deque()
    for run in runs:
        ahead.append((run, hold(source, run)))
        if len(ahead) * len(run) > examples_ahead():
            yield ahead.popleft()
    while ahead:
        yield ahead.popleft()


def _readers(source: Source, indices: Integers) -> Iterable[tuple[Reader, Integers, Integers]]:
    return source.table.by_reader(indices) if source.can_fetch else ()
