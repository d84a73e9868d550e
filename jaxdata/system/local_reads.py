"""Reads many local files, or ranges of them, in one call without the GIL."""

from __future__ import annotations

import os
from collections.abc import Iterator

import numpy as np
from numba import int64, types, uint8

from jaxdata.keys import Integers
from jaxdata.system import memory
from jaxdata.system.blobs import Blobs, Bytes
from jaxdata.system.kernels import helper, kernel, reads, writes

WHOLE = -1  # as a range's length: the whole file

_BYTES_AT_ONCE = 32 << 20
_MAX_LENGTH = 1 << 30
_FLAGS = os.O_RDONLY | os.O_CLOEXEC

_openat = types.ExternalFunction("openat", types.intc(types.intc, types.uintp, types.intc))
_lseek = types.ExternalFunction("lseek", int64(types.intc, int64, types.intc))
_pread = types.ExternalFunction("pread", int64(types.intc, types.uintp, int64, int64))
_close = types.ExternalFunction("close", types.intc(types.intc))


def read_ranges(folder: str, names: Bytes, ranges: Integers) -> Iterator[tuple[Integers, Blobs]]:
    """Reads ranges of files in `folder`, and yields their numbers and bytes a buffer at a time.

    A row of `ranges` holds where its file's name starts in `names`, an offset and a length. Each
    name ends in a zero byte. A range that cannot be read comes out empty: read it in Python to
    learn why.
    """
    needed, numbers = _BYTES_AT_ONCE, np.arange(len(ranges))
    while len(ranges):
        try:
            parent = os.open(folder, _FLAGS | os.O_DIRECTORY)
        except OSError:
            yield numbers, Blobs.empty(len(ranges))
            return
        try:
            out = memory.empty((max(needed, _BYTES_AT_ONCE),))
            spans = np.zeros((len(ranges), 2), np.int64)
            count, needed = _read(parent, names, ranges, out, spans)
        finally:
            os.close(parent)
        if count:
            yield numbers[:count], Blobs(out, spans[:count])
        ranges, numbers = ranges[count:], numbers[count:]


@helper
def _read_fully(file: int, offset: int, out: Bytes, start: int, length: int) -> bool:
    done = 0
    while done < length:
        target = out.ctypes.data + np.uint64(start + done)
        count = _pread(file, target, length - done, offset + done)
        if count <= 0:
            return False
        done += count
    return True


@kernel(int64, reads(uint8), reads(int64, 2), writes(uint8), writes(int64, 2))
def _read(
    parent: int, names: Bytes, ranges: Integers, out: Bytes, spans: Integers
) -> tuple[int, int]:
    """Reads ranges into `out` until it is full, and notes in `spans` where each one lies.

    Returns how many ranges it went through, and the length of the one that did not fit, or 0.
    """
    file, opened, at, count, needed = -1, -1, 0, len(ranges), 0
    for i in range(len(ranges)):
        name, offset, length = ranges[i, 0], ranges[i, 1], ranges[i, 2]
        if name != opened and 0 <= name < len(names) and names[-1] == 0:
            if file >= 0:
                _close(file)
            file, opened = _openat(parent, names.ctypes.data + np.uint64(name), _FLAGS), name
        if file < 0 or name != opened:
            continue
        if length == WHOLE:
            length = _lseek(file, 0, os.SEEK_END)
        if not 0 <= length <= _MAX_LENGTH:
            continue
        if length > len(out) - at:
            count, needed = i, length
            break
        if _read_fully(file, offset, out, at, length):
            spans[i, 0], spans[i, 1] = at, at + length
            at += length
    if file >= 0:
        _close(file)
    return count, needed
