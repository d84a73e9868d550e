"""The store with a file for each record, whose columns are the files of that name beside it."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import xxhash

from jaxdata.errors import ChangedError, DataError
from jaxdata.imaging.picture import Picture
from jaxdata.imaging.tiff import open_tiff
from jaxdata.keys import Integers
from jaxdata.sources import extensions
from jaxdata.sources.join import NOWHERE, join, normal_paths
from jaxdata.sources.names import Names
from jaxdata.sources.store import IMAGE, Bulk, Decoding, Item, Reads, Store
from jaxdata.system import storage
from jaxdata.system.numeric import Values
from jaxdata.system.places import File, Place
from jaxdata.system.remote import Stat, is_header
from jaxdata.system.secrets import without_secrets
from jaxdata.system.threads import parallel_map

BESIDE = ("npy", "txt", "json")  # the extensions of files that are columns

_LARGE_BYTES = 1 << 20
_LISTED_AT_ONCE = 32
_CREDENTIAL = re.compile("auth|cookie|token|key|secret", re.IGNORECASE)  # in a header's name


class Files(Store):
    """The files at `names` under `root`.

    Attributes:
        stats: On object storage, each file's size and version as it was listed, as text.
        absent: Whether each file was missing when the store was opened. None if none was.
    """

    def __init__(
        self, root: Place, names: Names, stats: Names | None = None, absent: Values | None = None
    ) -> None:
        self.root, self.names, self.stats, self.absent = root, names, stats, absent
        self.count, self._opened_at = len(names), time.time()
        self.is_local = root.is_on_disk and b"://" not in names.buffer
        self._beside: dict[str, Files] = {}
        self._web_stats: dict[int, Stat] = {}  # asked for once a reply has looked damaged
        self._dead_links: set[int] = set()

    @classmethod
    def named(cls, root: Place, paths: Names) -> Files:
        """The files at paths from a table, which may be spelt differently or be missing."""
        return cls.found(root, paths := normal_paths(paths), *listed(root, paths))[0]

    @classmethod
    def found(
        cls, root: Place, paths: Names, files: Names, stats: Names | None
    ) -> tuple[Files, Integers]:
        """`named`, among `files` that are listed already. It also returns the result of `join`."""
        if ((numbers := join(paths, files)) >= 0).all():
            return cls(root, files.take(numbers), stats and stats.take(numbers)), numbers
        pairs = zip(paths, numbers.tolist(), strict=True)
        names = Names.of(files[n] if n > NOWHERE else path for path, n in pairs)
        return cls(root, names, stats and stats.take(numbers.clip(0)), numbers < 0), numbers

    def take(self, records: Integers) -> Files:
        stats = self.stats and self.stats.take(records)
        absent = None if self.absent is None else self.absent[records]
        return Files(self.root, self.names.take(records), stats, absent)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_first_checksums"}

    def locate(self, record: int) -> str:
        return (self.root / self.names[record]).path

    def pays_to_fetch(self, as_block: bool) -> bool:
        return not (self.is_local or as_block)

    def bytes_of(self, record: int, is_image: bool = False) -> bytes:
        """Reads a record's file. It raises `ChangedError` if an earlier read gave other bytes.

        A web server's first reply is compared with a second. An example's own image needs none
        (`is_image`), since its reader asks again if it does not decode.
        """
        if self._is_missing(record):
            raise DataError("there is no such file")
        file = self._as_listed(record)
        try:
            is_doubted = file.place.is_on_web and not (is_image or self._first_checksums[record])
            read = file.read_twice if is_doubted else file.read
            return read() if file.stat.version else self._as_first_read(record, file, read)
        except ChangedError:
            if not self._note_if_dead_link(record, file):
                raise
        raise DataError("there is no such file")

    def _is_missing(self, record: int) -> bool:
        """Whether a record's file is known to have been missing from the start."""
        return record in self._dead_links or (self.absent is not None and bool(self.absent[record]))

    def _as_listed(self, record: int) -> File:
        """A record's file, with the size and version that it is expected to have."""
        size, _, version = self.stats[record].partition(" ") if self.stats else ("", "", "")
        stat = self._web_stats.get(record) or Stat(int(size) if size else None, version)
        return File(self.root / self.names[record], stat)

    def _note_if_dead_link(self, record: int, file: File) -> bool:
        """Whether a file that was not found is a web link that never worked, which is remembered.

        A web server lists no files, so only the first request shows whether one exists.
        """
        is_dead = file.place.is_on_web and file.stat == Stat() and not self._first_checksums[record]
        if is_dead:
            self._dead_links.add(record)
        return is_dead

    def _as_first_read(self, record: int, file: File, read: Callable[[], bytes]) -> bytes:
        for _ in range(2 if file.place.is_remote else 1):  # a remote reply may just be wrong
            if self._are_as_first_read(record, xxhash.xxh64_intdigest(data := read())):
                return data
        raise ChangedError.of(file.place)

    @functools.cached_property
    def _first_checksums(self) -> Values:
        return np.zeros(self.count, np.uint32)

    def _are_as_first_read(self, records: Any, checksums: Any) -> Any:
        """Whether files have the checksums of their first read. A first read is recorded.

        A local file's times also change when it is only touched, so only its content can tell.
        """
        now, first = np.uint32(checksums >> 32 | 1), self._first_checksums[records]
        self._first_checksums[records] = first = np.where(first, first, now)
        return first == now

    def checksums_read(self, records: Integers) -> Values:
        """The checksums of the files as this process first read them, or 0, for `confirm`."""
        return self._first_checksums[records]

    def confirm(self, records: Integers, checksums: Values) -> None:
        """Raises unless another process's `checksums_read` are the first that any has seen."""
        records, checksums = records[checksums > 0], checksums[checksums > 0].astype(np.uint64)
        for record in records[~self._are_as_first_read(records, checksums << 32)][:1].tolist():
            raise ChangedError.of(self.locate(record))

    def reads(self, records: Integers, columns: Sequence[Any]) -> Reads:
        stores = (self if c == IMAGE else self.beside(c.partition(".")[0]) for c in columns)
        return [(store, records) for store in dict.fromkeys(stores)]

    def local_files(self, records: Integers) -> list[str]:
        names, top = self.names.take(records) if self.root.is_on_disk else (), f"{self.root}/"
        return [name if name[:1] == "/" else top + name for name in names if "://" not in name]

    def check_unchanged(self, record: int) -> None:
        if self.is_local and os.path.exists(path := self.locate(record)):
            status = os.stat(path)
            if self._opened_at < min(status.st_mtime, status.st_ctime) <= time.time():
                raise ChangedError.of(path)
        elif record not in self._dead_links and (place := self.root / self.names[record]).is_on_web:
            # No listing has told the file's size, which shows whether the next reply is whole.
            self._web_stats[record], self._first_checksums[record] = place.stat() or Stat(), 0

    def read(
        self, records: Integers, columns: Sequence[Any], as_block: bool = False
    ) -> list[Item | DataError]:
        return [self._item(record, columns) for record in records.tolist()]

    def _item(self, record: int, columns: Sequence[Any]) -> Item | DataError:
        others, files = [column for column in columns if column != IMAGE], {}
        try:
            for extension in {column.partition(".")[0] for column in others}:
                if (data := self.beside(extension)._bytes_if_any(record)) is not None:
                    files[extension] = data
            item = extensions.values_of(files, others)
            if IMAGE in columns:
                item[IMAGE] = record if self._is_large_tiff(record) else self.bytes_of(record, True)
        except DataError as error:
            return error.at(None)
        return item

    def _bytes_if_any(self, record: int) -> bytes | None:
        try:
            return self.bytes_of(record)
        except DataError:
            if self._is_missing(record):
                return None
            raise

    def beside(self, extension: str) -> Files:
        """The files of the same names, with another extension."""
        if extension not in self._beside:
            names = Names.of(_with_extension(name, extension) for name in self.names)
            is_own = names.buffer.lower() == self.names.buffer.lower()
            self._beside[extension] = self if is_own else Files.named(self.root, names)
        return self._beside[extension]

    def may_have(self, column: Any) -> bool:
        return isinstance(column, str) and column.partition(".")[0] in BESIDE

    @functools.cached_property
    def columns(self) -> list[str]:  # type: ignore[override]
        """The columns of the files that lie beside the first one."""
        places = {own: self.root / _with_extension(self.names[0], own) for own in BESIDE}
        return extensions.columns_in(
            {e: place.read() for e, place in places.items() if place.exists()}
        )

    @functools.cached_property
    def _has_local_tiffs(self) -> bool:
        return self.is_local and bool(re.search(rb"(?i)\.tif", self.names.buffer))

    def _is_large_tiff(self, record: int) -> bool:
        """Whether a file is a large local TIFF, which is opened by its path to read only a part."""
        if not (self._has_local_tiffs and self.names[record].lower().endswith((".tif", ".tiff"))):
            return False
        return os.path.isfile(path := self.locate(record)) and os.path.getsize(path) > _LARGE_BYTES

    def open(self, image: Any, decoding: Decoding) -> Picture:
        if isinstance(image, int):
            with contextlib.suppress(OSError):  # the usual read reports it
                if picture := open_tiff(self.locate(image), decoding.color or "rgb", decoding.exif):
                    return picture
            image = self.bytes_of(image)
        return super().open(image, decoding)

    def read_many(self, records: Integers, columns: Sequence[Any]) -> Iterator[Bulk]:
        has_large = self._has_local_tiffs and any(map(self._is_large_tiff, records.tolist()))
        if has_large or not self.is_local:
            return
        from jaxdata.system.checksums import checksums
        from jaxdata.system.local_reads import WHOLE, read_ranges

        ranges = np.zeros((len(records), 3), np.int64)
        ranges[:, 0], ranges[:, 2] = self.names.starts[records], WHOLE
        for places, files in read_ranges(self.root.path, self.names.memory, ranges):
            sums, sound = checksums(files), files.sizes.nonzero()[0]
            sound = sound[self._are_as_first_read(records[places[sound]], sums[sound])]
            items = self.read(records[places[sound]], columns) if columns else ()
            if len(sound) and not any(isinstance(item, DataError) for item in items):
                yield Bulk(places[sound], files.select(sound), items, None, sums[sound])  # type: ignore[arg-type]

    def stamp(self, records: Integers, column: Any = IMAGE) -> str | None:
        if column != IMAGE:
            return self.beside(column.partition(".")[0]).stamp(records)
        names = self.names.take(records)
        if self.is_local:
            return storage.stamp(
                (os.path.join(self.root.path, name) for name in names), self._opened_at
            )
        if not (self.stats and all(stat.partition(" ")[2] for stat in self.stats.take(records))):
            return None
        parts = ascii(self.root).encode(), names.buffer, self.stats.take(records).buffer
        return hashlib.sha256(b"\0".join(parts)).hexdigest()


