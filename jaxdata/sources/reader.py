"""Turns one store's records into opened examples: it fetches ahead, caches and converts."""

from __future__ import annotations

import contextlib
import functools
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxdata.errors import ChangedError, DataError
from jaxdata.fields import Field
from jaxdata.fields.base import Example
from jaxdata.fields.stored import Stored
from jaxdata.imaging.picture import ArrayPicture, Picture
from jaxdata.imaging.pictures import PictureList, Pictures, RawPictures, Unreadable
from jaxdata.imaging.pixels import COLORS
from jaxdata.imaging.stack import Stack
from jaxdata.keys import Integers
from jaxdata.sources.cache import Cache
from jaxdata.sources.columns import Sheet, gathered
from jaxdata.sources.fetches import Fetch, Fetches, checked
from jaxdata.sources.store import (
    IMAGE,
    UNDECLARED,
    Bulk,
    Decoding,
    Item,
    MarkedFile,
    Store,
    columns_of,
)
from jaxdata.system.blobs import Blobs
from jaxdata.system.disk_cache import DiskCache
from jaxdata.system.numeric import Values

if TYPE_CHECKING:
    from jaxdata.imaging.jpeg.seek_index import SeekIndex

Opened = tuple[Picture, Example]

_PIXELS_HELD = 1 << 24  # examples are planned together, which is cheaper, until they hold so many
_NO_IMAGE = np.zeros((1, 1, 1, 1), np.uint8)  # the image of a source that has none


class Run(NamedTuple):
    """Some opened examples whose images are processed together.

    Attributes:
        places: Their positions among the examples that were asked for.
        pictures: Their images.
        columns: Their labels and fields.
        undeclared: For another library's dataset, all else that each item holds.
    """

    places: Integers
    pictures: Pictures
    columns: dict[str, Values]
    undeclared: Sequence[Example] = ()

    def example(self, number: int) -> Example:
        own = {key: column[number] for key, column in self.columns.items()}
        return self.undeclared[number] | own if self.undeclared else own


Reading = Iterator[Run | Unreadable]  # an `Unreadable`'s number is its place


class _Record(NamedTuple):
    """A record that has been read: its image as it is stored, and its converted fields."""

    image: Any
    values: Example
    undeclared: Example

    def __reduce__(self) -> tuple[object, ...]:
        image = bytes(self.image) if isinstance(self.image, memoryview) else self.image
        return _Record, (image, *self[1:])


class Origin(NamedTuple):
    """Where a store's examples come from."""

    kind: str  # the name of the source that opened it
    path: str | None
    places: list[str]  # the files and folders in which nothing may be written
    disk: DiskCache
    names_key: int | None  # a checksum of the names, which tells two datasets at one path apart


