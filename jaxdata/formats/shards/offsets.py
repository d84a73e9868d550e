"""The offsets, names and labels that a pass over each shard finds, joined for all shards."""

from __future__ import annotations

import dataclasses
import json
import re
import struct
import urllib.parse
import warnings
from collections.abc import Callable, Collection, Sequence
from posixpath import dirname
from typing import Any, NamedTuple

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields.label import USUAL_COLUMNS, Tokens
from jaxdata.fields.stored import PictureField
from jaxdata.formats.shards import staging
from jaxdata.formats.shards.paths import Found
from jaxdata.formats.shards.scans import Kept, PartScanned, Scans, current_division
from jaxdata.samplers import permutation
from jaxdata.sources.file_names import split_name
from jaxdata.sources.names import Names, encode
from jaxdata.sources.opening import Inventory, Options
from jaxdata.sources.store import SAMPLE, Store
from jaxdata.sources.stores.ranges import ENTRY, Shards
from jaxdata.system import storage
from jaxdata.system.places import File
from jaxdata.system.texts import check_name

_ENTRY = struct.Struct("<qIIII")
_MAX_RECORD_BYTES = 1 << 30
_WITHOUT_LABELS = (
    "it has no column of labels, though it has classes or folders that may be. Pass label_column=, "
    'or labeled=False. For classes or splits inside tars, pass format="folder" to jd.load'
)
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class Choice(NamedTuple):
    """The options that choose the image and label columns.

    `taken` has the columns that are fields, and could be mistaken for the image or the label.
    """

    image: Any
    label: str | None
    taken: tuple[str, ...]

    @classmethod
    def of(cls, options: Options, is_usual: Callable[[str], bool]) -> Choice:
        named = options.label_column or "", *options.taken
        if odd := [column for column in named if not isinstance(column, str)]:
            raise TypeError(f"label_column and fields must name columns, not {odd[0]!r:.60}")
        pictures = [k.column for k in options.kinds.values() if isinstance(k, PictureField)]
        taken = sorted({*filter(is_usual, options.taken), *pictures})
        return cls(options.image_column, options.label_column, tuple(taken))

    def image_among(self, columns: Collection[str], *likely: Sequence[str]) -> str | None:
        """The image column: the one that was named, or else the only likely one.

        The lists in `likely` are tried in turn, until one has any of `columns`.
        """
        if self.image and self.image not in columns:
            raise DataError(f"it has no {self.image!r}, only {list(columns)}")
        for names in likely if self.image is None else ():
            found = [name for name in names if name in columns and name not in self.taken]
            if len(found) > 1:
                raise DataError(f"each of {found} could be its image. Pass image_column=")
            if found:
                return found[0]
        if self.image is None:
            raise DataError(f"it has no image, only {list(columns)}. {IMAGE_ADVICE}")
        return self.image or None

    def label_among(self, columns: Collection[str], usual: Sequence[str]) -> str | None:
        found = (name for name in usual if name in columns and name not in self.taken)
        return self.label or next(found, None)


IMAGE_ADVICE = "If one is, pass image_column=; for fields alone, image_column=False"


class Scan:
    """What a format finds in one shard.

    Attributes:
        notes: Plain JSON. "columns" lists all columns, and "free" those that could be fields.
        extra: Any other bytes that the format wants to cache.
    """

    def __init__(self) -> None:
        self.notes: dict[str, Any] = {"faults": [], "columns": [], "free": []}
        self.extra, self._labels = b"", Tokens()
        self._entries, self._names = bytearray(), bytearray()

    def __len__(self) -> int:
        return len(self._labels)

    def add_entry(self, start: int, size: int, checksum: int, image: tuple[int, int]) -> None:
        check_record_bytes(size, start)
        self._entries += _ENTRY.pack(start, size, checksum & 0xFFFFFFFF, *image)

    def add_example(self, name: str, label: Any = None, fault: str | None = None) -> None:
        """Adds an example's name and label. `fault` says why it cannot be read, if it cannot."""
        if fault is not None:
            self.notes["faults"].append((len(self), fault))
        self._labels.add(label)
        self._names += encode(check_name(name).replace("\0", "")) + b"\0"

    def as_kept(self) -> Kept:
        labels = self._labels
        notes = self.notes | {"count": len(self), "vocabulary": list(labels.vocabulary)}
        parts = self._entries, self._names, labels.codes, labels.counts, self.extra
        return json.loads(json.dumps(notes)), [bytes(part) for part in parts]


def check_record_bytes(size: int, start: int) -> None:
    if not 0 <= size <= _MAX_RECORD_BYTES:
        limit = f"the limit of {_MAX_RECORD_BYTES:,}"
        raise DataError(f"what starts at byte {start:,} has {size:,} bytes, more than {limit}")


