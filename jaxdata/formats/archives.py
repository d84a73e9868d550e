"""A plain tar or a zip as a tree of folders, which every format of folders can then read."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import posixpath
import struct
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
import xxhash

from jaxdata.errors import ChangedError, DataError
from jaxdata.formats import tar_members as members
from jaxdata.formats.shards import staging
from jaxdata.formats.shards.offsets import Scan, Scanned, check_record_bytes
from jaxdata.formats.shards.paths import Found
from jaxdata.formats.webdataset import is_tar, key_and_column
from jaxdata.keys import Integers
from jaxdata.sources.file_names import is_example, is_image
from jaxdata.sources.names import Names, decode
from jaxdata.sources.opening import Options
from jaxdata.sources.store import IMAGE, Bulk, Item, Store
from jaxdata.sources.stores.files import Files
from jaxdata.sources.stores.ranges import DAMAGED, Ranges, Shards
from jaxdata.system import storage
from jaxdata.system.places import File, Listing, Place, tidy
from jaxdata.system.remote import FOLDER, Span, Stat
from jaxdata.system.texts import MAX_NESTING

_MEMBERS_LOOKED_AT = 64
_ZIP_HEADER = struct.Struct("<8xH16xHH")  # its method, and the lengths of its name and extra
_LONGEST_HEADER = _ZIP_HEADER.size + 2 * 0xFFFF
_ENCRYPTED, _UTF8_NAME = 1, 1 << 11
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)

_Member = tuple[str, int, Any]  # its name, its kind, and its entry if it can be read


class Archive:
    """The files of a zip, or of one or more tars, as if they had been unpacked into one folder.

    Attributes:
        records: Each file's number, by its path.
        folders: What each folder holds, by its path: whether each name is a folder.
    """

    def __init__(self, found: Found, options: Options) -> None:
        self.place, self.is_zip = found.root, found.files[0].place.name.lower().endswith(".zip")
        scan = functools.partial(_scan, _in_zip if self.is_zip else _in_tar)
        is_plain = bool if self.is_zip else members.starts_as_tar
        unlabelled = dataclasses.replace(options, labeled=False)
        scanned = Scanned(found, unlabelled, scan, "archive", is_plain)
        self.shards, self.version = scanned.shards, ascii([file.key for file in found.files])
        self.records = {name: number for number, name in enumerate(self.shards.names or ())}
        self.folders: dict[str, dict[str, bool]] = collections.defaultdict(dict)
        for path in itertools.chain(self.records, scanned.noted("folders")):
            folder, _, name = path.rpartition("/")
            self.folders[folder][name] = path not in self.records


class Archived(Place):
    """A file or a folder in an archive, at the path `inner`."""

    def __init__(self, archive: Archive, inner: str = "") -> None:
        self.archive, self.inner, self.options = archive, inner, archive.place.options
        self.address = self.path = f"{archive.place}/{inner}".removesuffix("/")
        self.is_remote = self.is_on_web = self.is_on_disk = False

    def _changed(self, change: Callable[[str], str]) -> Place:
        return Archived(self.archive, posixpath.normpath(change(f"/{self.inner}")).lstrip("/"))

    @property
    def outermost(self) -> Place:
        return self.archive.place

    @property
    def as_argument(self) -> str:
        return f"folder={self.inner!r}"

    def stat(self) -> Stat | None:
        if self.inner in self.archive.records:
            return Stat(None, self.archive.version)
        folder, _, name = self.inner.rpartition("/")
        return FOLDER if not self.inner or name in self.archive.folders.get(folder, ()) else None

    def listing(self) -> Listing:
        own = self.archive.folders.get(self.inner, {})
        return Listing(tidy(n for n in own if own[n]), tidy(n for n in own if not own[n]), [], {})

    def file_stats(self) -> dict[str, Stat]:
        return dict.fromkeys(self.listing().files, Stat())

    def _read(self, span: Span, expected: Stat, is_sound: Callable[[bytes], bool] | None) -> bytes:
        (item,) = _Members(self, [""]).read(np.arange(1), [IMAGE])
        if isinstance(item, DataError):
            raise item.at(self)
        return bytes(item[IMAGE][slice(*span or (None,))])


class _Members(Ranges):
    """Some files of an archive, at `names` under `root`."""

    def __init__(self, root: Archived, names: Sequence[str]) -> None:
        archive, self._root, self._names = root.archive, root, names
        paths = (posixpath.normpath(f"/{root.inner}/{name}").lstrip("/") for name in names)
        numbers = np.array([archive.records.get(path, -1) for path in paths], np.int64)
        self._shards = archive.shards.firsts.searchsorted(numbers.clip(0), "right") - 1
        self._absent = numbers < 0
        entries, firsts = archive.shards.entries[numbers], np.array([0, len(numbers)])
        entries["size"][self._absent] = 0
        own = dataclasses.replace(archive.shards, entries=entries, firsts=firsts, names=None)
        self.is_checked = not archive.is_zip  # a zip's CRC is checked after unpacking
        parse = functools.partial(_unzipped, own) if archive.is_zip else None
        super().__init__(own, parse, has_plain_images=not archive.is_zip)
        self.file_edges = None

    def shard_of(self, record: int) -> int:
        return int(self._shards[record])

    def shards_of(self, records: Integers) -> Integers:
        return self._shards[records]

    def read(self, records: Integers, columns: Sequence[Any], as_block: bool = False) -> list[Any]:
        """Items with each member as the image. Other columns are the files beside it."""
        others = [column for column in columns if column != IMAGE]
        present = records[~self._absent[records]]
        items = iter(super().read(present, [IMAGE]) if len(present) else ())
        found = [
            DataError("there is no such file") if is_absent else next(items)
            for is_absent in self._absent[records].tolist()
        ]
        beside = self._files.read(records, others) if others else [{}] * len(found)
        pairs = zip(found, beside, strict=True)
        return [
            a if isinstance(a, DataError) else b if isinstance(b, DataError) else {**a, **b}
            for a, b in pairs
        ]

    def read_many(self, records: Integers, columns: Sequence[Any]) -> Iterator[Bulk]:
        return iter(()) if columns else super().read_many(records, columns)

    @functools.cached_property
    def _files(self) -> Files:
        return Files(self._root, Names.of(self._names))

    def locate(self, record: int) -> str:
        return f"{self._root}/{self._names[record]}".removesuffix("/")

    def may_have(self, column: Any) -> bool:
        return self._files.may_have(column)

    def stamp(self, records: Any, column: Any = IMAGE) -> str | None:
        stamp = super().stamp(records, column)
        entries = xxhash.xxh3_128_hexdigest(self.shards.entries[records].tobytes())
        return stamp and f"{stamp} {entries}"


def is_archive(name: str) -> bool:
    return name.lower().endswith(".zip") or is_tar(name)


def store_of(files: Files) -> Store:
    """The store for some files. Those in an archive are read faster as byte ranges of it."""
    if not isinstance(files.root, Archived):
        return files
    (store := _Members(files.root, files.names)).columns = files.columns
    return store


def as_tree(found: Found, options: Options, given: Collection[str]) -> Archive | None:
    """A zip or some tars as an `Archive`, or None if they are shards.

    In WebDataset's shards, an image has files of its own name beside it. Other tars are trees if
    they hold a table, or if their images lie in folders.
    """
    file, is_lone = found.files[0], len(found.files) == 1
    is_asked = {"folder", "numeric_labels", "format"} & {*given}
    are_tars = all(is_tar(own.place.name) for own in found.files)
    if (is_lone and file.place.name.lower().endswith(".zip")) or (is_asked and are_tars):
        return Archive(found, options)
    if not are_tars or not (is_lone or options.labeled):
        return None
    names = _first_names(file, options)
    examples = list(filter(is_image, names))
    if not examples and "npy" in (options.image_column, *options.taken):
        examples = [name for name in names if key_and_column(name)[1] == "npy"]
    others = {key_and_column(name)[0] for name in {*names} - {*examples}}
    if any(key_and_column(name)[0] in others for name in examples or filter(is_example, names)):
        return None
    if not is_lone and not any("/" in name for name in examples):
        return None  # so that a set of shards is not scanned twice
    archive = Archive(found, options)
    every = [name.lower() for name in archive.records]
    if any(name.endswith(".cls") for name in every):
        return None  # WebDataset's files, out of order
    names_columns = options.label_column or options.image_column not in (None, False, "npy")
    has_folders = any("/" in name for name in every if is_example(name))
    has_table = any(name.endswith((".csv", ".tsv", "metadata.jsonl")) for name in every)
    if not is_lone:
        has_folders = len({name.rpartition("/")[0] for name in every if is_example(name)}) > 1
    return archive if has_table or (has_folders and not names_columns) else None


def _first_names(file: File, options: Options) -> list[str]:
    """The names of a tar's first files."""

    def read() -> list[str] | tuple[type[DataError], str]:
        try:
            with file.open() as stream:
                found = (m for m in members.of_archive(stream) if m.kind == members.FILE)
                names = (m.name.removeprefix("./") for m in found if not m.is_clutter)
                return list(itertools.islice(names, _MEMBERS_LOOKED_AT))
        except DataError as error:
            return type(error), error.cause

    if options.stage:
        (file,) = staging.stage([file], options.disk([]), members.starts_as_tar)
    found = storage.confirmed(read, lambda own: file.place.is_remote and isinstance(own, tuple))
    if isinstance(found, tuple):
        raise found[0](found[1], file.place)
    return found


