"""A pack's shard: records, a digest of their origin, and a table of their ends and checksums."""

from __future__ import annotations

from typing import IO

import numpy as np

from jaxdata.formats.pack.manifest import Shard
from jaxdata.sources.stores.ranges import checksum
from jaxdata.system.numeric import Values
from jaxdata.system.places import File

SUFFIX = ".jdrecord"

_ENTRY = np.dtype([("end", "<i8"), ("checksum", "<u8")])
RANGE = np.dtype([("start", "<i8"), ("size", "<u4"), ("checksum", "<u8")])
_ORIGIN_BYTES = 32


class ShardWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._table: list[tuple[int, int]] = []

    def add(self, record: bytes) -> None:
        self._file.write(record)
        self._table.append((self._file.tell(), checksum(record)))

    def finish(self, origin: bytes) -> None:
        self._file.write(origin + np.array(self._table, _ENTRY).tobytes())


def read_table(file: File, shard: Shard) -> bytes:
    return file.read((max(shard.bytes - shard.examples * _ENTRY.itemsize, 0), shard.bytes))


def read_origin(file: File, shard: Shard) -> bytes:
    end = shard.bytes - shard.examples * _ENTRY.itemsize
    return file.read((max(end - _ORIGIN_BYTES, 0), end))


def entries_in(table: bytes) -> Values:
    """Each record's start, size and checksum, from a shard's table."""
    stored = np.frombuffer(table, _ENTRY)
    sizes, found = np.diff(stored["end"], prepend=0), np.empty(len(stored), RANGE)
    found["start"], found["size"] = stored["end"] - sizes, sizes
    found["checksum"] = stored["checksum"]
    return found


def is_sound(file: File, shard: Shard) -> bool:
    """Whether each record matches its checksum."""
    with file.open() as stream:
        entries = entries_in(read_table(file, shard)).tolist()
        return all(checksum(stream.read(min(size, shard.bytes))) == due for _, size, due in entries)
