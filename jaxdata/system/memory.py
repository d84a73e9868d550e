"""Large arrays whose memory is used again once nothing refers to them.

malloc hands large blocks back to the system, and faulting them in again costs as much as filling
them. Tuning malloc would change it for the whole process.
"""

from __future__ import annotations

import collections
import contextlib
import math
import mmap
import weakref
from typing import Any

import numpy as np
import numpy.typing as npt

_MAX_IDLE_BYTES = 512 << 20
_ALIGNMENT = 64  # at which JAX on a CPU takes an array without copying it
_MIN_RECYCLED_BYTES = 1 << 17

# Idle blocks by size. They have no lock, since the garbage collector may add one at any point.
_idle: dict[int, list[mmap.mmap]] = collections.defaultdict(list)


def empty(shape: tuple[int, ...], dtype: npt.DTypeLike = np.uint8) -> npt.NDArray[Any]:
    """An aligned `np.empty`. Its memory is used again only once it and its views are gone."""
    dtype = np.dtype(dtype)
    if dtype.hasobject:
        return np.empty(shape, dtype)
    size = math.prod(shape) * dtype.itemsize
    if size < _MIN_RECYCLED_BYTES:
        spare = np.empty(size + _ALIGNMENT, np.uint8)
        return np.ndarray(shape, dtype, spare.data, -spare.ctypes.data % _ALIGNMENT)
    step = 1 << (size.bit_length() - 2)  # few sizes, so that blocks fit again
    block = _take(-(-size // step) * step)
    array = np.ndarray(shape, dtype, block)
    weakref.finalize(array, _give_back, block).atexit = False
    return array


def _take(size: int) -> mmap.mmap:
    with contextlib.suppress(IndexError):
        return _idle[size].pop()
    try:
        block = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except OSError:
        raise MemoryError(f"there is no room for an array of {size:,} bytes") from None
    with contextlib.suppress(AttributeError, OSError):  # only Linux has these
        block.madvise(mmap.MADV_HUGEPAGE)
    return block


def _give_back(block: mmap.mmap) -> None:
    held = sum(size * len(blocks) for size, blocks in _idle.copy().items())
    if held + len(block) <= _MAX_IDLE_BYTES:
        _idle[len(block)].append(block)
