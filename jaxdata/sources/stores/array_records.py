"""Reads ArrayRecord files, of which only some are open at a time."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from array_record.python.array_record_module import ArrayRecordReader

from jaxdata.errors import DataError
from jaxdata.keys import Integers
from jaxdata.sources.stores.ranges import Parse, Ranges, Shards, checksum
from jaxdata.system import resources, storage
from jaxdata.system.places import File, Place

_RANDOM_ACCESS = "readahead_buffer_size:0,max_parallelism:0"
_READ_BUFFER, _READ_TOGETHER = 1 << 15, 256
# ArrayRecord raises RuntimeError for everything, with no status, so only its words tell damage.
_DAMAGE = re.compile(r"corrupt|truncated|out of bound|mismatch|(invalid|not an?) riegeli", re.I)
_REFUSAL = re.compile(r"http|credential|authenticat|authoriz|permission|token", re.I)
_SHARE_OF_DESCRIPTORS = 4
_DESCRIPTORS_A_REMOTE_READER = 5


class OpenFiles:
    """Reads ArrayRecord files, keeping as many open as a quarter of the file descriptors allow."""

    def __init__(self, is_remote: bool, on_open: Callable[[], object] | None = None) -> None:
        self._is_remote, self._on_open = is_remote, on_open
        limit = resources.descriptors() // _SHARE_OF_DESCRIPTORS
        limit //= _DESCRIPTORS_A_REMOTE_READER if is_remote else 1
        self._reader = functools.lru_cache(limit)(functools.partial(_open, on_open))

    def __reduce__(self) -> tuple[object, ...]:
        return OpenFiles, (self._is_remote, self._on_open)

    def count(self, file: str) -> int:
        return int(storage.retried(self._call, file, "num_records"))

    def read(self, file: str, numbers: Sequence[int]) -> list[bytes]:
        return list(storage.retried(self._call, file, "read", numbers))

    def _call(self, file: str, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self._reader(file), method)(*arguments)
        except RuntimeError as error:
            self._reader.cache_clear()
            reason = str(error).replace(os.path.dirname(file), "")
            if _DAMAGE.search(reason) and not _REFUSAL.search(reason):
                raise DataError(f"the record is damaged ({reason})") from None
            raise OSError(str(error)) from None


class ArrayRecords(Ranges):
    """The records of ArrayRecord shards. An entry's `start` is its record's number in its file."""

    def __init__(
        self, shards: Shards, parse: Parse | None, on_open: Callable[[], object] | None = None
    ) -> None:
        self.is_checked = on_open is None  # version 1 packs have no checksums, and check their id
        self.notices_changes = self.is_checked
        super().__init__(shards, parse, has_plain_images=False)
        self._open_files = OpenFiles(not self.is_local, on_open)

    def requests(self, records: Integers, as_block: bool) -> list[Integers]:
        is_apart = np.diff(self.shards_of(records)) != 0
        is_apart |= np.arange(1, len(records)) % _READ_TOGETHER == 0
        return np.split(records, np.flatnonzero(is_apart | (not as_block)) + 1)

    def fetch(self, file: File, records: Integers) -> list[memoryview | None]:
        entries = self.shards.entries[records]
        try:
            found = self._open_files.read(file.place.path, entries["start"].tolist())
        except DataError:
            if len(records) == 1:
                return [None]
            return [self.fetch(file, one)[0] for one in records[:, None]]
        except OSError:
            file.check_unchanged()
            raise
        pairs = zip(found, entries["checksum"].tolist(), strict=True)
        return [
            None if (checksum(data) ^ due) & self._mask else memoryview(data) for data, due in pairs
        ]


def records_in(place: Place) -> Iterator[bytes]:
    files = OpenFiles(place.is_remote)
    for first in range(0, count := files.count(place.path), _READ_TOGETHER):
        yield from files.read(place.path, list(range(first, min(first + _READ_TOGETHER, count))))


def can_read(place: Place) -> bool:
    """Whether ArrayRecord can read a file in place. It takes no `storage_options`."""
    return place.is_on_disk or (place.path.startswith("gs://") and not place.options)


def _open(on_open: Callable[[], object] | None, file: str) -> Any:
    reader = ArrayRecordReader(file, _RANDOM_ACCESS, file_reader_buffer_size=_READ_BUFFER)
    if on_open is not None:
        on_open()
    return reader
