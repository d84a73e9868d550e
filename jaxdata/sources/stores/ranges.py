"""Stores whose records lie in shards, most of them as ranges of bytes with a checksum each."""

from __future__ import annotations

import bisect
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import xxhash

from jaxdata.errors import DataError, StoreError
from jaxdata.keys import Integers
from jaxdata.sources.names import Names
from jaxdata.sources.store import IMAGE, Bulk, Item, Store
from jaxdata.system.blobs import Blobs
from jaxdata.system.disk_cache import DiskCache
from jaxdata.system.numeric import Values
from jaxdata.system.places import File

DAMAGED = "it is damaged: its checksum does not match"

# Where a record lies in its shard, the low half of its XXH64, and where its image lies in it.
ENTRY = np.dtype([("start", "<i8"), ("size", "<u4"), ("checksum", "<u4"), ("image", "<u4", 2)])

_BYTES_A_BLOCK_REQUEST, _BYTES_A_REQUEST = 64 << 20, 4 << 20
_GAP = 1024  # bytes between neighbours, such as the header of a folder
_RECORDS_A_BLOCK_GAP = 3  # a gap this small in a block, as a holdout leaves, is read through

checksum = xxhash.xxh64_intdigest

Parse = Callable[[int, memoryview, Sequence[Any]], Item]  # a record's number, bytes and columns


@dataclasses.dataclass
class Shards:
    """Some shard files, and where the records lie in them.

    Attributes:
        files: The files that are read, which may be staged copies.
        shown: Each file's original path, for messages.
        firsts: The number of each file's first record, and then the number of records.
        entries: For each record, at least a `start`, a `size` and a `checksum`.
        names: Each record's name.
        columns: The columns that some records were seen to have.
        settings: All that decides which records a file has, and which of their parts is the image.
        disk: The cache that keeps each file's entries.
    """

    files: Sequence[File]
    shown: Sequence[str]
    firsts: Integers
    entries: Values
    names: Names | None = None
    columns: Sequence[str] = ()
    settings: object = None
    disk: DiskCache | None = None


class ShardStore(Store):
    """The base of the stores that read `Shards`."""

    notices_changes = True  # by a checksum of each record, or of each file whose times are new

    def __init__(self, shards: Shards) -> None:
        self.shards, self.count, self.file_edges = shards, int(shards.firsts[-1]), shards.firsts
        self.columns, self._firsts = shards.columns, shards.firsts.tolist()
        self.is_local = not any(file.place.is_remote for file in shards.files)
        self.has_queries = any(f.place.is_on_web and "?" in f.place.address for f in shards.files)

    def shard_of(self, record: int) -> int:
        return bisect.bisect_right(self._firsts, record) - 1

    def shards_of(self, records: Integers) -> Integers:
        return self.shards.firsts.searchsorted(records, "right") - 1

    def locate(self, record: int) -> str:
        number = record - self._firsts[shard := self.shard_of(record)]
        name = self.shards.names[record] if self.shards.names else ""
        is_own = name and not name.endswith(f":{number}")
        return f"{self.shards.shown[shard]}, record {number}" + (f" ({name})" if is_own else "")

    def pays_to_fetch(self, as_block: bool) -> bool:
        return as_block or not self.is_local

    def may_have(self, column: Any) -> bool:
        return isinstance(column, str)  # its `columns` are only those of some records

    def local_files(self, records: Integers) -> list[str]:
        files = (self.shards.files[n] for n in np.unique(self.shards_of(records)).tolist())
        return [file.place.path for file in files if file.place.is_on_disk]

    def stamp(self, records: Integers, column: Any = IMAGE) -> str | None:
        files = [self.shards.files[shard] for shard in np.unique(self.shards_of(records)).tolist()]
        keys = [file.key for file in files]  # as they were opened
        return ascii((self.shards.settings, keys)) if all(keys) else None


