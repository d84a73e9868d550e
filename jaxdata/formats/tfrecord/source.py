"""Shards of `tf.train.Example`s. A TFRecord has each one's length and bytes, with checksums."""

from __future__ import annotations

import contextlib
import dataclasses
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import google_crc32c
import numpy as np

from jaxdata.errors import DataError
from jaxdata.fields.label import USUAL_COLUMNS
from jaxdata.formats.shards import paths as shard_paths
from jaxdata.formats.shards.offsets import Choice, Scan, Scanned, check_record_bytes
from jaxdata.formats.shards.staging import refuse_compressed
from jaxdata.formats.tfrecord import example, tfds
from jaxdata.sources.names import decode
from jaxdata.sources.opening import FormatSource, Inventory, Options
from jaxdata.sources.store import IMAGE, AsList, Item
from jaxdata.sources.stores import array_records
from jaxdata.sources.stores.ranges import DAMAGED, Ranges, checksum
from jaxdata.system.numeric import as_array
from jaxdata.system.places import File

_NAME = re.compile(
    r".*(\.(tfrecords?|tfrec|record|array_?record)([-_.]\d+)?|-\d+-of-\d+)(\.gz|\.zz|\.zlib)?", re.I
)
_IMAGES = ("image/encoded", "image", "img", "image_raw", "image_bytes", "encoded")
_LABELS = ("image/class/label", *USUAL_COLUMNS[:-1], "class", USUAL_COLUMNS[-1])
_NAMES = ("image/filename", "file_name", "filename", "image/file_name")
_PROBE = 64  # bytes of an image, by which it is looked for in its record
_HEADER = struct.Struct("<QI")
_MASK_DELTA = 0xA282EAD8


