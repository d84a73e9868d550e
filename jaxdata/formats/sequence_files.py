"""The Hadoop SequenceFiles that BigDL writes for ImageNet, whose keys and values are `Text`."""

from __future__ import annotations

import functools
import io
import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from jaxdata.errors import DataError
from jaxdata.formats.shards import paths as shard_paths
from jaxdata.formats.shards.offsets import Scan, Scanned
from jaxdata.imaging.pixels import check_extent, to_color
from jaxdata.sources.names import decode
from jaxdata.sources.opening import WITHOUT_COLUMNS, FormatSource, Options
from jaxdata.sources.store import IMAGE, Item
from jaxdata.sources.stores.ranges import Ranges, Shards, checksum
from jaxdata.system.places import File

_MAX_BYTES = 1 << 30  # of one record or block, decompressed
_MAX_KEY_BYTES = 1 << 26
_TEXT = b"org.apache.hadoop.io.Text"
_ZLIB_CODECS = (b"DefaultCodec", b"DeflateCodec", b"GzipCodec")
_SYNC_ESCAPE = -1
_SIZE = struct.Struct(">ii")  # width, height
_KEY = re.compile(r"(?:([^\n\0]*)\n)?([0-9]{1,9})(?:\.0)?")


def is_sequence_file(name: str) -> bool:
    return name.lower().endswith(".seq")


class SequenceFileSource(FormatSource):
    """The Hadoop SequenceFiles of raw images that BigDL writes.

    Their labels count from 1, and the source's count from 0.

    Example:
        >>> import jaxdata as jd
        >>> source = jd.SequenceFileSource("imagenet.seq")  # whose keys end in 1 and 3
        >>> list(source.names), source.labels.tolist()
        (['ant.jpg', 'cat.jpg'], [0, 2])

    Args:
        path: One file, a folder of `.seq` files, a glob, or a list of them.
        **options: The options of every source, except those for columns; see `jd.load`.
    """

    def __init__(self, path: shard_paths.Paths, **options: Any) -> None:
        own = Options.of(SequenceFileSource, options, WITHOUT_COLUMNS)
        found = shard_paths.find(path, own, is_sequence_file, has_splits=False)
        shards = (scanned := Scanned(found, own, _scan, "SequenceFile")).shards
        if shards.names is not None and (np.diff(shards.names.starts) == 1).any():
            shards.names = None
        item = functools.partial(
            _item, shards, [notes.get("compressed", 0) for notes in scanned.notes]
        )
        self.take(scanned.inventory(Ranges(shards, item, has_plain_images=False)), own)


def _scan(file: File) -> Scan:
    scan, summed, total = Scan(), -1, 0
    with file.open() as stream:
        for key, location, stored in _records(stream, file.size):
            if not (match := _KEY.fullmatch(decode(key))) or not int(match[2]):
                raise DataError(f"key {key[:80]!r} does not end in a label from 1")
            if location.offset != summed:  # the records of a block share its bytes
                summed, total = location.offset, checksum(stored)
            scan.notes["compressed"] = location.compressed
            scan.add_entry(location.offset, len(stored), total, (location.start, location.length))
            scan.add_example(match[1] or "", int(match[2]) - 1)
    return scan


def _item(
    shards: Shards,
    are_compressed: list[int],
    record: int,
    stored: memoryview,
    columns: Sequence[str],
) -> Item:
    start, length = shards.entries["image"][record].tolist()
    if length:
        data = _inflated_block(stored.tobytes())[start : start + length]
    elif are_compressed[shards.firsts.searchsorted(record, "right") - 1]:
        data = _inflate(stored.tobytes(), _MAX_BYTES)
    else:
        data = stored.tobytes()
    data = _DataInput.of(data).text()
    width, height = _SIZE.unpack_from(data.ljust(_SIZE.size, b"\0"))
    check_extent(height, width)
    if len(data) != _SIZE.size + 3 * height * width:
        raise DataError(f"the record's {len(data):,} bytes are not {width}x{height} BGR pixels")
    pixels = np.frombuffer(data, np.uint8, offset=_SIZE.size).reshape(height, width, 3)
    return {IMAGE: to_color(pixels, "bgr")}  # swapping is its own inverse


