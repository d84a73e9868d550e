"""The stores that read a pack's records, one for each version of the format."""

from __future__ import annotations

import contextlib
import functools
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields.base import Example, Field
from jaxdata.fields.stored import PictureField
from jaxdata.formats.pack.fields import decode_fields
from jaxdata.formats.pack.manifest import MEND, Manifest
from jaxdata.formats.pack.records import Record, plain_color
from jaxdata.imaging.picture import Picture
from jaxdata.imaging.pictures import RawPictures
from jaxdata.imaging.pixels import COLORS, NATIVE
from jaxdata.keys import Integers
from jaxdata.sources.store import IMAGE, Bulk, Decoding, Item, MarkedFile
from jaxdata.sources.stores.array_records import ArrayRecords
from jaxdata.sources.stores.ranges import Ranges, Shards
from jaxdata.system.blobs import Blobs
from jaxdata.system.places import File, Place

_RAW_HEADER_1 = struct.Struct("<III")  # height, width and channels
_FORMATS = {"tiled": "tiled JPEG", "raw": "raw"}


class PackRecords(Ranges):
    """The records of a version 2 pack."""

    damaged = f"the record is damaged (its checksum does not match). {MEND}"

    def __init__(
        self,
        shards: Shards,
        folder: Place,
        manifest: Manifest,
        fields: Mapping[str, Field],
        color: str,
    ) -> None:
        super().__init__(shards, None, has_plain_images=False)
        self._folder, self._manifest, self._fields, self._color = folder, manifest, fields, color
        self._is_raw = manifest.encoding == "raw"

    def fetch(self, file: File, records: Integers) -> list[memoryview | None]:
        found: list[memoryview | None] = [None]
        try:
            return (found := super().fetch(file, records))
        finally:
            if any(record is None for record in found):
                self._manifest.check_unchanged(self._folder)

    def _item(self, record: int, data: memoryview, columns: Sequence[Any]) -> Item:
        image, marks, fields, end = (own := Record.at(data, 0, len(data))).edges
        item = decode_fields(self._fields, data[fields:end]) if columns != [IMAGE] else {}
        if self._is_raw:
            return item | {IMAGE: np.ndarray(own.shape, own.pixel_type(), data[image:marks])}
        return item | {IMAGE: MarkedFile(bytes(data[image:marks]), bytes(data[marks:fields]))}

    def values(self, item: Item, fields: Mapping[str, Field]) -> Example:
        """An item's fields. Only pictures need converting, as the rest were when packed."""
        return {
            key: field.convert(item[field.column])
            if isinstance(field, PictureField)
            else item[field.column]
            for key, field in fields.items()
        }

    def open(self, image: Any, decoding: Decoding) -> Picture:
        picture = super().open(image, decoding._replace(channels_first=False))
        picture.format = _FORMATS.get(self._manifest.encoding, picture.format)
        return picture

    def read_many(self, records: Integers, columns: Sequence[Any]) -> Iterator[Bulk]:
        for places, (memory, spans) in self.read_local(records) if self.is_local else ():
            with contextlib.suppress(DataError):
                data = memory.data
                found = [Record.at(data, start, end) for start, end in spans.tolist()]
                parts = (data[slice(*own.edges[2:])] for own in found) if columns else ()
                items = [decode_fields(self._fields, part) for part in parts]
                edges = np.array([own.edges for own in found])
                if not self._is_raw:
                    images, marks = (Blobs(memory, edges[:, n : n + 2].copy()) for n in (0, 1))
                    yield Bulk(places, images, items, marks)
                elif pictures := self._raw_pictures(memory, edges[:, 0], found):
                    yield Bulk(places, pictures, items)

    def _raw_pictures(
        self, memory: Any, starts: Integers, found: list[Record]
    ) -> RawPictures | None:
        """The records' pixels in place, or None if they differ in kind or need converting."""
        (dtype, channels), *others = {(own.pixel_type(), own.shape[2]) for own in found}
        starts, rest = np.divmod(starts, dtype.itemsize)
        if others or rest.any() or self._color in COLORS.keys() - {plain_color(dtype, channels)}:
            return None
        pixels = memory[: len(memory) - len(memory) % dtype.itemsize].view(dtype)
        return RawPictures(pixels, channels, starts, np.array([r.shape[:2] for r in found]), "raw")


class Version1Records(ArrayRecords):
    """The records of a version 1 pack, whose shards are ArrayRecord files."""

    def __init__(self, shards: Shards, folder: Place, manifest: Manifest) -> None:
        self._check = functools.partial(manifest.check_unchanged, folder)
        super().__init__(shards, None, self._check)
        self._encoding = manifest.encoding

    def _item(self, record: int, data: memoryview, columns: Sequence[Any]) -> Item:
        if self._encoding == "original":
            return {IMAGE: data}
        try:
            if self._encoding == "raw":
                shape = _RAW_HEADER_1.unpack_from(data)
                return {IMAGE: np.ndarray(shape, np.uint8, data, _RAW_HEADER_1.size)}
        except (struct.error, TypeError, ValueError):
            raise DataError("the record does not hold the pixels that it claims") from None
        return {IMAGE: (bytes(data),)}

    def open(self, image: Any, decoding: Decoding) -> Picture:
        from jaxdata.imaging.jpeg.tiles import TiledPicture

        if self._encoding == "tiled":
            color = "rgb" if decoding.color == NATIVE else decoding.color or "rgb"
            return TiledPicture(memoryview(image[0]), color)
        picture = super().open(image, decoding._replace(channels_first=False))
        picture.format = _FORMATS.get(self._encoding, picture.format)
        return picture

    def check_unchanged(self, record: int) -> None:
        self._check()
