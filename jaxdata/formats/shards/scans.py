"""Scans each shard once, on this or another machine, and caches the result until it changes."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import random
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

from jaxdata.errors import ChangedError, DataError, WorkerError
from jaxdata.executors.flight import Call, map_on
from jaxdata.executors.workers import Workers
from jaxdata.system import progress, resources, storage
from jaxdata.system.disk_cache import DiskCache
from jaxdata.system.places import File
from jaxdata.system.threads import parallel_map

Kept = tuple[dict[str, Any], Sequence[Any]]  # an entry of the cache: its notes and its parts
_Scan = Callable[[File], Kept]

_SHOWN_FROM_BYTES, _SHOWN_FROM_SHARDS = 1 << 28, 1000
_FEWEST_THREADS, _REMOTE_THREADS = 4, 32


class Division(NamedTuple):
    """The rule for which process scans which shards.

    Attributes:
        part: With (i, n), every n-th shard from shard i is this process's own.
        executor: Its workers scan the shards, in place of this process's threads.
        only_own: Whether only the saved offsets are wanted. If there are other shards than this
            process's own, `PartScanned` is raised in place of scanning them.
    """

    part: tuple[int, int] = (0, 1)
    executor: Executor | None = None
    only_own: bool = False


class PartScanned(Exception):
    """Ends the opening of a source once `own` of its `total` shards are scanned."""

    def __init__(self, own: int, total: int) -> None:
        self.own, self.total = own, total


_current = contextvars.ContextVar[Division]("division")


def current_division() -> Division:
    return _current.get(Division())


@contextlib.contextmanager
def divided(division: Division) -> Iterator[None]:
    """Applies `division` to the sources that this thread opens in the block."""
    token = _current.set(division)
    try:
        yield
    finally:
        _current.reset(token)


class Scans:
    """A cache of the results of `scan`, which may depend only on its file and `settings`."""

    def __init__(self, scan: _Scan, settings: object, disk: DiskCache) -> None:
        self._scan, self._settings, self._disk = scan, settings, disk

    def of(self, files: Sequence[File], division: Division) -> Iterator[Kept]:
        """Yields each file's result, in order, after scanning those that the cache lacks."""
        unsaved = self.make_missing(files, division)
        for number, file in enumerate(files):
            kept = unsaved.pop(number, None) or self._disk.get("offsets", self._key(file))
            if not kept:  # its entry is damaged, or has just been removed
                self._save(file, kept := _scanned(file, self._scan))
            yield kept

    def make_missing(self, files: Sequence[File], division: Division) -> dict[int, Kept]:
        """Scans the files that the cache lacks. Returns the results that it could not save."""
        if not (missing := [n for n, file in enumerate(files) if not self._is_kept(file)]):
            return {}
        # Hosts that share the cache each start elsewhere, and pass over what the others have done.
        missing = [missing[0], *random.Random().sample(missing[1:], len(missing) - 1)]
        missing.sort(key=lambda number: number % division.part[1] != division.part[0])
        size = sum(files[number].size for number in missing)
        shows = size >= _SHOWN_FROM_BYTES or len(missing) >= _SHOWN_FROM_SHARDS
        # An error refers to this frame, which would otherwise keep the threads.
        with contextlib.closing(self._made([files[n] for n in missing], division)) as results:
            tracked = progress.track(results, "Finding offsets", len(missing), show=shows)
            return {number: kept for number, kept in zip(missing, tracked, strict=True) if kept}

    def _made(self, files: list[File], division: Division) -> Generator[Kept | None]:
        if division.executor is not None:
            return map_on(Workers.on(division.executor, self._scan), self._make, files)
        is_remote = files[0].place.is_remote
        threads = _REMOTE_THREADS if is_remote else max(resources.cores(), _FEWEST_THREADS)
        return parallel_map(self._make, files, threads)

    def _make(self, file: File, call: Call[Kept] | None = None) -> Kept | None:
        """Scans a file, here or on a worker. Returns the result only if it could not be saved."""
        if self._is_kept(file):
            return None
        kept = call(functools.partial(_on_worker, file)) if call else _scanned(file, self._scan)
        return None if self._save(file, kept) else kept

    def _key(self, file: File) -> object:
        return (key := file.key) and (self._settings, key)

    def _is_kept(self, file: File) -> bool:
        return self._disk.path("offsets", self._key(file)).exists()

    def _save(self, file: File, kept: Kept) -> bool:
        return self._disk.put("offsets", self._key(file), *kept)


def _on_worker(file: File, scan: _Scan) -> Kept:
    # The cache key has the size and times of the host's file, so a worker may not scan a copy.
    if (stat := file.place.stat()) is None or not stat.agrees_with(file.stat):
        raise WorkerError.unseen(f"the very file at {file.place}" if stat else file.place)
    return _scanned(file, scan)


def _scanned(file: File, scan: _Scan) -> Kept:
    def attempt() -> Any:
        """The result, or an error as a tuple of three, so that two attempts can be compared."""
        try:
            return scan(file)
        except ChangedError:
            raise
        except DataError as error:
            return type(error), error.cause, error.path

    if file.place.is_remote:
        kept = storage.confirmed(attempt, lambda found: len(found) > 2 or bool(found[0]["faults"]))
    else:
        storage.wait_for_tick(os.stat(file.place.path))
        kept = attempt()
        file.check_unchanged()
    if len(kept) > 2:
        raise kept[0](*kept[1:]).at(file.place)
    return kept  # type: ignore[no-any-return]