class Ranges(ShardStore):
    """The store of records that are ranges of bytes in shards.

    Args:
        shards: The files, and the records' ranges.
        parse: Takes columns out of a record's bytes.
        has_plain_images: Whether each record holds an image's file, at its entry's `image`.
    """

    damaged, is_checked = DAMAGED, True

    def __init__(self, shards: Shards, parse: Parse | None, has_plain_images: bool = True) -> None:
        super().__init__(shards)
        self._parse, self._has_plain_images = parse, has_plain_images
        self._paths = Names.of(file.place.path for file in shards.files)
        self._mask = np.iinfo(shards.entries.dtype["checksum"]).max if self.is_checked else 0

    def requests(self, records: Integers, as_block: bool) -> list[Integers]:
        """Splits records into groups that lie close together in one shard."""
        shards, entries = self.shards_of(records), self.shards.entries[records]
        order = np.lexsort((entries["start"], shards))
        starts, sizes = entries["start"][order], entries["size"][order]
        gap = _RECORDS_A_BLOCK_GAP * sizes.mean() if as_block else _GAP
        is_apart = (np.diff(shards[order]) != 0) | (starts[1:] - starts[:-1] - sizes[:-1] > gap)
        # A group that grows too long is cut at whole multiples of the limit from its start.
        firsts = np.maximum.accumulate(np.append(True, is_apart) * np.arange(len(starts)))
        limit = _BYTES_A_BLOCK_REQUEST if as_block else _BYTES_A_REQUEST
        parts = (starts - starts[firsts]) // limit
        cuts, ordered = np.flatnonzero(is_apart | (np.diff(parts) != 0)) + 1, records[order]
        return [ordered[a:b] for a, b in itertools.pairwise([0, *cuts.tolist(), len(order)])]

    def read(
        self, records: Integers, columns: Sequence[Any], as_block: bool = False
    ) -> list[Item | DataError]:
        file, items = self.shards.files[self.shard_of(int(records[0]))], list[Item | DataError]()
        for record, data in zip(records.tolist(), self.fetch(file, records), strict=True):
            try:
                if data is None:
                    raise DataError(self.damaged)
                items.append(self._item(record, data, columns))
            except DataError as error:
                if data is None or not self.is_checked:
                    file.check_unchanged()
                items.append(error.at(None))
        return items

    def _item(self, record: int, data: memoryview, columns: Sequence[Any]) -> Item:
        if not (self._has_plain_images and IMAGE in columns):
            return self._parse(record, data, columns) if self._parse else {}
        start, size = self.shards.entries["image"][record].tolist()
        others = self._item(record, data, columns[:-1]) if len(columns) > 1 else {}
        return {**others, IMAGE: data[start : start + size]}

    def fetch(self, file: File, records: Integers) -> list[memoryview | None]:
        """Reads the bytes of one request's records. On a local disk, a damaged one is None."""
        entries = [entry[:3] for entry in self.shards.entries[records].tolist()]
        first, last = entries[0][0], max(start + size for start, size, _ in entries)
        found: list[memoryview | None] = []

        def is_sound(data: bytes) -> bool:
            found.clear()
            for start, size, expected in entries:
                record = memoryview(data)[start - first : start - first + size]
                fits = len(record) == size and not (checksum(record) ^ expected) & self._mask
                found.append(record if fits else None)
            return all(record is not None for record in found)

        try:
            data = file.read((first, last), is_sound)
        except StoreError:
            # The cached offsets may themselves have come from a wrong reply.
            if found and self.shards.disk:
                self.shards.disk.remove("offsets", (self.shards.settings, file.key))
            raise
        if not found:
            is_sound(data)
        return found

    def read_local(self, records: Integers) -> Iterator[tuple[Integers, Blobs]]:
        """Reads records from a local disk, and yields the places and bytes of the sound ones."""
        from jaxdata.system.checksums import checksums
        from jaxdata.system.local_reads import read_ranges

        entries, names = self.shards.entries[records], self._paths.starts[self.shards_of(records)]
        ranges = np.column_stack([names, entries["start"], entries["size"]])
        for places, blobs in read_ranges("/", self._paths.memory, ranges):
            wrong_bits = (checksums(blobs) ^ entries["checksum"][places]) & np.uint64(self._mask)
            if len(sound := np.flatnonzero((wrong_bits == 0) & (blobs.sizes > 0))):
                yield places[sound], blobs.select(sound)

    def read_many(self, records: Integers, columns: Sequence[Any]) -> Iterator[Bulk]:
        is_direct = self.is_local and self._has_plain_images
        for places, blobs in self.read_local(records) if is_direct else ():
            own, data = records[places], blobs.memory.data
            try:
                pairs = zip(own.tolist(), blobs.spans.tolist(), strict=True) if columns else ()
                items = [self._item(record, data[a:b], columns) for record, (a, b) in pairs]
            except DataError:
                continue
            images = self.shards.entries["image"][own].astype(np.int64).cumsum(axis=1)
            yield Bulk(places, Blobs(blobs.memory, blobs.spans[:, :1] + images), items)
