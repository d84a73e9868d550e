"""Makes sure that a worker on another machine reads the same data as its host."""

from __future__ import annotations

import contextlib
import functools
import os
import pathlib
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from typing import Any, TypeVar

import xxhash

from jaxdata.errors import DataError, WorkerError
from jaxdata.executors.flight import Call
from jaxdata.executors.serving import worker_name
from jaxdata.executors.workers import Workers
from jaxdata.keys import Integers
from jaxdata.sources import contents
from jaxdata.sources.base import Source, open_example, with_fields_open

_R = TypeVar("_R")
_Stat = tuple[int, int]  # a file's size, and when it was last written
_Checked = tuple[_R, str, dict[str, int]]  # a result, its worker, and checksums of files there

_ABSENT = -1  # in place of a size or a checksum
_MOST_COMPARED_BYTES = 16 << 20  # larger files are compared only by their size

_foreign_reader = threading.Lock()


def workers_with(executor: Executor, source: Source, value: Any) -> Workers:
    """Workers that hold `value`, which refers to `source`. Each first compares sampled examples."""
    expected = contents.contents_of(source)
    readable = contents.readable_in(expected, len(source))
    sample = functools.partial(_check_sample, readable, expected)
    stats = _stats(source.local_files(readable))
    check = functools.partial(_call_if_same, sample, readable, stats, (source, source))
    return Workers.on(executor, (source, value), check)


def checked_call(
    call: Call[Any],
    function: Callable[[Any], _R],
    source: Source,
    indices: Integers,
    skipped: Callable[[_R], Iterable[DataError]] | None = None,
) -> _R:
    """Returns `function(value)` from a worker, unless its files for `indices` are not this host's.

    Files with the same size and time are taken for the same. Others are compared by their bytes,
    and so are those that `skipped` finds in the result, since the host's may be sound.
    """
    stats = _stats(source.local_files(indices))
    reply: _Checked[_R] = call(functools.partial(_call_and_sum, function, skipped, indices, stats))
    result, worker, checksums = reply
    for file, checksum in checksums.items():
        if checksum != _checksum(file):
            error = _other_data(file, "its bytes differ from those here")
            error.add_note(f"This happened on the worker {worker}.")
            raise error
    return result


def _call_and_sum(
    function: Callable[[Any], _R],
    skipped: Callable[[_R], Iterable[DataError]] | None,
    indices: Integers,
    expected: list[_Stat],
    held: tuple[Source, Any],
) -> _Checked[_R]:
    result, doubted = _call_if_same(function, indices, expected, held)
    doubted += [error.path for error in (skipped(result) if skipped else ()) if error.path]
    return result, worker_name(), {file: _checksum(file) for file in doubted}


def _checksum(file: str) -> int:
    with contextlib.suppress(OSError, ValueError):
        status = os.stat(file)
        if status.st_size <= _MOST_COMPARED_BYTES:
            return _checksum_at(file, status.st_ino, status.st_ctime_ns)
    return _ABSENT


@functools.lru_cache(1 << 16)
def _checksum_at(file: str, *version: int) -> int:
    return xxhash.xxh3_64_intdigest(pathlib.Path(file).read_bytes())


def _check_sample(readable: Integers, expected: contents.Contents, source: Source) -> None:
    for index in readable.tolist():
        try:
            with_fields_open(source, open_example(source, index))
        except (DataError, OSError) as error:
            raise WorkerError.unseen(f"{source.locate(index)} ({error})") from error
    found = contents.contents_of(source)
    other_images = contents.other_images(expected, found, forgives=False)
    for change in filter(None, [other_images, *contents.other_fields(expected, found, source)]):
        raise _other_data(source.path or source, change)


def _call_if_same(
    function: Callable[[Any], _R],
    indices: Integers,
    expected: list[_Stat],
    held: tuple[Source, Any],
) -> tuple[_R, list[str]]:
    """Compares the files' sizes first. It also returns the files whose times are not the host's."""
    source, value = held
    files, doubted = source.local_files(indices), []
    for file, (size, time), (own, own_time) in zip(files, expected, _stats(files), strict=True):
        if own == _ABSENT != size:
            raise WorkerError.unseen(file)
        if own != size:
            here = "does not exist" if size == _ABSENT else f"has {size:,}"
            raise _other_data(file, f"it has {own:,} bytes there, and {here} here")
        if own_time != time:
            doubted.append(file)
    # Another library's dataset may allow only one reader, and a worker may run several calls at
    # once. A value that only refers to the source limits its readers by itself.
    is_foreign = value is source and any(store.is_foreign for store in source.stores)
    with _foreign_reader if is_foreign else contextlib.nullcontext():
        return function(value), doubted


def _other_data(place: object, change: str) -> WorkerError:
    return WorkerError(
        f"a worker has other data at {place}: {change}. Give all workers the same files as this "
        "host, or use a shared file system or a bucket."
    )


def _stats(files: list[str]) -> list[_Stat]:
    def stat(file: str) -> _Stat:
        try:
            return (status := os.stat(file)).st_size, status.st_mtime_ns
        except OSError:
            return _ABSENT, 0

    return list(map(stat, files))
