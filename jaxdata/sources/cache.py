"""Keeps a source's encoded bytes or decoded pixels in memory, as they are first read."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.imaging.picture import ArrayPicture, Picture
from jaxdata.imaging.pixels import Pixels
from jaxdata.imaging.stack import MAX_GATHERED_PIXELS, Stack
from jaxdata.keys import Integers
from jaxdata.samplers import permutation
from jaxdata.system import resources

MODES = (None, "bytes", "pixels")

_SAMPLE = 32
_MEMORY_SHARE = 0.8

_Read = Callable[[int], Any]  # an image as it is stored
_Decode = Callable[[Any], Picture]


class Cache:
    """One store's images in memory. Small ones of the usual size share an array, to be gathered.

    It needs no lock: entries are only added, and are the same whichever thread adds them.
    """

    def __init__(self, mode: str, count: int, stack_shape: tuple[int, ...] | None) -> None:
        self._mode, self._count, self._stack_shape = mode, count, stack_shape
        self._entries: dict[int, Any] = {}
        self._stack = None if stack_shape is None else np.empty((count, *stack_shape), np.uint8)
        self._stacked = np.zeros(count, np.bool_)

    @classmethod
    def sized_for(cls, mode: str, count: int, read: _Read, decode: _Decode) -> Cache:
        """An empty cache, laid out from a sample of the images. It raises if they cannot fit."""
        sizes, shapes = [], []
        for index in permutation.sample(count, _SAMPLE).tolist():
            with contextlib.suppress(DataError):
                entry = _entry(mode, read(index), decode)
                sizes.append(_size(entry))
                shapes.append(_stackable_shape(entry))
        needed, free = sum(sizes) * count // max(len(sizes), 1), resources.free_memory()
        if needed > _MEMORY_SHARE * free:
            raise ValueError(
                f'cache="{mode}" needs about {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB is '
                "free. Run `jaxdata pack` instead: a pack is read fast from disk"
            )
        shape = max(shapes, key=shapes.count, default=None)
        tiny = shape is not None and shape[0] * shape[1] <= MAX_GATHERED_PIXELS
        return cls(mode, count, shape if tiny and shapes.count(shape) > len(shapes) / 2 else None)

    def picture(self, index: int, read: _Read, decode: _Decode) -> Picture:
        """An image from the cache. One that is not there yet is read and added."""

        def encoded() -> bytes | None:
            return decode(read(index)).encoded()

        if self._stack is not None and self._stacked[index]:
            return _Kept(self._stack[index], "array", encoded)
        if (entry := self._entries.get(index)) is None:
            entry = _entry(self._mode, read(index), decode)
            if self._stack is not None and _stackable_shape(entry) == self._stack_shape:
                self._stack[index] = entry.pixels()
                self._stacked[index] = True
            else:
                self._entries[index] = entry
        if not isinstance(entry, ArrayPicture):
            return decode(entry)
        return _Kept(entry.pixels(), entry.format, encoded)

    def lacking(self, indices: Integers) -> Integers:
        """The indices whose images are not cached yet."""
        has_entry = np.array([index in self._entries for index in indices.tolist()], np.bool_)
        return indices[~(has_entry | self._stacked[indices])]

    def stack(self, indices: Integers) -> Stack | None:
        """These images as a `Stack`, if the shared array has all of them."""
        if self._stack is None or not self._stacked[indices].all():
            return None
        return Stack(self._stack, indices)

    def __reduce__(self) -> tuple[object, ...]:
        return Cache, (self._mode, self._count, self._stack_shape)


def _entry(mode: str, stored: Any, decode: _Decode) -> Any:
    """What the cache keeps of an image: its stored form, or its pixels."""
    if isinstance(stored, memoryview):  # a view would keep its whole block in memory
        stored = bytes(stored)
    picture = decode(stored)  # so that nothing unreadable is kept
    # A JPEG that may be shrunk as it is decoded stays encoded, or its pixels would differ.
    if (mode == "bytes" and isinstance(stored, bytes | tuple)) or picture.reducible:
        return stored
    return ArrayPicture(np.require(picture.pixels(), requirements="O"), picture.format)


def _size(entry: Any) -> int:
    if isinstance(entry, Picture):
        return int(entry.pixels().nbytes)
    return sum(map(len, entry)) if isinstance(entry, tuple) else len(entry)


def _stackable_shape(entry: Any) -> tuple[int, ...] | None:
    pixels = entry.pixels() if isinstance(entry, ArrayPicture) else None
    return pixels.shape if pixels is not None and pixels.dtype == np.uint8 else None


class _Kept(ArrayPicture):
    """A cached image's pixels. `encoded` reads its file again."""

    def __init__(self, pixels: Pixels, format: str, read: Callable[[], bytes | None]) -> None:
        super().__init__(pixels, format)
        self._read = read

    def encoded(self) -> bytes | None:
        return self._read()
