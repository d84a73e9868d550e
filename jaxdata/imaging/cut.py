"""The kernel that crops, pads and flips images of one size and any type, as bytes."""

from __future__ import annotations

from numba import int64, uint8

from jaxdata.imaging.pixels import Pixels
from jaxdata.keys import Integers
from jaxdata.system.blobs import Bytes
from jaxdata.system.kernels import helper, kernel, reads, writes
from jaxdata.system.simd import Memory, Vector, get, prefetch, put, vector_code

_WIDE, _NARROW, _CACHE_LINE = 16, 4, 64


@vector_code
def _move_wide(source: Memory, start: Vector, out: Memory, at: Vector) -> None:
    out.store(at, source.load(start, _WIDE))


@vector_code
def _move_narrow(source: Memory, start: Vector, out: Memory, at: Vector) -> None:
    out.store(at, source.load(start, _NARROW))


@helper
def _copy(source: Bytes, start: int, out: Bytes, at: int, count: int) -> None:
    if count < _WIDE:
        for byte in range(count):
            put(out, at + byte, get(source, start + byte))
        return
    for byte in range(0, count - _WIDE, _WIDE):
        _move_wide(source, start + byte, out, at + byte)
    _move_wide(source, start + count - _WIDE, out, at + count - _WIDE)


@helper
def _copy_mirrored(source: Bytes, start: int, out: Bytes, at: int, count: int, pixel: int) -> None:
    """Copies `count` bytes as pixels of `pixel` bytes, in reverse order.

    A move of four bytes may spill into the next pixel, which the next move then overwrites.
    """
    for byte in range(0, count, pixel):
        if pixel <= _NARROW and byte + pixel >= _NARROW and byte + _NARROW <= count:
            _move_narrow(source, start + count - pixel - byte, out, at + byte)
        else:
            _copy(source, start + count - pixel - byte, out, at + byte, pixel)


@kernel(reads(uint8, 4), reads(int64), reads(int64, 2), reads(uint8), writes(uint8, 4))
def cut_images(images: Pixels, rows: Integers, cuts: Integers, fill: Bytes, out: Pixels) -> None:
    """Crops, pads and flips each of `images[rows]` into `out`.

    The last axis of both arrays is a pixel's bytes. A row of `cuts` holds the crop's top and left,
    which may lie outside the image, and whether to mirror each axis. `fill` is one row of the
    result, filled with the padding's colour.
    """
    _, height, width, pixel = images.shape
    _, out_height, out_width, _ = out.shape
    line, out_line = width * pixel, out_width * pixel
    for number in range(len(rows)):
        following = rows[min(number + 1, len(rows) - 1)] * height * line
        for byte in range(0, height * line, _CACHE_LINE):
            prefetch(images, following + byte)
        top, left, is_upturned, is_mirrored = cuts[number]
        first, last = min(max(left, 0), width), max(min(left + out_width, width), 0)
        before = left + out_width - last if is_mirrored else first - left
        count = (last - first) * pixel
        for y in range(out_height):
            at = (number * out_height + y) * out_line
            source_y = top + (out_height - 1 - y if is_upturned else y)
            is_shown = 0 <= source_y < height and count > 0
            if not is_shown or count < out_line:
                _copy(fill, 0, out, at, out_line)
            start = (rows[number] * height + source_y) * line + first * pixel
            if is_shown and is_mirrored:
                _copy_mirrored(images, start, out, at + before * pixel, count, pixel)
            elif is_shown:
                _copy(images, start, out, at + before * pixel, count)
