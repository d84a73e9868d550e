"""Sources whose examples are stored as bytes that must be decoded."""

from __future__ import annotations

import abc
import functools

import numpy as np

from jaxdata.imaging.decode import open_image
from jaxdata.imaging.picture import Picture
from jaxdata.imaging.pixels import COLORS, NATIVE
from jaxdata.keys import Integers
from jaxdata.sources import cache as caching
from jaxdata.sources.base import Source
from jaxdata.sources.runs import Reading, Run
from jaxdata.system import checks, storage


class EncodedSource(Source):
    """Subclasses call `_start_cache` once they can be read."""

    color: str
    path: str
    _cache: caching.Cache | None = None

    def __init__(self, path: storage.PathLike, color: str, exif: bool, cache: str | None) -> None:
        checks.one_of("color", color, (*COLORS, NATIVE))
        checks.one_of("cache", cache, caching.MODES)
        self.path, self.color, self.exif = storage.absolute(path), color, exif
        self._cache_mode = cache

    @functools.cached_property
    def byte_channels(self) -> int | None:  # type: ignore[override]
        is_ours = self._decode.__module__.startswith("jaxdata.")
        return COLORS.get(self.color) if is_ours else None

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

    def is_stacked(self, indices: Integers) -> bool:
        return self._cache is not None and self._cache.stack(indices) is not None

    def read_run(self, indices: Integers) -> Reading:
        if self._cache and self.is_stacked(indices) and (stack := self._cache.stack(indices)):
            yield Run(np.arange(len(indices)), stack, self.held_values(indices))
        else:
            yield from super().read_run(indices)