class Reader:
    """Opens the records of one store. Its fetches and caches only ever change speed.

    Attributes:
        decoding: How images become pixels, or None if the source has no images.
        fields: The fields that are read with each record.
        columns: The columns that it reads, for those fields and the image.
        faults: The records that were found bad as the source was opened, and why.
        sheet: A table beside the store, with more columns for its records.
    """

    def __init__(
        self,
        store: Store,
        origin: Origin,
        decoding: Decoding | None,
        fields: Mapping[str, Field] = {},
        faults: Mapping[int, str] = {},
        sheet: Sheet | None = None,
        cache: str | None = None,
    ) -> None:
        self.store, self.origin, self.decoding = store, origin, decoding
        self.fields, self.faults, self.sheet = fields, faults, sheet
        self.fetches = Fetches()
        self._field_columns = columns_of(fields.values())
        self.columns = [*self._field_columns, IMAGE] if decoding else self._field_columns
        self._cache: Cache | None = None
        if cache and decoding and not store.has_frames and store.stack(np.arange(0)) is None:
            self._cache = Cache.sized_for(cache, store.count, self._image, self._open)

    @property
    def byte_channels(self) -> int | None:
        """The number of channels, if every image is known to have that many, of 8 bits each."""
        return COLORS.get(self.decoding.color or "") if self.decoding else None

    def hold(self, records: Integers, as_block: bool) -> list[Fetch]:
        """Starts fetching these records, which stay in memory while the result is referred to."""
        if not self.store.pays_to_fetch(as_block) or not (self.decoding or self.fields):
            return []
        if self._cache is not None and not self.fields:
            records = self._cache.lacking(records)
        held, missing = self.fetches.among(records)
        read, threads = functools.partial(self._read, as_block=as_block), self.store.reads_at_once
        requests = self.store.requests(np.unique(missing), as_block) if len(missing) else []
        return held + [self.fetches.start(request, read, threads) for request in requests]

    def _read(self, records: Integers, as_block: bool = False) -> list[_Record | DataError]:
        try:
            items = self.store.read(records, self.columns, as_block)
        except ChangedError as error:
            return [error.at(None)] * len(records)
        return list(map(self._converted, records.tolist(), items))

    def _converted(self, record: int, item: Item | DataError) -> _Record | DataError:
        if record in self.faults:
            return DataError(self.faults[record])
        try:
            stored = checked(item)
            return _Record(stored.get(IMAGE), self._values(stored), stored.get(UNDECLARED, {}))
        except DataError as error:
            return error.at(None)

    def _values(self, item: Item) -> Example:
        values = self.store.values(item, self.fields) if self.fields else {}
        if self.decoding and self.decoding.channels_first:
            values |= {key: v.channels_last() for key, v in values.items() if isinstance(v, Stored)}
        return values

    def values(self, record: int) -> Example:
        """A record's fields, read without its image."""
        if not (self.fields or self.faults):
            return {}
        (item,) = self.store.read(np.array([record]), self._field_columns)
        return checked(self._converted(record, item)).values  # type: ignore[no-any-return]

    def _record(self, record: int) -> _Record:
        found: _Record = checked(self.fetches.record(record) or self._read(np.array([record]))[0])
        return found

    def _image(self, record: int) -> Any:
        return self._record(record).image

    def _open(self, image: Any) -> Picture:
        if self.decoding is None:
            return ArrayPicture(_NO_IMAGE[0])
        return self.store.open(image, self.decoding)

    def example(self, record: int) -> Opened:
        """A record's opened image, and its other values."""
        picture, found = self._opened(record)
        return picture, found.undeclared | found.values

    def _are_as_stated(self, records: Any, sizes: Any) -> bool:
        """Whether images have the sizes that their annotations were made for."""
        stated = self.store.stated_sizes
        return stated is None or bool(((stated[records] == sizes) | (stated[records] == 0)).all())

    def _opened(self, record: int) -> tuple[Picture, _Record]:
        picture, found = self._read_and_opened(record)
        if not self._are_as_stated(record, size := (picture.height, picture.width)):
            height, width = self.store.stated_sizes[record]  # type: ignore[index]
            cause = f"it is {size[1]}x{size[0]}, and its boxes are for {width}x{height}"
            if (width, height) == size and self.decoding:
                cause += f". If it has an EXIF orientation, pass exif={not self.decoding.exif}"
            raise DataError(cause)
        return picture, found

    def _read_and_opened(self, record: int) -> tuple[Picture, _Record]:
        try:
            if self._cache and not self.fields and not self.store.is_foreign:
                return self._cache.picture(record, self._image, self._open), _Record(None, {}, {})
            return self._with_picture(record, self._record(record))
        except DataError as error:
            if isinstance(error, ChangedError) or record in self.faults:
                raise
            self.store.check_unchanged(record)
            if not self.store.pays_to_fetch(False) or self.store.is_local:
                raise
        # A wrong reply may have the right length, so only a second one shows a record to be bad.
        return self._with_picture(record, checked(self._read(np.array([record]), True)[0]))

    def _with_picture(self, record: int, found: _Record) -> tuple[Picture, _Record]:
        if self._cache is None:
            return self._open(found.image), found
        return self._cache.picture(record, lambda _: found.image, self._open), found

    def _stack(self, records: Integers) -> Stack | None:
        """The records as one `Stack`, if their pixels are in one array and nothing else is read."""
        needs_checks = self.faults or self.store.stated_sizes is not None
        if self.fields or needs_checks or self.store.is_foreign:
            return None
        if self.decoding is None:
            return Stack(_NO_IMAGE, np.zeros_like(records))
        return self._cache.stack(records) if self._cache else self.store.stack(records)

    def is_stacked(self, records: Integers) -> bool:
        """Whether `read_run` gives these records as one `Stack` of small images."""
        if self._cache or self.decoding is None:
            return self._stack(records) is not None
        return self.store.is_stacked

    def read_run(self, records: Integers) -> Reading:
        """Opens these records, and yields them in a few runs, in any order."""
        if (stack := self._stack(records)) is not None:
            yield Run(np.arange(len(records)), stack, {})
            return
        is_left = np.ones(len(records), np.bool_)
        bulk_reads = self._from_fetches, self._from_store
        for read in bulk_reads if self.decoding and not self._cache else ():
            rest = is_left.nonzero()[0]
            for run in read(records[rest]) if len(rest) else ():
                if self._are_as_stated(records[places := rest[run.places]], run.pictures.sizes):
                    is_left[places] = False
                    yield run._replace(places=places)
        if is_left.any():  # a read of its own opens each of the rest, or says what is wrong
            yield from self._one_by_one(records, is_left.nonzero()[0], self._opened)

    def _from_fetches(self, records: Integers) -> Iterator[Run]:
        """Yields runs of those records that have been fetched and can be opened together."""
        found = map(self.fetches.record, records.tolist() if self.fetches else ())
        kinds: dict[type, dict[int, _Record]] = {}
        for place, one in enumerate(found):
            if isinstance(one, _Record):
                kinds.setdefault(type(one.image), {})[place] = one
        for kind, own in kinds.items():
            places, (images, values, _) = np.array(list(own)), zip(*own.values(), strict=True)
            if kind is MarkedFile:
                files, marks = map(Blobs.of, zip(*images, strict=True))
                yield from self._runs(records, Bulk(places, files, marks=marks), values)
            elif kind in (bytes, memoryview):
                yield from self._runs(records, Bulk(places, Blobs.of(images)), values)
            elif kind is np.ndarray and (pictures := RawPictures.of(self._pixels(images))):
                yield from self._runs(records, Bulk(places, pictures), values)

    def _pixels(self, images: Sequence[Any]) -> list[Values]:
        with contextlib.suppress(DataError):
            return [self._open(image).pixels() for image in images]
        return []

    def _from_store(self, records: Integers) -> Iterator[Run]:
        """Yields runs of those records that the store can read in one call."""
        if self.faults:
            sound = np.flatnonzero([record not in self.faults for record in records.tolist()])
        else:
            sound = np.arange(len(records))
        for bulk in self.store.read_many(records[sound], self._field_columns) if len(sound) else ():
            with contextlib.suppress(DataError):
                values = list(map(self._values, bulk.items))
                yield from self._runs(records, bulk._replace(places=sound[bulk.places]), values)

    def _runs(self, records: Integers, bulk: Bulk, values: Sequence[Example]) -> Iterator[Run]:
        """Opens the images of a bulk read. It leaves out those that cannot be opened."""
        from jaxdata.imaging.jpeg.jpegs import open_jpegs

        assert self.decoding is not None
        (places, images, _, marks, checksums), (color, exif, _) = bulk, self.decoding
        if not isinstance(images, Blobs):
            yield Run(places, images, self._as_columns(values))
            return
        own = records[places]
        index = marks or self._marks
        jpegs, others = open_jpegs(images, own, color or "rgb", exif, index, checksums)
        for numbers, pictures in jpegs:
            chosen = [values[n] for n in numbers.tolist()] if self.fields else ()
            yield Run(places[numbers], pictures, self._as_columns(chosen))
        numbers_read = dict(zip(own[others].tolist(), others.tolist(), strict=True))

        def open_at(record: int) -> tuple[Picture, _Record]:
            number = numbers_read[record]
            found = _Record(None, values[number] if values else {}, {})
            return self._open(images.at(number)), found

        for run in self._one_by_one(records, places[others], open_at) if numbers_read else ():
            if isinstance(run, Run):
                yield run

    def _as_columns(self, values: Sequence[Example]) -> dict[str, Values]:
        return {k: gathered([own[k] for own in values], f.dtype) for k, f in self.fields.items()}

    def _one_by_one(
        self, records: Integers, places: Integers, open_at: Callable[[int], tuple[Picture, _Record]]
    ) -> Reading:
        opened: dict[int, tuple[Picture, _Record]] = {}
        pixels = 0
        for place, record in zip(places.tolist(), records[places].tolist(), strict=True):
            try:
                picture, found = open_at(record)
            except DataError as error:
                yield Unreadable(place, error)
                continue
            opened[place] = picture, found._replace(image=None)
            if (pixels := pixels + picture.height * picture.width) > _PIXELS_HELD:
                yield from self._by_family(opened, records)
                opened, pixels = {}, 0
        yield from self._by_family(opened, records)

    def _by_family(
        self, opened: dict[int, tuple[Picture, _Record]], records: Integers
    ) -> Iterator[Run]:
        """Groups opened images into runs, each of which one decoder can take."""
        families: dict[object, list[int]] = {}
        for place, (picture, _) in opened.items():
            families.setdefault(picture.family, []).append(place)
        for family, places in families.items():
            pictures, found = zip(*map(opened.__getitem__, places), strict=True)
            _, values, undeclared = zip(*found, strict=True)
            together: Pictures = PictureList(pictures)
            if family is not None:
                from jaxdata.imaging.jpeg.jpegs import Jpegs

                together = Jpegs.of(pictures, records[places], self._marks)
            more = undeclared if any(undeclared) else ()
            yield Run(np.array(places), together, self._as_columns(values), more)

    def _marks(self) -> SeekIndex:
        return self._seek_index

    @functools.cached_property
    def _seek_index(self) -> SeekIndex:
        from jaxdata.imaging.jpeg.seek_index import SeekIndex

        # Each entry is checked against its file, so this only has to keep datasets apart.
        if (key := self.origin.names_key) is None:
            key = 0
            with contextlib.suppress(DataError, OSError):
                key = zlib.crc32(self.example(0)[0].encoded() or b"")
        return SeekIndex.of(self.origin.path, self.store.count, key, self.origin.disk)
