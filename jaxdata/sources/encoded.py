"""Sources whose examples are stored as bytes that must be decoded."""

from __future__ import annotations

import abc
import functools
import os

from jaxdata import checks, storage
from jaxdata.imaging.decode import open_image
from jaxdata.imaging.picture import COLORS, Picture
from jaxdata.imaging.stack import Stack
from jaxdata.keys import Integers
from jaxdata.sources import cache as caching
from jaxdata.sources.base import Source
from jaxdata.sources.names import Names


class EncodedSource(Source):
    """Subclasses call `_start_cache` once they can be read."""

    color: str
    path: str
    _cache: caching.Cache | None = None

    def __init__(self, path: storage.PathLike, color: str, exif: bool, cache: str | None) -> None:
        checks.one_of("color", color, COLORS)
        checks.one_of("cache", cache, caching.MODES)
        self.path, self.color, self.exif = str(storage.absolute(path)), color, exif
        self._cache_mode = cache

    @abc.abstractmethod
    def _read(self, index: int) -> bytes: ...

    def _decode(self, data: bytes) -> Picture:
        return open_image(data, self.color, self.exif)

    def _start_cache(self) -> None:
        if self._cache_mode is not None:
            read = functools.partial(storage.retried, self._read)
            self._cache = caching.Cache.sized_for(self._cache_mode, len(self), read, self._decode)

    def picture(self, index: int) -> Picture:
        if self._cache is None:
            return self._decode(self._read(index))
        return self._cache.picture(index, self._read, self._decode)

    def stack(self, indices: Integers) -> Stack | None:
        return None if self._cache is None else self._cache.stack(indices)


class FileSource(EncodedSource):
    """One image file for each example, named relative to `path`."""

    names: Names

    def __len__(self) -> int:
        return len(self.names)

    def locate(self, index: int) -> str:
        name = self.names[index]
        return name if "://" in name else os.path.join(self.path, name)

    def _read(self, index: int) -> bytes:
        return storage.read_bytes(self.locate(index))

    def encoded(self, index: int) -> bytes:
        return self._read(index)

    def files(self, indices: Integers) -> list[str]:
        return [self.locate(index) for index in indices.tolist()]