def _with_extension(name: str, extension: str) -> str:
    path, mark, query = name.partition("?" if name.startswith(("http://", "https://")) else "\0")
    return f"{path.rpartition('.')[0]}.{extension}{mark}{query}"


def stat_text(stat: Stat) -> str:
    """A file's size and version, as `Files.stats` holds them."""
    return f"{'' if stat.size is None else stat.size} {stat.version}"


def listed(root: Place, paths: Names) -> tuple[Names, Names | None]:
    """The files in the folders of these paths, and their `stats`, from one listing of each.

    A web server lists no folders, so each web address counts as a file.
    """
    folders = sorted({path[: path.rfind("/") + 1] for path in paths})

    def files_in(folder: str) -> tuple[bytes, bytes]:
        if (place := root / folder if folder else root).is_on_web:
            return b"", b""
        stats = place.file_stats()
        names = Names.of(folder + name for name in stats).buffer
        return names, Names.of(map(stat_text, stats.values())).buffer if is_remote else b""

    is_remote = root.is_remote or b"://" in paths.buffer
    found = (
        parallel_map(files_in, folders, _LISTED_AT_ONCE) if is_remote else map(files_in, folders)
    )
    names, stats = map(b"".join, zip(*found, (b"", b""), strict=True))
    on_web = Names.of({p: None for p in paths if (root / p).is_on_web} if is_remote else ())
    _refuse_shared_credentials(root, on_web)
    return Names(names + on_web.buffer), Names(stats + bytes(len(on_web))) if is_remote else None


def _refuse_shared_credentials(root: Place, addresses: Names) -> None:
    """Refuses to send one server's token to all the servers that a local list names."""
    headers = () if root.is_remote else root.options.get("headers", root.options)
    secret = [name for name in headers if is_header(name) and _CREDENTIAL.search(name)]
    if secret and len(servers := {without_secrets(own).split("/")[2] for own in addresses}) > 1:
        raise DataError(
            f"it names several servers, such as {sorted(servers)[:2]}, and each would get the "
            f"header {secret[0]!r}. Open a list for each server, and join them with jd.concat",
            root,
        )
