"""A shard: records, a digest of their origin, and a table of each record's end and checksum."""

from __future__ import annotations

from collections.abc import Iterator
from typing import IO

import numpy as np

from jaxdata.errors import DataError
from jaxdata.keys import Integers
from jaxdata.sources.formats.pack.manifest import MEND, Manifest, Shard
from jaxdata.sources.names import Names
from jaxdata.system import storage
from jaxdata.system.blobs import Blobs
from jaxdata.system.threads import parallel_map

SUFFIX = ".jdrecord"

_ENTRY = np.dtype([("end", "<i8"), ("checksum", "<u8")])
_ORIGIN_BYTES = 32
_TABLES_AT_ONCE = 16


def _checksum(record: bytes) -> int:
    from jaxdata.system.checksums import checksums

    return int(checksums(Blobs.of([record]))[0])


class ShardWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._table: list[tuple[int, int]] = []

    def add(self, record: bytes) -> None:
        self._file.write(record)
        self._table.append((self._file.tell(), _checksum(record)))

    def finish(self, origin: bytes) -> None:
        self._file.write(origin + np.array(self._table, _ENTRY).tobytes())


def read_table(folder: storage.PathLike, shard: Shard) -> bytes:
    start = max(shard.bytes - shard.examples * _ENTRY.itemsize, 0)
    return storage.retried(storage.read_range, f"{folder}/{shard.file}", start, shard.bytes)


def read_origin(folder: storage.PathLike, shard: Shard) -> bytes:
    end = shard.bytes - shard.examples * _ENTRY.itemsize
    return storage.read_range(f"{folder}/{shard.file}", max(end - _ORIGIN_BYTES, 0), end)


class Shards:
    def __init__(self, folder: str, manifest: Manifest) -> None:
        def table(shard: Shard) -> bytes:
            return manifest.checked(folder, shard.file, read_table(folder, shard))

        self._folder, self._manifest = folder, manifest
        self._names = Names.of(shard.file for shard in manifest.shards)
        self._table = np.frombuffer(
            b"".join(parallel_map(table, manifest.shards, _TABLES_AT_ONCE)), _ENTRY
        )
        self._firsts = np.cumsum([0, *(shard.examples for shard in manifest.shards)])

    def read(self, shard: int, number: int) -> bytes:
        index = self._firsts[shard] + number
        start = int(self._table[index - 1]["end"]) if number else 0
        end, checksum = self._table[index].tolist()
        record = storage.read_range(f"{self._folder}/{self._names[shard]}", start, end)
        if _checksum(record) != checksum:
            self._manifest.check_unchanged(self._folder)
            raise DataError(f"the record is damaged (its checksum does not match). {MEND}")
        return record

    def read_many(self, indices: Integers) -> Iterator[tuple[Integers, Blobs]]:
        """As `read_ranges`, from local shards. Damaged records come out empty too."""
        from jaxdata.system.checksums import checksums
        from jaxdata.system.local_reads import read_ranges

        shards, entries = self._firsts.searchsorted(indices, "right") - 1, self._table[indices]
        starts = self._table["end"][indices - 1] * (indices != self._firsts[shards])
        ranges = np.column_stack([self._names.starts[shards], starts, entries["end"] - starts])
        for numbers, records in read_ranges(self._folder, self._names.memory, ranges):
            records.spans[checksums(records) != entries["checksum"][numbers]] = 0
            yield numbers, records
