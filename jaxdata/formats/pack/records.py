"""One example in a pack's shard: a header, the image, its seek index's marks, and the fields."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import struct
from typing import Any, NamedTuple

import numpy as np

from jaxdata.errors import DataError
from jaxdata.imaging.pixels import Pixels, is_real

_MAX_BYTES = 1 << 30
# The sizes of the three parts, and the shape and type of raw pixels.
_HEADER = struct.Struct("<3I3I8s")
_ALIGNMENT = 8  # so that pixels of any type can be used where they were read to


def plain_color(dtype: np.dtype[Any], channels: int) -> str | None:
    """The colour of stored pixels, if they are 8-bit grey or RGB."""
    return {1: "gray", 3: "rgb"}.get(channels) if dtype == np.uint8 else None


def encode(image: bytes | Pixels, marks: bytes, fields: bytes) -> bytes:
    shape, dtype = (0, 0, 0), b""
    if isinstance(image, np.ndarray):
        shape, dtype, image = image.shape, image.dtype.name.encode(), image.tobytes()
    parts = image, marks, fields
    if (size := _HEADER.size + sum(map(len, parts))) > _MAX_BYTES:
        raise DataError(f"it takes {size:,} bytes, more than a pack's limit of {_MAX_BYTES:,}")
    header = _HEADER.pack(*map(len, parts), *shape, dtype)
    return b"".join([header, *parts, bytes(-size % _ALIGNMENT)])


class Record(NamedTuple):
    """Where the parts of a record lie in its memory."""

    edges: tuple[int, int, int, int]  # where the image, marks and fields start, and where they end
    shape: tuple[int, int, int]
    dtype: bytes

    @classmethod
    def at(cls, memory: memoryview, start: int, end: int) -> Record:
        if end - start >= _HEADER.size:
            *numbers, dtype = _HEADER.unpack_from(memory, start)
            edges: Any = tuple(itertools.accumulate(numbers[:3], initial=start + _HEADER.size))
            if edges[3] <= end:
                return cls(edges, tuple(numbers[3:]), dtype)  # type: ignore[arg-type]
        raise DataError("the record does not hold all that it claims")

    def pixel_type(self) -> np.dtype[Any]:
        """The type of the record's raw pixels. It checks that they are all there."""
        if (dtype := _pixel_type(self.dtype)) is None or not (
            0 < math.prod(self.shape) * dtype.itemsize == self.edges[1] - self.edges[0]
        ):
            raise DataError("the record does not hold the pixels that it claims")
        return dtype


@functools.lru_cache(64)
def _pixel_type(name: bytes) -> np.dtype[Any] | None:
    with contextlib.suppress(TypeError, ValueError, SyntaxError):
        return dtype if is_real(dtype := np.dtype(name.rstrip(b"\0").decode())) else None
    return None
