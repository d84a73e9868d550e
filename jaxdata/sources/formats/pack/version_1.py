"""The shards and records of version 1 packs, which are only read."""

from __future__ import annotations

import functools
import re
import struct
import warnings
from typing import Any

import numpy as np
from array_record.python.array_record_module import ArrayRecordReader

from jaxdata.errors import DataError
from jaxdata.imaging.decode import open_image
from jaxdata.imaging.picture import ArrayPicture, Picture
from jaxdata.imaging.pixels import NATIVE, to_color
from jaxdata.sources.formats.pack.manifest import PLAN, Manifest, classes_digest
from jaxdata.system import resources, storage

_RANDOM_ACCESS = "readahead_buffer_size:0,max_parallelism:0"
_READ_BUFFER = 1 << 15
# ArrayRecord raises RuntimeError for everything, with no status, so only its words tell damage.
_DAMAGE = re.compile(r"corrupt|truncated|out of bound|mismatch|(invalid|not an?) riegeli", re.I)
_REFUSAL = re.compile(r"http|credential|authenticat|authoriz|permission|token", re.I)
_RAW_HEADER = struct.Struct("<III")  # height, width, channels
_SHARE_OF_DESCRIPTORS = 4
_DESCRIPTORS_A_REMOTE_READER = 5


class ArrayRecordShards:
    """It keeps as many open as a quarter of the process's file descriptors allow."""

    def __init__(self, folder: str, manifest: Manifest) -> None:
        self._folder, self._manifest = folder, manifest
        limit = resources.descriptors() // _SHARE_OF_DESCRIPTORS
        limit //= _DESCRIPTORS_A_REMOTE_READER if storage.is_remote(folder) else 1
        self._reader = functools.lru_cache(limit)(functools.partial(_open, folder, manifest))

    def __reduce__(self) -> tuple[object, ...]:
        return ArrayRecordShards, (self._folder, self._manifest)

    def read(self, shard: int, number: int) -> bytes:
        try:
            record: bytes = self._reader(shard).read([number])[0]
        except RuntimeError as error:
            self._reader.cache_clear()
            reason = str(error).replace(self._folder, "")
            if _DAMAGE.search(reason) and not _REFUSAL.search(reason):
                self._manifest.check_unchanged(self._folder)
                raise DataError(f"the record is damaged ({reason})") from None
            raise OSError(str(error)) from None
        return record


def _open(folder: str, manifest: Manifest, shard: int) -> Any:
    file = f"{folder}/{manifest.shards[shard].file}"
    reader = ArrayRecordReader(file, _RANDOM_ACCESS, file_reader_buffer_size=_READ_BUFFER)
    manifest.check_unchanged(folder)
    return reader


def check_classes(folder: str, manifest: Manifest) -> None:
    """These manifests have no checksum, but the plan beside them has one of the classes."""
    plan = f"{folder}/{PLAN}"
    if storage.exists(plan) and classes_digest(manifest.classes).encode() not in (
        storage.retried(storage.read_bytes, plan)
    ):
        message = f"{folder}: the classes in its manifest are not those that it was packed with"
        warnings.warn(message, stacklevel=3)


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
