"""Converts rows of YCbCr or grey samples to pixels, with the same results as libjpeg's tables."""

from __future__ import annotations

from jaxdata.system.blobs import Bytes
from jaxdata.system.kernels import helper
from jaxdata.system.simd import Memory, Vector, paired, vector_code, weighed

RGB, BGR, GRAY = range(3)

_STEP = 32  # pixels
OVERRUN = 3 * _STEP  # bytes that may be written past a row's end

# libjpeg's factors in units of 2^-15, less their whole parts.
_RED_OF_CR, _BLUE_OF_CB, _GREEN_OF_CB, _GREEN_OF_CR = 13173, -7471, -11277, -23401
_PART = 16  # bytes that every CPU can shuffle in one step


def _scaled(values: Vector, factor: int) -> Vector:
    """`values * factor / 2**15`, rounded. It is written to become one high-half multiplication."""
    return ((values * 4).resized(32) * factor >> 16).resized(16) + 1 >> 1


def _green(cb: Vector, cr: Vector) -> Vector:
    """What chroma adds to green. The two products are summed before they are rounded."""
    cb, cr = cb.viewed(32), cr.viewed(32)
    pairs = paired(cb, cr), paired(cb.shifted_in_zeros(16), cr.shifted_in_zeros(16))
    return paired(*(weighed(pair, _GREEN_OF_CB, _GREEN_OF_CR) + (1 << 14) >> 15 for pair in pairs))


def _store_pixels(out: Memory, to: Vector, *channels: Vector) -> None:
    """Interleaves three channels of `_STEP` pixels into `out`.

    16 pixels fill three parts of 16 bytes, and across those each byte's place holds every channel
    once. So a channel needs only one shuffle, and each part is a blend of the three.
    """
    starts, moved = range(0, _STEP, _PART), []
    for c, channel in enumerate(channels):
        pixels = sorted(range(_PART), key=lambda pixel: (3 * pixel + c) % _PART)
        moved.append(channel.picked(start + pixel for start in starts for pixel in pixels))
    for ahead in (512, 576):
        out.prefetch(to + ahead)
    for part in range(3):
        red, green, blue = (
            own & own.like([-((part + place) % 3 == c) for place in range(_PART)])
            for c, own in enumerate(moved)
        )
        for start in starts:
            levels = (red | green | blue).picked(range(start, start + _PART))
            out.store(to + (3 * start + part * _PART), levels)


@vector_code
def _convert(
    planes: Memory, luma: Vector, cb: Vector, cr: Vector, color: Vector, out: Memory, to: Vector
) -> None:
    y, blue, red = (planes.load(at, _STEP).resized(16, signed=False) for at in (luma, cb, cr))
    blue, red = blue - 128, red - 128
    offsets = (
        red + _scaled(red, _RED_OF_CR),
        _green(blue, red),
        blue * 2 + _scaled(blue, _BLUE_OF_CB),
    )
    red, green, blue = ((y + offset).clipped(0, 255).resized(8) for offset in offsets)
    is_rgb = color.compared("==", RGB)
    _store_pixels(out, to, is_rgb.choose(red, blue), green, is_rgb.choose(blue, red))


@vector_code
def _repeat(planes: Memory, luma: Vector, out: Memory, to: Vector) -> None:
    _store_pixels(out, to, *[planes.load(luma, _STEP)] * 3)


@vector_code
def _copy(planes: Memory, luma: Vector, out: Memory, to: Vector) -> None:
    out.store(to, planes.load(luma, _STEP))


@helper
def color_row(
    planes: Bytes, luma: int, cb: int, cr: int, width: int, color: int, out: Bytes, to: int
) -> None:
    for x in range(0, width, _STEP):
        _convert(planes, luma + x, cb + x, cr + x, color, out, to + 3 * x)


@helper
def gray_row(planes: Bytes, luma: int, width: int, color: int, out: Bytes, to: int) -> None:
    for x in range(0, width, _STEP):
        if color == GRAY:
            _copy(planes, luma + x, out, to + x)
        else:
            _repeat(planes, luma + x, out, to + 3 * x)