def is_tfrecord(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def starts_as_tfrecord(head: bytes) -> bool:
    return len(head) >= _HEADER.size and _HEADER.unpack_from(head)[1] == _masked(head[:8])


class TFRecordSource(FormatSource):
    """TFRecord or ArrayRecord shards of `tf.train.Example`s, such as those that TFDS writes.

    A column is a feature's key, and may hold a serialised tensor. By default, the image is
    "image/encoded", "image" or the only one, the label is "image/class/label" or "label", and the
    classes are those that TFDS has saved. TensorFlow is not needed.

    Example:
        >>> import jaxdata as jd
        >>> source = jd.TFRecordSource("tfrecords/train-*", fields=["score"])
        >>> len(source), source.columns
        (16, ['score', 'text'])
        >>> source[4]["image"].shape, int(source[4]["label"]), float(source[4]["score"])
        ((24, 32, 3), 1, 0.5)

    Args:
        paths: A shard, a folder, a glob, a range such as "{00000..00999}.tfrec", or a list of them.
        split: Which shards to read, if their names tell their splits. By default "train".
        **options: The options of every source; see `jd.load`.
    """

    def __init__(
        self, paths: shard_paths.Paths, *, split: str | None = None, **options: Any
    ) -> None:
        own = Options.of(TFRecordSource, options)
        self.take(_read(shard_paths.find(paths, own, is_tfrecord, split), own), own)


def _read(found: shard_paths.Found, options: Options) -> Inventory:
    first = found.files[0].place
    is_array_record = bool(re.search(r"\.array_?record", first.name, re.IGNORECASE))
    if is_array_record and not (options.stage or array_records.can_read(first)):
        cause = "ArrayRecord reads only disks and gs://, with no storage_options. Pass stage=True"
        raise DataError(cause, found.root)
    info = tfds.Info(first.parent)
    images, labels = (info.likely("image"), _IMAGES), info.likely("classLabel")
    labels = [*labels * (len(labels) == 1), *_LABELS]
    choice = Choice.of(options, {*images[0], *_IMAGES, *labels}.__contains__)
    parser = _Parser(choice, images, labels, info, is_array_record)
    settings = "TFRecord", choice, images, labels
    scanned = Scanned(found, options, parser.scan, settings, starts_as_tfrecord)
    for file, notes in zip(found.files, scanned.notes, strict=True):
        # Only TFDS's counts can tell a shard that was cut between two records.
        if (stated := info.lengths.get(file.place.name, notes["count"])) != notes["count"]:
            cause = f"it has {notes['count']} records, and {tfds.INFO} says {stated}"
            raise DataError(cause, file.place)
    has_files = not any(notes["has tensors"] for notes in scanned.notes)
    store = (
        array_records.ArrayRecords(scanned.shards, parser.item)
        if is_array_record
        else Ranges(scanned.shards, parser.item, has_files)
    )
    label = choice.label_among(scanned.noted("columns"), labels)
    classes = None
    # Classes that are given stand in for a damaged list of them.
    with contextlib.suppress(DataError) if options.classes else contextlib.nullcontext():
        classes = info.classes(label)
    return scanned.inventory(store, classes)


@dataclasses.dataclass
class _Parser:
    """Finds the image, the label and the other columns in each record."""

    choice: Choice
    images: Sequence[Sequence[str]]  # the likely keys, the likeliest first
    labels: Sequence[str]
    info: tfds.Info
    is_array_record: bool

    def scan(self, file: File) -> Scan:
        scan, columns, own, has_tensors = Scan(), set[str](), set[str | None](), False
        for start, record, is_sound in _records(file, self.is_array_record):
            name, place, label, fault = f"{file.place.name}:{len(scan)}", (0, 0), None, None
            try:
                if not is_sound:
                    raise DataError(DAMAGED)
                columns.update(keys := sorted(features := example.parse(record)))
                name = _name(features) or name
                own.add(column := self.choice.label_among(keys, self.labels))
                label = example.value_of(features, column or "")
                own.add(column := self._image_key(features))
                image: Any = self._image(features, column) if column else None
                if isinstance(image, bytes):
                    place = _span_of(image, record)
                elif column and np.ndim(image) < 2:
                    raise DataError(f"its {column!r} is not one encoded image, or a tensor")
                has_tensors |= not isinstance(image, bytes | None)
            except DataError as error:
                fault = error.cause
            scan.add_entry(start, len(record), checksum(record), place)
            scan.add_example(name, label, fault)
        scan.notes |= {"columns": sorted(columns), "free": sorted(columns - own)}
        scan.notes["has tensors"] = has_tensors
        return scan

    def _image_key(self, features: Mapping[str, Any]) -> str | None:
        has_usual = any(key in features for keys in self.images for key in keys)
        looked_at = [] if has_usual or self.choice.image is not None else sorted(features)
        others = [key for key in looked_at if example.is_encoded(example.value_of(features, key))]
        return self.choice.image_among(sorted(features), *self.images, others)

    def _value(self, features: Mapping[str, Any], key: str) -> Any:
        return self.info.shaped(key, example.value_of(features, key, isinstance(key, AsList)))

    def _image(self, features: Mapping[str, Any], key: str) -> Any:
        """An image's value. Bytes that fill the stated height and width become raw pixels."""
        image = self._value(features, key)
        if not isinstance(image, bytes) or example.is_encoded(image):
            return image
        height, width = (_stated(features, side) for side in ("height", "width"))
        channels, rest = divmod(len(image), height * width) if height * width > 0 else (0, 1)
        stated = _stated(features, "depth") or _stated(features, "channels")
        if rest or channels not in ([stated] if stated else [1, 3]):
            return image
        return np.frombuffer(image, np.uint8).reshape(height, width, channels)

    def item(self, record: int, data: memoryview, columns: Sequence[str]) -> Item:
        features = example.parse(data)
        item = {key: self._value(features, key) for key in columns if key != IMAGE}
        if IMAGE in columns:
            image = self._image(features, self._image_key(features) or "")
            item[IMAGE] = as_array(image) if isinstance(image, list) else image
        return item


def _stated(features: Mapping[str, Any], name: str) -> int:
    """The number that an example gives as its image's height, width or depth, or else 0."""
    values = (example.value_of(features, key) for key in (name, f"image/{name}", f"img_{name}"))
    return next((value for value in values if isinstance(value, int)), 0)


def _records(file: File, is_array_record: bool) -> Iterator[tuple[int, bytes, bool]]:
    """Where each record's bytes start, those bytes, and whether their checksum matches."""
    if is_array_record:
        yield from ((n, data, True) for n, data in enumerate(array_records.records_in(file.place)))
        return
    with file.open() as stream:
        start = 0
        while header := stream.read(_HEADER.size):
            if not starts_as_tfrecord(header):
                if not start:
                    refuse_compressed(header)
                    raise DataError("this is not a TFRecord file, or its start is damaged")
                raise DataError(f"it is cut short or damaged: no record starts at byte {start:,}")
            check_record_bytes(size := _HEADER.unpack(header)[0], start)
            data, stated = stream.read(size), stream.read(4)
            if len(stated) < 4:
                raise DataError(f"it is cut short, in the record at byte {start:,}")
            yield start + _HEADER.size, data, int.from_bytes(stated, "little") == _masked(data)
            start += _HEADER.size + size + 4


def _masked(data: bytes) -> int:
    """TFRecord's checksum: a CRC-32C, rotated and shifted."""
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


def _name(features: Mapping[str, Any]) -> str:
    value = next((example.value_of(features, key) for key in _NAMES if key in features), None)
    return decode(value) if isinstance(value, bytes) else ""


def _span_of(image: bytes, record: bytes) -> tuple[int, int]:
    """An image's start and size in its record, so that reading it takes no parsing."""
    start = record.find(image[:_PROBE])
    if not record.startswith(image, start):  # another image starts in the same way
        start = record.find(image, start + 1)
    return start, len(image)