class Scanned:
    """The scans of all shards, joined into one table of offsets, names and labels.

    Args:
        found: The shards.
        options: The source's options.
        scan: Scans one shard. Its result may depend only on that file and `settings`.
        settings: The part of the cache key that says how the files are read.
        is_plain: Says from a file's first bytes whether it is in the format, uncompressed.
    """

    def __init__(
        self,
        found: Found,
        options: Options,
        scan: Callable[[File], Scan],
        settings: object,
        is_plain: Callable[[bytes], bool] = lambda _: True,
    ) -> None:
        self._found, self._options = found, options
        disk, files, share = options.disk(found.places), found.files, current_division()
        if share.only_own:
            files = files[share.part[0] :: share.part[1]]
        if options.stage:
            storage.refuse_inside(disk.root, [place.path for place in found.places])
            files = staging.stage(files, disk, is_plain)
        scans = Scans(lambda file: scan(file).as_kept(), settings, disk)
        if share.only_own:
            if scans.make_missing(files, share._replace(part=(0, 1))):
                raise OSError(
                    f"the offsets could not be saved in {disk.root}. Set JAXDATA_CACHE_DIR to a "
                    "writable folder that has room, outside the dataset"
                )
            if len(files) < len(found.files):
                raise PartScanned(len(files), len(found.files))
        self.notes, self.extras = list[dict[str, Any]](), list[bytes]()
        self.labels, self.faults = Tokens(), dict[int, str]()
        entries, names, firsts = bytearray(), bytearray(), [0]
        for notes, (own_entries, own_names, codes, counts, extra) in scans.of(files, share):
            entries += own_entries
            names += own_names
            vocabulary = notes.pop("vocabulary")
            if options.labeled:
                self.labels.extend(vocabulary, codes, counts)
            self.faults |= {firsts[-1] + number: cause for number, cause in notes.pop("faults")}
            firsts.append(firsts[-1] + notes["count"])
            self.notes.append(notes)
            self.extras.append(bytes(extra))
        self.shards = Shards(
            files,
            [file.place.path for file in found.files],
            np.array(firsts),
            np.frombuffer(entries, ENTRY),
            Names(names),
            self.noted("free"),
            settings,
            disk,
        )

    def noted(self, key: str) -> list[str]:
        return list(dict.fromkeys(name for notes in self.notes for name in notes[key]))

    def inventory(self, store: Store, classes: list[str] | None = None) -> Inventory:
        options, (_, root, places) = self._options, self._found
        lost = [notes["left out"] for notes in self.notes if notes.get("left out")]
        left_out = [f"{sum(n for n, _ in lost):,} files, such as {own}" for _, own in lost[:1]]
        if not store.count:
            advice = f": left out {left_out[0]}. {IMAGE_ADVICE}" if left_out else ""
            raise DataError(f"there are no examples here{advice}", root)
        if len(self.faults) == store.count:
            raise DataError(self.faults[0], store.locate(0))
        if left_out:
            warnings.warn(f"{root}: left out {left_out[0]}", stacklevel=4)
        labels = self.labels
        if options.labeled and list(labels.vocabulary) == [None]:
            labels = self._labels_of_partitions() or labels
        if options.labeled and list(labels.vocabulary) == [None]:
            if options.label_column:
                known = self.noted("columns")
                raise DataError(f"it has no column {options.label_column!r}, only {known}", root)
            folders = self._some_folders()
            has_classes = options.classes or classes or any(len(own) > 1 for own in folders)
            splits = {split_name(name) for path in folders[0] for name in path.split("/")} - {None}
            if (has_classes and not options.kinds) or len(splits) > 1:
                raise DataError(_WITHOUT_LABELS, root)
        found = Inventory(store, places, self.shards.names, labels, classes, faults=self.faults)
        return dataclasses.replace(found, path=root, left_out=left_out)

    def _labels_of_partitions(self) -> Tokens | None:
        """The labels in Hive-style folder names, such as label=cat/, or None if there are none."""
        parts = [
            dict(p.partition("=")[::2] for p in path.split("/") if "=" in p)
            for path in self.shards.shown
        ]
        keys = [self._options.label_column] if self._options.label_column else USUAL_COLUMNS
        if (key := next((key for key in keys if all(key in own for own in parts)), None)) is None:
            return None
        labels = Tokens(are_text=True)
        for own, count in zip(parts, np.diff(self.shards.firsts), strict=True):
            value = None if own[key] == _NO_PARTITION else urllib.parse.unquote(own[key])
            labels.extend([value], np.zeros(count, np.int32), b"")
        return labels

    def _some_folders(self) -> list[set[str]]:
        """The folders of some examples, and those of the shards, which may be classes or splits."""
        names = self.shards.names or Names(b"")
        some = [names[index] for index in permutation.sample(len(names), SAMPLE).tolist()]
        folders = ({dirname(path) for path in paths} for paths in (some, self.shards.shown))
        # Folders with numbers or keys in their names only divide the data.
        return [{re.sub(r"[^/]*=[^/]*|\d", "", folder) for folder in own} for own in folders]
