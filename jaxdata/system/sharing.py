"""Hands an object to other processes so that they all map its arrays, and none copies them."""

from __future__ import annotations

import io
import mmap
import os
import pickle
import tempfile
import zlib
from typing import IO, Any, NamedTuple

import cloudpickle
import numpy as np

from jaxdata.system.numeric import Values

_ALIGNMENT = 64
_GLIMPSES = 32  # pages that tell a mapped file from one that has taken its name


class SharedWhole:
    """A base for classes whose pickle omits arrays that can be reloaded. `share` includes them."""


class _Shared(NamedTuple):
    """A pickle whose arrays lie at `spans` of an open file."""

    pickled: bytes
    spans: list[tuple[int, int]]
    descriptor: int

    def load(self) -> Any:
        view = memoryview(mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_COPY))
        return pickle.loads(self.pickled, buffers=[view[start:end] for start, end in self.spans])


def nameless_file() -> IO[bytes]:
    """A file that disappears with the last process that uses it, however that process ends.

    It is not in /dev/shm, which is too small in a container.
    """
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("jaxdata"), "w+b")
    return tempfile.TemporaryFile()


def share(value: Any, file: IO[bytes]) -> _Shared:
    """Writes the arrays of `value` to `file`. A process that inherits it can `load` the result."""
    spans = []

    def store(buffer: pickle.PickleBuffer) -> None:
        file.write(bytes(-file.tell() % _ALIGNMENT))
        spans.append((file.tell(), file.tell() + buffer.raw().nbytes))
        file.write(buffer.raw())

    _WholePickler(stream := io.BytesIO(), protocol=5, buffer_callback=store).dump(value)
    file.write(b"\0")  # an empty file cannot be mapped
    file.flush()
    return _Shared(stream.getvalue(), spans, file.fileno())


def file_map(array: Values) -> np.memmap[Any, Any] | None:
    """The map of a file that `array` is a view of, if it is one."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap) else None


def map_sent_by_name(array: Values) -> np.memmap[Any, Any] | None:
    """The `file_map` of an array, if another process can map the same values by the file's name."""
    whole = file_map(array)
    is_named = whole is not None and whole.mode != "c" and os.path.exists(whole.filename or "")
    return whole if is_named else None


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that names mapped files, and keeps all other arrays out of the pickle."""

    def reducer_override(self, value: Any) -> Any:
        whole = map_sent_by_name(value) if type(value) in (np.ndarray, np.memmap) else None
        is_array = whole is None and type(value) is np.ndarray and not value.dtype.hasobject
        if is_array and (value.dtype.kind == "V" or not value.flags.forc) and value.ndim:
            # NumPy would put these inside the pickle, which each process copies.
            plain = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
            return np.ndarray, (value.shape, value.dtype, plain)
        if whole is None:
            return super().reducer_override(value)
        place = whole.filename, whole.offset, whole.nbytes, value.ctypes.data - whole.ctypes.data
        return _map_again, (*place, value.shape, value.dtype, value.strides, glimpse(whole))


class _WholePickler(Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, SharedWhole):
            return object.__new__, (type(value),), vars(value)
        return super().reducer_override(value)


def glimpse(whole: Values) -> int:
    """A checksum of a few pages, spread over the array."""
    data = whole.ravel("K").view(np.uint8)
    starts = np.linspace(0, len(data), _GLIMPSES, endpoint=False, dtype=np.int64)
    return zlib.crc32(b"".join(data[start : start + mmap.PAGESIZE].tobytes() for start in starts))


def _map_again(
    file: str, offset: int, size: int, start: int, shape: Any, dtype: Any, strides: Any, seen: int
) -> Values:
    if glimpse(whole := np.memmap(file, np.uint8, "r", offset, size)) != seen:
        raise OSError(f"{file} was replaced while it was open")
    return np.ndarray(shape, dtype, whole, start, strides)
