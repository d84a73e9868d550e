"""Makes sure that a worker on another machine reads the same data as its host."""

from __future__ import annotations

import contextlib
import functools
import os
import pathlib
import threading
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from typing import Any, NamedTuple, TypeVar

from jaxdata.errors import DataError, WorkerError
from jaxdata.executors.serving import worker_name
from jaxdata.executors.workers import Workers
from jaxdata.keys import Integers
from jaxdata.sources import contents
from jaxdata.sources.base import Source, open_example, with_fields_open

_R = TypeVar("_R")

_ABSENT = -1  # in place of a size or a checksum
_MOST_COMPARED_BYTES = 16 << 20  # larger files are compared only by their size

_foreign_reader = threading.Lock()


def workers_with(executor: Executor, source: Source, value: Any) -> Workers:
    """Workers that hold `value`, which refers to `source`. Each first compares sampled examples."""
    expected = contents.contents_of(source)
    readable = contents.readable_in(expected, len(source))
    check = checked_call(functools.partial(_check_sample, readable, expected), source, readable)
    return Workers.on(executor, (source, value), functools.partial(check, (source, source)))


def checked_call(
    function: Callable[[Any], _R], source: Source, indices: Integers
) -> Callable[[tuple[Source, Any]], _R]:
    """Wraps a function of the value that `workers_with` has sent.

    The worker first compares the sizes of the files of `indices` with this host's.
    """
    return functools.partial(_call_if_same, function, indices, _sizes(source.local_files(indices)))


class Unreadable(NamedTuple):
    """Checksums of the files that a worker has skipped, of which the host's may be sound."""

    worker: str
    checksums: dict[str, int]

    @classmethod
    def of(cls, errors: Iterable[DataError]) -> Unreadable:
        return cls(worker_name(), {str(e.path): _checksum(str(e.path)) for e in errors if e.path})

    def check_same_here(self) -> None:
        for file, checksum in self.checksums.items():
            if checksum != _checksum(file):
                error = _other_data(file, "it is unreadable there, and differs from the file here")
                error.add_note(f"This happened on the worker {self.worker}.")
                raise error


def _checksum(file: str) -> int:
    path = pathlib.Path(file)
    with contextlib.suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size <= _MOST_COMPARED_BYTES:
            return zlib.crc32(path.read_bytes())
    return _ABSENT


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
    function: Callable[[Any], _R], indices: Integers, expected: list[int], held: tuple[Source, Any]
) -> _R:
    source, value = held
    files = source.local_files(indices)
    for file, size, own in zip(files, expected, _sizes(files), strict=True):
        if own == _ABSENT != size:
            raise WorkerError.unseen(file)
        if own != size:
            here = "does not exist" if size == _ABSENT else f"has {size:,}"
            raise _other_data(file, f"it has {own:,} bytes there, and {here} here")
    # Another library's dataset may allow only one reader, and a worker may run several calls at
    # once. A value that only refers to the source limits its readers by itself.
    is_foreign = value is source and any(store.is_foreign for store in source.stores)
    with _foreign_reader if is_foreign else contextlib.nullcontext():
        return function(value)


def _other_data(place: object, change: str) -> WorkerError:
    return WorkerError(
        f"a worker has other data at {place}: {change}. Give all workers the same files as this "
        "host, or use a shared file system or a bucket."
    )


def _sizes(files: list[str]) -> list[int]:
    def size(file: str) -> int:
        try:
            return os.stat(file).st_size
        except OSError:
            return _ABSENT

    return list(map(size, files))