class _Location(NamedTuple):
    """Where a value lies: `length` bytes at `start` of the inflated bytes from `offset`."""

    offset: int
    compressed: int
    start: int = 0
    length: int = 0  # 0: all of them


class _DataInput:
    """Reads Hadoop's primitive types, and never past the end."""

    def __init__(self, stream: IO[Any], size: int) -> None:
        self._stream, self._size = stream, size

    @classmethod
    def of(cls, data: bytes) -> _DataInput:
        return cls(io.BytesIO(data), len(data))

    def at_end(self) -> bool:
        return self.position == self._size

    @property
    def position(self) -> int:
        return self._stream.tell()

    def take(self, count: int) -> bytes:
        if not 0 <= count <= min(self._size - self.position, _MAX_BYTES):
            raise DataError(
                f"it is truncated or damaged: {count} bytes are due at byte {self.position}"
            )
        return bytes(self._stream.read(count))

    def int32(self) -> int:
        return int.from_bytes(self.take(4), "big", signed=True)

    def vint(self) -> int:
        first = int.from_bytes(self.take(1), "big", signed=True)
        if first >= -112:
            return first
        if first >= -120:
            return int.from_bytes(self.take(-112 - first), "big")
        return ~int.from_bytes(self.take(-120 - first), "big")

    def text(self) -> bytes:
        return self.take(self.vint())


def _inflate(data: bytes, limit: int) -> bytes:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # zlib or gzip
    try:
        content = inflater.decompress(data, limit)
    except zlib.error as error:
        raise DataError(f"its compressed data is damaged ({error})") from None
    if not inflater.eof:
        raise DataError(f"its compressed data is cut short, or over the limit of {limit:,} bytes")
    return content


def _records(stream: IO[Any], size: int) -> Iterator[tuple[bytes, _Location, bytes]]:
    """Each record's key, the location of its value, and the bytes that are stored there."""
    reader = _DataInput(stream, size)
    if size < 4 or reader.take(4) != b"SEQ\x06":
        raise DataError("this is not a Hadoop SequenceFile of version 6")
    if (types := (reader.text(), reader.text())) != (_TEXT, _TEXT):
        raise DataError(f"keys and values must be Hadoop Text, not {types!r:.200}")
    compressed, blocks = reader.take(2)
    if compressed and not (codec := reader.text()).endswith(_ZLIB_CODECS):
        raise DataError(f"only zlib and gzip compression can be read, not {codec!r:.100}")
    for _ in range(2 * reader.int32()):  # metadata
        reader.text()
    sync = reader.take(16)

    while not reader.at_end():
        length = reader.int32()
        if length == _SYNC_ESCAPE:
            if reader.take(16) != sync:
                raise DataError("it is damaged: a sync marker is wrong")
            if blocks and not reader.at_end():
                yield from _block(reader)
        elif blocks:
            raise DataError("it is damaged: a block has no sync marker")
        else:
            key = reader.take(reader.int32())
            location = _Location(reader.position, compressed)
            yield _DataInput.of(key).text(), location, reader.take(length - len(key))


def _block(reader: _DataInput) -> Iterator[tuple[bytes, _Location, bytes]]:
    count = reader.vint()
    key_lengths, keys, value_lengths = (
        _DataInput.of(_inflate(reader.text(), _MAX_KEY_BYTES)) for _ in range(3)
    )
    stored = reader.text()
    offset, start = reader.position - len(stored), 0
    for _ in range(count):
        key, length = keys.take(key_lengths.vint()), value_lengths.vint()
        if not 0 < length <= _MAX_BYTES - start:
            raise DataError(f"it is damaged: a value claims {length} bytes")
        yield _DataInput.of(key).text(), _Location(offset, 1, start, length), stored
        start += length
    if not keys.at_end():
        raise DataError("it is damaged: a block holds more records than it says")


@functools.lru_cache(8)
def _inflated_block(stored: bytes) -> bytes:
    """A block's values, cached since `shuffle_buffer` reads its records one after another."""
    return _inflate(stored, _MAX_BYTES)
