"""The marks of one source's JPEGs, in a file of the cache that all processes read and add to.

The file starts with a slot for each example: an entry's offset in 40 bits, under its length in 24.
Entries follow in the order that they were found. Each is a checksum, of its marks and of the JPEG's
own bytes, and then the marks. So no lock is needed, and whatever goes wrong only costs time. It is
read through the page cache, not mapped: a map kills the process if the file is cut short.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import pathlib
import shutil
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxdata.imaging.jpeg.decoder import find_marks
from jaxdata.imaging.jpeg.header import Headers
from jaxdata.imaging.jpeg.marks import takes_marks
from jaxdata.keys import Flags, Integers, Keys
from jaxdata.system import checks
from jaxdata.system.blobs import Blobs
from jaxdata.system.checksums import checksums
from jaxdata.system.disk_cache import DiskCache
from jaxdata.system.local_reads import read_ranges

_VERSION = 1
_KEPT_FREE_BYTES = 1 << 30
_IN_USE_SECONDS = 24 * 3600
_LOOK_AGAIN_SECONDS = 5
_OFFSET_BITS = 40


def size_limit() -> int:
    """The most bytes that all the indexes in one cache folder may take."""
    return int(checks.setting("JAXDATA_INDEX_GB", 16, 1000) * 1e9)


class Lookup(NamedTuple):
    """The known marks of some files, which files want marks, and a function that stores those."""

    marks: Blobs
    are_wanted: Flags
    store: Callable[[slice, Blobs], None]

    @classmethod
    def of(cls, marks: Blobs) -> Lookup:
        return cls(marks, np.zeros(len(marks.spans), np.bool_), lambda *_: None)


class SeekIndex:
    """The index file of `count` examples. All indexes in its folder stay within `limit` bytes."""

    def __init__(self, file: pathlib.Path, count: int, limit: int) -> None:
        self.file, self._table_bytes, self._limit = file, 8 * count, limit
        self._name = np.frombuffer(os.fsencode(file.name) + b"\0", np.uint8)
        self._room, self._looked = 0, -np.inf
        with contextlib.suppress(OSError):
            os.utime(file)  # a recent time keeps an index from being removed

    @classmethod
    def of(cls, path: str | None, count: int, key: int, disk: DiskCache) -> SeekIndex:
        name = hashlib.sha256(ascii((_VERSION, path, count, key)).encode()).hexdigest()[:32]
        return cls(disk.root / "seek" / name, count, size_limit() if disk.is_usable else 0)

    def look_up(
        self,
        examples: Integers,
        files: Blobs,
        take_marks: Flags,
        finds: bool,
        sums: Keys | None = None,
    ) -> Lookup:
        """Looks up the marks of those of these examples' `files` that `take_marks`.

        With `finds`, the result asks for the marks that the index lacks. `sums` are the files'
        checksums, if those are known.
        """
        finds = finds and self._limit > 0 and self._has_room()
        lookup, wanted = Lookup.of(Blobs.empty(len(examples))), np.flatnonzero(take_marks)
        if not (len(wanted) and self._limit and (finds or self.file.exists())):
            return lookup
        contents = np.zeros(len(examples), np.uint64)
        contents[wanted] = checksums(files.select(wanted)) if sums is None else sums[wanted]
        known, is_known = self._read(examples[wanted], contents[wanted])
        lookup.marks.spans[wanted[is_known]] = known.spans[is_known]
        lookup.are_wanted[wanted[~is_known]] = finds

        def store(part: slice, found: Blobs) -> None:
            if len(new := lookup.are_wanted[part].nonzero()[0]):
                self._add(examples[part][new], contents[part][new], found.select(new))

        return Lookup(Blobs(known.memory, lookup.marks.spans), lookup.are_wanted, store)

    def marks(self, examples: Integers, files: Blobs, headers: Headers, finds: bool) -> Blobs:
        """The marks of these examples' `files`. With `finds`, missing ones are found and added."""
        marks, are_wanted, store = self.look_up(examples, files, takes_marks(headers), finds)
        if not len(missing := are_wanted.nonzero()[0]):
            return marks
        marks = marks.replaced(missing, find_marks(files.memory, headers[missing]))
        store(slice(None), marks)
        return marks

    def _read(self, examples: Integers, contents: Keys) -> tuple[Blobs, Flags]:
        """The stored marks of these examples, and whether each is sound and is of that content."""
        slots = _leading_words(self._read_ranges(8 * examples, 8))
        lengths, offsets = np.divmod(slots, np.uint64(1 << _OFFSET_BITS))
        entries = self._read_ranges(offsets, lengths)
        marks = Blobs(entries.memory, entries.spans + np.array([8, 0]))
        return marks, (marks.sizes >= 0) & (checksums(marks, contents) == _leading_words(entries))

    def _read_ranges(self, offsets: Integers | Keys, lengths: Keys | int) -> Blobs:
        ranges = np.zeros((len(offsets), 3), np.int64)
        ranges[:, 1], ranges[:, 2] = offsets, lengths
        # Only damaged lengths fill more than one buffer, and those past it count as missing.
        numbers, blobs = next(read_ranges(str(self.file.parent), self._name, ranges))
        spans = np.zeros((len(ranges), 2), np.int64)
        spans[numbers] = blobs.spans
        return Blobs(blobs.memory, spans)

    def _add(self, examples: Integers, contents: Keys, marks: Blobs) -> None:
        sums = checksums(marks, contents).astype("<u8")
        data = b"".join(sums[i].tobytes() + marks.at(i) for i in range(len(examples)))
        lengths = marks.sizes + 8
        self._room -= len(data)
        try:
            # Linux appends even a positioned write to a file that was opened for appending.
            with open(self.file, "ab", 0) as entries, open(self.file, "r+b", 0) as table:
                if entries.tell() < self._table_bytes:
                    os.pwrite(table.fileno(), b"\0", self._table_bytes - 1)
                written = entries.write(data)
                offsets = entries.tell() - written + lengths.cumsum() - lengths
                slots = (offsets | lengths << _OFFSET_BITS).astype("<i8")
                for example, slot in zip(examples.tolist(), slots, strict=True):
                    os.pwrite(table.fileno(), slot.tobytes(), 8 * example)
        except OSError:
            self._room = 0

    def _has_room(self) -> bool:
        if time.monotonic() - self._looked > _LOOK_AGAIN_SECONDS:
            try:
                self._room = self._make_room()
            except OSError:
                self._room = 0
            self._looked = time.monotonic()
        return self._room > 0

    def _make_room(self) -> int:
        """Bytes that may still be added, after removing unused indexes if the limit is reached."""
        folder = self.file.parent
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(self.file if self.file.exists() else folder, os.W_OK):
            return 0
        files = {file: file.stat() for file in folder.iterdir()}
        room = self._limit - sum(status.st_size for status in files.values())
        room -= 0 if self.file in files else self._table_bytes
        for file, status in sorted(files.items(), key=lambda item: item[1].st_mtime):
            if room <= 0 and file != self.file and time.time() - status.st_mtime > _IN_USE_SECONDS:
                file.unlink()
                room += status.st_size
        return min(room, shutil.disk_usage(folder).free - _KEPT_FREE_BYTES)


def _leading_words(blobs: Blobs) -> Keys:
    """The first eight bytes of each blob; 0 for a shorter one."""
    words, whole = np.zeros(len(blobs.spans), np.uint64), blobs.sizes >= 8
    words[whole] = blobs.memory[blobs.spans[whole, :1] + np.arange(8)].view("<u8")[:, 0]
    return words
