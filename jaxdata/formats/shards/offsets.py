"""What one pass over each shard finds, kept in the cache folder until the shard changes."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import random
import re
import struct
import urllib.parse
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from posixpath import dirname
from typing import Any, NamedTuple

import numpy as np

from jaxdata.errors import ChangedError, DataError
from jaxdata.fields.label import USUAL_COLUMNS, Tokens
from jaxdata.fields.stored import PictureField
from jaxdata.formats.shards import staging
from jaxdata.formats.shards.paths import Found
from jaxdata.samplers import permutation
from jaxdata.sources.names import Names, encode
from jaxdata.sources.opening import Inventory, Options
from jaxdata.sources.store import SAMPLE, Store
from jaxdata.sources.stores.ranges import ENTRY, Shards
from jaxdata.system import progress, resources, storage
from jaxdata.system.places import File
from jaxdata.system.texts import check_name
from jaxdata.system.threads import parallel_map

_ENTRY = struct.Struct("<qIIII")
_MAX_RECORD_BYTES = 1 << 30
_SHOWN_FROM_BYTES, _SHOWN_FROM_SHARDS = 1 << 28, 1000
_FEWEST_THREADS, _REMOTE_THREADS = 4, 32
_WITHOUT_LABELS = (
    "it has no column of labels, though it has classes or folders that may be. Pass label_column=, "
    'or labeled=False. For class folders in tars, pass format="folder" to jd.load'
)
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"

_Kept = tuple[dict[str, Any], Sequence[Any]]  # an entry of the cache


class Choice(NamedTuple):
    """Which columns are the image and the label. `taken` has only the fields that bear on that."""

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
        """The only one of `columns` in the first of the `likely` lists that has any."""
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
        notes: Plain JSON. "columns" are all that it has, and "free" those that could be fields.
        extra: Bytes of the format's own.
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
        """`fault` says why it cannot be read."""
        if fault is not None:
            self.notes["faults"].append((len(self), fault))
        self._labels.add(label)
        self._names += encode(check_name(name).replace("\0", "")) + b"\0"

    def as_kept(self) -> _Kept:
        labels = self._labels
        notes = self.notes | {"count": len(self), "vocabulary": list(labels.vocabulary)}
        parts = self._entries, self._names, labels.codes, labels.counts, self.extra
        return json.loads(json.dumps(notes)), [bytes(part) for part in parts]


def check_record_bytes(size: int, start: int) -> None:
    if not 0 <= size <= _MAX_RECORD_BYTES:
        limit = f"the limit of {_MAX_RECORD_BYTES:,}"
        raise DataError(f"what starts at byte {start:,} has {size:,} bytes, more than {limit}")


class Scanned:
    """The scans of all shards as one.

    Args:
        found: The shards.
        options: The source's.
        scan: Goes through one shard, and depends on nothing else but `settings`.
        settings: Tells its results from those of other ways to read the same files.
        is_plain: Knows the format by a file's first bytes.
    """

    def __init__(
        self,
        found: Found,
        options: Options,
        scan: Callable[[File], Scan],
        settings: object,
        is_plain: Callable[[bytes], bool] = lambda _: True,
    ) -> None:
        self._found, self._options, self._scan, self._settings = found, options, scan, settings
        self._disk, files = options.disk(found.places), found.files
        if options.stage:
            storage.refuse_inside(self._disk.root, [place.path for place in found.places])
            files = staging.stage(files, self._disk, is_plain)
        self.notes, self.extras = list[dict[str, Any]](), list[bytes]()
        self.labels, self.faults = Tokens(), dict[int, str]()
        entries, names, firsts = bytearray(), bytearray(), [0]
        for notes, (own_entries, own_names, codes, counts, extra) in self._scans(files):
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
            self._disk,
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
            if (options.classes or classes or self._lies_in_folders()) and not options.kinds:
                raise DataError(_WITHOUT_LABELS, root)
        found = Inventory(store, places, self.shards.names, labels, classes, faults=self.faults)
        return dataclasses.replace(found, path=root, left_out=left_out)

    def _labels_of_partitions(self) -> Tokens | None:
        """Hive keeps a column in the names of folders, as in label=cat/."""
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

    def _lies_in_folders(self) -> bool:
        """Whether the examples lie in several folders, whose names may be class labels."""
        names = self.shards.names or Names(b"")
        some = [names[index] for index in permutation.sample(len(names), SAMPLE).tolist()]
        folders = ({dirname(path) for path in paths} for paths in (some, self.shards.shown))
        # Folders with numbers or keys in their names only divide the data.
        words = ({re.sub(r"[^/]*=[^/]*|\d", "", folder) for folder in own} for own in folders)
        return any(len(own) > 1 for own in words)

    def _key(self, file: File) -> object:
        return (key := file.key) and (self._settings, key)

    def _is_kept(self, file: File) -> bool:
        return self._disk.path("offsets", self._key(file)).exists()

    def _scans(self, files: Sequence[File]) -> Iterator[_Kept]:
        missing = [number for number, file in enumerate(files) if not self._is_kept(file)]
        unsaved = dict(self._make_all(files, missing)) if missing else {}
        for number, file in enumerate(files):
            kept = unsaved.pop(number, None) or self._disk.get("offsets", self._key(file))
            yield kept or self._make(file)[0]

    def _make_all(self, files: Sequence[File], numbers: list[int]) -> Iterator[tuple[int, _Kept]]:
        """Yields the scans that could not be kept."""

        def make(number: int) -> tuple[int, _Kept | DataError | None]:
            try:
                if self._is_kept(files[number]):
                    return number, None
                kept, is_saved = self._make(files[number])
            except DataError as error:
                return number, error
            return number, None if is_saved else kept

        # Hosts that share the cache each start elsewhere, and pass over what the others have done.
        numbers = [numbers[0], *random.Random().sample(numbers[1:], len(numbers) - 1)]
        is_remote = files[0].place.is_remote
        threads = _REMOTE_THREADS if is_remote else max(resources.cores(), _FEWEST_THREADS)
        size = sum(files[number].size for number in numbers)
        shows = size >= _SHOWN_FROM_BYTES or len(numbers) >= _SHOWN_FROM_SHARDS
        # An error refers to this frame, which would otherwise keep the threads.
        with contextlib.closing(parallel_map(make, numbers, threads)) as results:
            tracked = progress.track(results, "Finding offsets", len(numbers), show=shows)
            for number, result in tracked:
                if isinstance(result, DataError):
                    raise result
                if result is not None:
                    yield number, result

    def _make(self, file: File) -> tuple[_Kept, bool]:
        def scan() -> Any:
            try:
                return self._scan(file).as_kept()
            except ChangedError:
                raise
            except DataError as error:
                return type(error), error.cause, error.path

        if file.place.is_remote:
            kept = storage.confirmed(scan, lambda found: len(found) > 2 or bool(found[0]["faults"]))
        else:
            storage.wait_for_tick(os.stat(file.place.path))
            kept = scan()
            file.check_unchanged()
        if len(kept) > 2:
            raise kept[0](*kept[1:]).at(file.place)
        return kept, self._disk.put("offsets", self._key(file), *kept)
