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
    """A base for a source of your own that reads image files as bytes. It adds `cache=`.

    A subclass writes `__len__` and `_read`, calls this `__init__`, and calls `_start_cache` once
    its examples can be read.

    Args:
        path: The file or folder that the data is in.
        color: "rgb", "bgr", "gray", or "native" for each file's own depth and channels.
        exif: Whether to turn images upright by their EXIF orientation.
        cache: "bytes" or "pixels" to keep those in memory, or None.
    """

    _cache: Cache | None = None

    def __init__(self, path: storage.PathLike, color: str, exif: bool, cache: str | None) -> None:
        Options(color=color, exif=exif, cache=cache)  # checks them
        self.path, self.color, self.exif, self._cache_mode = Place(path).path, color, exif, cache

    @abc.abstractmethod
    def _read(self, index: int) -> bytes:
        """The bytes of an example's image file. Several threads may call it at once."""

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
