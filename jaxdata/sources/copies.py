"""Makes sure that a worker on another machine reads the same data as its host.

A file is taken for the host's if it has the same size and time. If only its time differs, as in a
copy, both machines read it and compare checksums.
"""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from typing import Any, TypeVar

from jaxdata.errors import ChangedError, DataError, WorkerError
from jaxdata.executors.flight import Call
from jaxdata.executors.serving import worker_name
from jaxdata.executors.workers import Workers
from jaxdata.sources import contents
from jaxdata.sources.base import Source, with_fields_open
from jaxdata.sources.frames import one_image
from jaxdata.sources.store import Reads
from jaxdata.sources.stores.files import Files
from jaxdata.system.numeric import Values
from jaxdata.system.places import stream_checksum

_R = TypeVar("_R")
# A file's size and time on the host, and its store's `notices_changes`. Plain tuples pickle faster.
_Expected = tuple[int, int, bool]

_ABSENT = -1  # in place of a size or a checksum
_MOST_COMPARED_BYTES = 1 << 30  # a worker that read more might be taken for lost
_OTHER_BYTES = "its bytes differ from those here"
_foreign_reader = threading.Lock()


def workers_with(executor: Executor, source: Source, value: Any) -> Workers:
    """Workers that hold `value`, which refers to `source`. Each first compares sampled examples."""
    expected = contents.contents_of(source)
    files = _as_seen(source.reads(contents.readable_in(expected, len(source))))
    return Workers.on(executor, value, functools.partial(_check_sample, source, expected, files))


def checked_call(
    call: Call[Any],
    function: Callable[[Any], _R],
    reads: Reads,
    has_skipped: Callable[[_R], bool] | None = None,
) -> _R:
    """Returns `function(value)` from a worker, unless its files for `reads` are not this host's.

    If the result `has_skipped` examples, bytes are always compared, as the host's may be sound.
    """
    result: _R
    result, worker, checksums = call(
        functools.partial(_call, function, _as_seen(reads), has_skipped)
    )
    for file, checksum in checksums.items():
        if checksum != _checksum(file):
            error = _other_data(file, _OTHER_BYTES)
            error.add_note(f"This happened on the worker {worker}.")
            raise error
    return result


def checksums_read(reads: Reads) -> list[Values]:
    """The checksums with which this process has read single files, for its host's `confirm`."""
    return [store.checksums_read(own) for store, own in reads if isinstance(store, Files)]


def confirm(reads: Reads, checksums: Iterable[Values]) -> None:
    """Raises if a file has changed since any worker read it. Each knows only its own reads."""
    files = ((store, own) for store, own in reads if isinstance(store, Files))
    for (store, own), found in zip(files, checksums, strict=True):
        store.confirm(own, found)


@contextlib.contextmanager
def as_only_reader(source: Source) -> Iterator[None]:
    """Lets a worker's calls take turns at another library's dataset, which may allow one reader."""
    is_foreign = any(store.is_foreign for store in source.stores)
    with _foreign_reader if is_foreign else contextlib.nullcontext():
        yield


def _call(
    function: Callable[[Any], _R],
    files: Mapping[str, _Expected],
    has_skipped: Callable[[_R], bool] | None,
    value: Any,
) -> tuple[_R, str, dict[str, int]]:
    """Runs on a worker. It returns the result, its own name, and the checksums to compare."""
    doubted, result = _doubted(files), function(value)
    if has_skipped and has_skipped(result):
        doubted = [file for file, (_, _, notices_changes) in files.items() if not notices_changes]
    return result, worker_name(), {file: _checksum(file) for file in doubted}


def _doubted(files: Mapping[str, _Expected]) -> list[str]:
    """The files that only their bytes can show to be the host's. It raises for any that are not."""
    doubted = []
    for file, (size, time, notices_changes) in files.items():
        own, own_time = _stat(file)
        if own == _ABSENT != size:
            raise WorkerError.unseen(file)
        if own != size:
            here = "does not exist" if size == _ABSENT else f"has {size:,}"
            raise _other_data(file, f"it has {own:,} bytes there, and {here} here")
        if notices_changes or own_time == time:
            continue
        if size <= _MOST_COMPARED_BYTES:
            doubted.append(file)
        elif own_time // 10**9 != time // 10**9:  # some tools keep only whole seconds
            raise WorkerError(
                f"a worker's {file} has another time than this host's, and is too large to "
                "compare. Copy it with its time, as `rsync -a` does, or use a shared file system."
            )
    return doubted


def _check_sample(
    source: Source, expected: contents.Contents, files: Mapping[str, _Expected]
) -> None:
    _doubted(files)
    with as_only_reader(source):
        found = contents.contents_of(source)
        readable = contents.readable_in(found, len(source))
        for index in set(contents.readable_in(expected, len(source)).tolist()) - {*readable}:
            try:
                with_fields_open(source, one_image(source, index))
            except ChangedError as error:
                raise _other_data(error.path, _OTHER_BYTES) from error
            except (DataError, OSError) as error:
                raise WorkerError.unseen(f"{source.locate(index)} ({error})") from error
    other_images = contents.other_images(expected, found, forgives=False)
    for change in filter(None, [other_images, *contents.other_fields(expected, found, source)]):
        raise _other_data(source.path or source, change)


def _other_data(place: object, change: str) -> WorkerError:
    return WorkerError(
        f"a worker has other data at {place}: {change}. Give all workers the same files as this "
        "host, or use a shared file system or a bucket."
    )


def _as_seen(reads: Reads) -> dict[str, _Expected]:
    return {
        file: (*_stat(file), store.notices_changes)
        for store, records in reads
        for file in store.local_files(records)
    }


def _stat(file: str) -> tuple[int, int]:
    with contextlib.suppress(OSError):
        return (status := os.stat(file)).st_size, status.st_mtime_ns
    return _ABSENT, 0


def _checksum(file: str) -> int:
    with contextlib.suppress(OSError):
        if (status := os.stat(file)).st_size <= _MOST_COMPARED_BYTES:
            return _checksum_at(file, status.st_ino, status.st_ctime_ns)
    return _ABSENT


@functools.lru_cache(1 << 16)
def _checksum_at(file: str, *version: int) -> int:
    with open(file, "rb") as stream:
        return stream_checksum(stream)
