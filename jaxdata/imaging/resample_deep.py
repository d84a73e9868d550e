"""The resampler for uint16 and float pixels. It works in float64, and rounds once.

The vertical pass comes first. Its rows are then transposed in strips, so that the horizontal pass
is the same vector loop.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from numba import int64

from jaxdata.imaging.pixels import Pixels
from jaxdata.imaging.taps import START, STRIDE, find_taps, largest
from jaxdata.imaging.vectors import VECTOR, weigh_floats
from jaxdata.keys import Integers
from jaxdata.system.kernels import helper, kernel, reads, writes
from jaxdata.system.simd import Memory, Vector, interleaved, vector_code

_SQUARE = 4  # the side of the squares that are transposed at once


@helper
def _vertical(
    source: Pixels, at: int, stride: int, weights: Pixels, first: int, taps: int, out: Pixels
) -> None:
    if len(out) >= VECTOR:
        for start in range(0, len(out), VECTOR):
            x = min(start, len(out) - VECTOR)
            weigh_floats(source, at + x, stride, weights, first, taps, out, x)
        return
    for x in range(len(out)):  # a vector would reach past the row
        out[x] = 0
        for tap in range(taps):
            if weights[first + tap]:
                out[x] += weights[first + tap] * source[at + tap * stride + x]


@helper
def _horizontal(
    strip: Pixels, firsts: Integers, weights: Pixels, taps: int, pixel: int, out: Pixels
) -> None:
    left = min(firsts[0], firsts[-1])
    for x in range(len(firsts)):
        for channel in range(0, pixel, VECTOR):
            at = (firsts[x] - left) * pixel + channel
            weigh_floats(strip, at, pixel, weights, x * taps, taps, out, x * pixel + channel)


@vector_code
def _turn_square(
    source: Memory, at: Vector, stride: Vector, out: Memory, to: Vector, out_stride: Vector
) -> None:
    rows = [source.load(at + stride * y, _SQUARE) for y in range(_SQUARE)]
    upper, lower = interleaved(rows[0], rows[1]), interleaved(rows[2], rows[3])
    for x in range(_SQUARE):
        places = (x // 2 * 2 + place for place in (0, 1, 4, 5))
        out.store(to + out_stride * x, upper[x % 2].picked(places, lower[x % 2]))


@helper
def _turn(rows: Pixels, width: int, strip: Pixels) -> None:
    for x in range(0, width, _SQUARE):
        for y in range(0, VECTOR, _SQUARE):
            _turn_square(rows, y * rows.shape[1] + x, rows.shape[1], strip, x * VECTOR + y, VECTOR)


@helper
def _turn_back(strip: Pixels, rows: Pixels, out: Pixels) -> None:
    """Transposes a strip back into `rows`, and copies those to `out`, rounded if that is uint16."""
    for x in range(0, out.shape[1], _SQUARE):
        for y in range(0, VECTOR, _SQUARE):
            _turn_square(strip, x * VECTOR + y, VECTOR, rows, y * rows.shape[1] + x, rows.shape[1])
    for y in range(len(out)):
        for x in range(out.shape[1]):
            level = rows[y, x]
            if out.itemsize == 2:
                out[y, x] = np.int32(min(max(level + 0.5, 0), 0xFFFF))
            else:
                out[y, x] = level


def _resample_deep(
    memory: Pixels, layouts: Integers, channels: int, windows: Integers, radius: int,
    out: Pixels, rows: Integers,
) -> None:  # fmt: skip
    """Does what `resample_bytes` does, for pixels of a deeper type."""
    height, width, pixel = out.shape[1], out.shape[2] // channels, channels * VECTOR
    _, widest, most = largest(len(memory), layouts, channels, windows, radius, (height, width))
    ys, xs, weights = np.empty(height, np.int64), np.empty(width, np.int64), np.empty((2, most))
    lowered = np.zeros((VECTOR, max(widest, width) * channels + _SQUARE))
    strip, narrowed = np.empty(lowered.size), np.empty(lowered.size)

    for i in range(len(layouts)):
        y_taps = find_taps(radius, windows[i], layouts[i], 0, ys, weights[0])
        x_taps = find_taps(radius, windows[i], layouts[i], 1, xs, weights[1])
        left, stride = min(xs[0], xs[-1]), layouts[i, STRIDE]
        start = layouts[i, START] + left * channels
        wide = (abs(xs[-1] - xs[0]) + x_taps) * channels
        for first in range(0, height, VECTOR):
            for y in range(first, min(first + VECTOR, height)):
                at, row = start + ys[y] * stride, lowered[y - first][:wide]
                _vertical(memory, at, stride, weights[0], y * y_taps, y_taps, row)
            _turn(lowered, wide, strip)
            _horizontal(strip, xs, weights[1], x_taps, pixel, narrowed)
            _turn_back(narrowed, lowered, out[rows[i]][first : first + VECTOR])


def _kernel_for(element: Any) -> Any:
    plan = reads(int64, 2), int64, reads(int64, 3), int64
    return kernel(reads(element), *plan, writes(element, 3), reads(int64))(_resample_deep)


uint16, float32, float64 = map(_kernel_for, (numba.uint16, numba.float32, numba.float64))
