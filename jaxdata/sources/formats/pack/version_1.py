"""The shards and records of version 1 packs, which are only read."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np
from array_record.python.array_record_module import ArrayRecordReader

from jaxdata.errors import DataError
from jaxdata.imaging.decode import open_image
from jaxdata.imaging.picture import ArrayPicture, Picture
from jaxdata.imaging.pixels import NATIVE, to_color

_RANDOM_ACCESS = "readahead_buffer_size:0,max_parallelism:0"
_READ_BUFFER = 1 << 15
# ArrayRecord raises RuntimeError for everything, with no status, so only its words tell damage.
_DAMAGE = ("corrupt", "truncated", "out of bound", "mismatch", "invalid", "riegeli")
_RAW_HEADER = struct.Struct("<III")  # height, width, channels


class ArrayRecordShards:
    def __init__(self, files: list[str]) -> None:
        self._files = files
        self._readers: dict[int, Any] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return ArrayRecordShards, (self._files,)

    def read(self, shard: int, number: int) -> bytes:
        try:
            if (reader := self._readers.get(shard)) is None:
                reader = self._readers[shard] = ArrayRecordReader(
                    self._files[shard], _RANDOM_ACCESS, file_reader_buffer_size=_READ_BUFFER
                )
            record: bytes = reader.read([number])[0]
        except RuntimeError as error:
            self._readers.pop(shard, None)
            reason = str(error).replace(self._files[shard], "")
            if any(word in reason.lower() for word in _DAMAGE):
                raise DataError(f"the record is damaged ({reason})") from None
            raise OSError(str(error)) from None
        return record


def open_record(record: bytes, encoding: str, color: str, exif: bool) -> Picture:
    if encoding == "tiled":
        from jaxdata.imaging.jpeg.tiles import TiledPicture

        return TiledPicture(memoryview(record), "rgb" if color == NATIVE else color)
    if encoding == "original":
        return open_image(record, color, exif)
    try:
        shape = _RAW_HEADER.unpack_from(record)
        pixels = np.ndarray(shape, np.uint8, record, _RAW_HEADER.size)
    except (struct.error, TypeError, ValueError):
        raise DataError("the record does not hold the pixels that it claims") from None
    return ArrayPicture(to_color(pixels, color), "raw")
