"""The base for a source of your own whose examples are image files."""

from __future__ import annotations

import abc
import functools

from jaxdata.imaging.decode import open_image
from jaxdata.imaging.picture import Picture
from jaxdata.sources.base import Source
from jaxdata.sources.cache import Cache
from jaxdata.sources.opening import Options
from jaxdata.system import storage
from jaxdata.system.places import Place


class EncodedSource(Source, abc.ABC):
    """A subclass writes `__len__` and `_read`, and calls `_start_cache` once it can be read."""

    _cache: Cache | None = None

    def __init__(self, path: storage.PathLike, color: str, exif: bool, cache: str | None) -> None:
        Options(color=color, exif=exif, cache=cache)
        self.path, self.color, self.exif, self._cache_mode = Place(path).path, color, exif, cache

    @abc.abstractmethod
    def _read(self, index: int) -> bytes: ...

    def _decode(self, data: bytes) -> Picture:
        return open_image(data, self.color or "rgb", self.exif)

    def _start_cache(self) -> None:
        if self._cache_mode is not None:
            read = functools.partial(storage.retried, self._read)
            self._cache = Cache.sized_for(self._cache_mode, len(self), read, self._decode)

    def picture(self, index: int) -> Picture:
        if self._cache is None:
            return self._decode(self._read(index))
        return self._cache.picture(index, self._read, self._decode)
