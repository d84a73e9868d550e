"""The resampler for bytes: Pillow's separable convolution, for a run of images.

Turning strips of 16 rows on their side makes the horizontal pass the same vector loop as the
vertical one. Flips only reverse the order of the taps.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import int64, uint8

from jaxdata.imaging.pixels import Pixels
from jaxdata.imaging.taps import find_taps, largest
from jaxdata.imaging.vectors import (
    BLOCK,
    LANES,
    PRECISION,
    columns_to_rows,
    convolve_one,
    convolve_three,
    rows_to_columns,
)
from jaxdata.keys import Integers
from jaxdata.system.kernels import allocating, helper, inlined, kernel, reads, writes
from jaxdata.system.simd import prefetch

_WIDE = 3 * LANES


@helper
def _to_fixed_point(weights: Pixels, count: int, out: Pixels) -> None:
    for tap in range(count):
        out[tap] = np.int32(weights[tap] * (1 << PRECISION) + math.copysign(0.5, weights[tap]))


@helper
def _turn_strip(memory: Pixels, at: int, stride: int, rows: int, width: int, out: Pixels) -> None:
    """Makes each of `width` bytes of some rows one vector."""
    if width < BLOCK:
        for row in range(min(rows, LANES)):
            for x in range(width):
                out[x * LANES + row] = memory[at + row * stride + x]
        return
    for start in range(0, width, BLOCK):
        x = min(start, width - BLOCK)
        rows_to_columns(memory, at + x, stride, rows, out, x * LANES)


@helper
def _convolve_strip(
    strip: Pixels, firsts: Integers, weights: Pixels, taps: int, channels: int, out: Pixels
) -> None:
    pixel, left = channels * LANES, min(firsts[0], firsts[-1])
    if channels == 3:
        for x in range(len(firsts)):
            at = (firsts[x] - left) * _WIDE
            convolve_three(strip, at, _WIDE, weights, x * taps, taps, out, x * _WIDE)
        return
    for x in range(len(firsts)):
        for channel in range(0, pixel, LANES):
            at = (firsts[x] - left) * pixel + channel
            convolve_one(strip, at, pixel, weights, x * taps, taps, out, x * pixel + channel)


@helper
def _horizontal(
    source: Pixels, stride: int, rows: int, width: int, channels: int,
    firsts: Integers, weights: Pixels, taps: int, strips: Pixels, out: Pixels,
) -> None:  # fmt: skip
    """From `rows` of `width` bytes to those of `out`, which has room for whole strips."""
    for y in range(0, rows, LANES):
        _turn_strip(source, y * stride, stride, rows - y, width, strips[0])
        for row in range(y + LANES, min(y + 2 * LANES, rows)):
            for x in range(0, width, 64):
                prefetch(source, row * stride + x)
        _convolve_strip(strips[0], firsts, weights, taps, channels, strips[1])
        for x in range(0, out.shape[1], BLOCK):
            columns_to_rows(strips[1], x * LANES, out, y * out.shape[1] + x, out.shape[1])


@helper
def _vertical(
    source: Pixels,
    stride: int,
    width: int,
    firsts: Integers,
    weights: Pixels,
    taps: int,
    out: Pixels,
) -> None:
    """Fills the first `width` bytes of each row of `out`."""
    top = min(firsts[0], firsts[-1])
    for y in range(len(firsts)):
        at = (firsts[y] - top) * stride
        if width >= _WIDE:
            for start in range(0, width, _WIDE):
                x = min(start, width - _WIDE)
                convolve_three(
                    source, at + x, stride, weights, y * taps, taps, out, y * out.shape[1] + x
                )
            continue
        for x in range(width):  # a vector would reach past the row
            total = 1 << PRECISION - 1
            for tap in range(taps):
                total += weights[y * taps + tap] * source[at + tap * stride + x]
            out[y, x] = min(max(total >> PRECISION, 0), 255)


@helper
def _copy_rows(source: Pixels, out: Pixels) -> None:
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            out[y, x] = source[y, x]


@inlined
def _starts_vertically(cut: Integers, reduction: int) -> bool:
    """Pillow's choice, which matters since the first pass is rounded to bytes."""
    rows_lost, columns_lost = cut[1, 0] - cut[2, 0] * reduction, cut[1, 1] - cut[2, 1] * reduction
    return bool(rows_lost > max(2 * columns_lost, 0))


@allocating
def room_for(
    memory: int, layouts: Integers, channels: int, cuts: Integers, radius: int, out: Pixels
) -> Any:
    """What `resample_patch` works in, for any of these patches in so many bytes of `memory`."""
    height, width = out.shape[1], out.shape[2] // channels
    line = -(-out.shape[2] // BLOCK) * BLOCK
    tallest, widest, most = largest(memory, layouts, channels, cuts, radius, (height, width))
    firsts = np.empty(height, np.int64), np.empty(width, np.int64)
    exact, weights = np.empty(most, np.float64), np.empty((2, most), np.int32)
    strips = np.empty((2, max(widest * channels, line) * LANES), np.uint8)
    narrowed = np.empty((max(tallest, height) + LANES, line), np.uint8)
    return firsts, exact, weights, strips, narrowed, np.empty((height, widest * channels), np.uint8)


@helper
def resample_patch(
    memory: Pixels, layout: Integers, channels: int, cut: Integers, radius: int, out: Pixels,
    room: Any,
) -> None:  # fmt: skip
    (ys, xs), exact, weights, strips, narrowed, lowered = room
    y_taps = find_taps(radius, cut, layout, 0, ys, exact)
    _to_fixed_point(exact, len(ys) * y_taps, weights[0])
    x_taps = find_taps(radius, cut, layout, 1, xs, exact)
    _to_fixed_point(exact, len(xs) * x_taps, weights[1])
    top, left, stride = min(ys[0], ys[-1]), min(xs[0], xs[-1]), layout[1]
    source = memory[layout[0] + top * stride + left * channels :]
    tall, wide = abs(ys[-1] - ys[0]) + y_taps, (abs(xs[-1] - xs[0]) + x_taps) * channels
    starts_vertically = _starts_vertically(cut, layout[6])
    if starts_vertically:
        _vertical(source, stride, wide, ys, weights[0], y_taps, lowered)
        source, stride, tall = lowered.reshape(-1), lowered.shape[1], len(ys)
    _horizontal(source, stride, tall, wide, channels, xs, weights[1], x_taps, strips, narrowed)
    if starts_vertically:
        _copy_rows(narrowed, out)
    else:
        _vertical(
            narrowed.reshape(-1), narrowed.shape[1], out.shape[1], ys, weights[0], y_taps, out
        )


# Patches' layouts and channels, their cuts, the filter's radius, and the rows of an array to fill.
RESAMPLING_TYPES = reads(int64, 2), int64, reads(int64, 3), int64, writes(uint8, 3), reads(int64)


@kernel(reads(uint8), *RESAMPLING_TYPES)
def resample_bytes(
    memory: Pixels, layouts: Integers, channels: int, cuts: Integers, radius: int, out: Pixels,
    rows: Integers,
) -> None:  # fmt: skip
    """Fills `out[rows[i]]`, whose last two axes are one, from the i-th patch in `memory`."""
    room = room_for(len(memory), layouts, channels, cuts, radius, out)
    for i in range(len(layouts)):
        resample_patch(memory, layouts[i], channels, cuts[i], radius, out[rows[i]], room)