def _scan(members_of: Callable[[File], Iterator[_Member]], file: File) -> Scan:
    table, files, folders = Scan(), {}, set[str]()
    for name, kind, entry in members_of(file):
        if len(parts := [part for part in name.split("/") if part not in ("", ".")]) > MAX_NESTING:
            raise DataError(f"{name!r:.60} lies deeper than the limit of {MAX_NESTING} folders")
        if not members.is_hidden(name := "/".join(parts)) and ".." not in parts:
            depth = len(parts) + (kind == members.FOLDER)
            folders.update("/".join(parts[:n]) for n in range(1, depth))
            if kind == members.FILE:
                files[name] = entry  # the later of two wins, as when it is unpacked
    for name, entry in files.items():
        table.add_entry(*entry)
        table.add_example(name)
    table.notes |= {"folders": sorted(folders)}
    return table


def _in_tar(file: File) -> Iterator[_Member]:
    entries: dict[str, Any] = {}  # of the files that a link may name
    with file.open() as stream:
        for member in members.of_archive(stream):
            if member.target in entries:
                yield member.name, members.FILE, entries[member.target]
                continue
            is_special = member.kind in (members.LINK, members.OTHER)
            if is_special and is_image(member.name) and not member.is_clutter:
                raise members.unfollowed(member)
            # The range includes headers and padding, so that neighbours are read in one request.
            (total := xxhash.xxh64(member.headers)).update(member.padded)
            size, image = member.end - member.start, (len(member.headers), member.size)
            entry = member.start, size, total.intdigest(), image
            if member.kind == members.FILE:
                entries[posixpath.normpath(member.name)] = entry
            yield member.name, member.kind, entry


def _in_zip(file: File) -> Iterator[_Member]:
    try:
        with file.open() as stream, zipfile.ZipFile(stream) as archive:
            listed = sorted(archive.infolist(), key=lambda info: info.header_offset)
    except ChangedError:
        raise
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise DataError(f"this is not a whole zip file ({error})") from None
    for info, end in zip(listed, [*(i.header_offset for i in listed[1:]), file.size], strict=False):
        if not 0 <= info.header_offset <= end <= file.size:
            raise DataError("it is damaged: its directory points outside it")
        # The name is decoded from its bytes, since Info-ZIP writes UTF-8 without saying so.
        stored = info.orig_filename.encode("utf-8" if info.flag_bits & _UTF8_NAME else "cp437")
        name = decode(stored).replace("\\", "/")
        size = min(end - info.header_offset, _LONGEST_HEADER + info.compress_size)
        try:
            check_record_bytes(max(info.file_size, size), info.header_offset)
            if info.flag_bits & _ENCRYPTED or info.compress_type not in _METHODS:
                raise DataError(f"{name} is encrypted, or not deflated or stored; unpack it first")
        except DataError:
            if is_image(name):
                raise
            continue
        entry = info.header_offset, size, info.CRC, (info.compress_size, info.file_size)
        yield name, members.FOLDER if name.endswith("/") else members.FILE, entry


def _unzipped(shards: Shards, record: int, stored: memoryview, columns: Sequence[Any]) -> Item:
    """A zip's member, unpacked from its own bytes. `zipfile` would need the whole directory."""
    _, _, crc, (packed_size, size) = shards.entries[record].tolist()
    try:
        method, name_size, extra_size = _ZIP_HEADER.unpack_from(stored)
        packed = stored[_ZIP_HEADER.size + name_size + extra_size :][:packed_size]
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        data = inflater.decompress(packed, size + 1) if method else bytes(packed)
    except (struct.error, zlib.error) as error:
        raise DataError(f"it is damaged ({error})") from None
    if zlib.crc32(data) != crc:
        raise DataError(DAMAGED)
    return {IMAGE: data}
