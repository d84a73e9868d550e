"""The resampler for uint8 pixels: Pillow's separable convolution, for a run of images.

Transposing strips of 16 rows makes the horizontal pass the same vector loop as the vertical one. A
flip only reverses the order of the taps.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import int64, uint8

from jaxdata.imaging.pixels import Pixels
from jaxdata.imaging.taps import EXTENT, REDUCTION, SCALED, START, STRIDE, find_taps, largest
from jaxdata.imaging.vectors import (
    PRECISION,
    SPAN,
    VECTOR,
    columns_to_rows,
    convolve_one,
    convolve_three,
    rows_to_columns,
)
from jaxdata.keys import Integers
from jaxdata.system.kernels import allocating, helper, inlined, kernel, reads, writes
from jaxdata.system.simd import prefetch

_WIDE = 3 * VECTOR


@helper
def _to_fixed_point(weights: Pixels, count: int, out: Pixels) -> None:
    for tap in range(count):
        out[tap] = np.int32(weights[tap] * (1 << PRECISION) + math.copysign(0.5, weights[tap]))


@helper
def _turn_strip(memory: Pixels, at: int, stride: int, rows: int, width: int, out: Pixels) -> None:
    """Transposes a strip of rows, so that each of its `width` columns is one vector of `out`."""
    if width < SPAN:
        for row in range(min(rows, VECTOR)):
            for x in range(width):
                out[x * VECTOR + row] = memory[at + row * stride + x]
        return
    for start in range(0, width, SPAN):
        x = min(start, width - SPAN)
        rows_to_columns(memory, at + x, stride, rows, out, x * VECTOR)


@helper
def _convolve_strip(
    strip: Pixels, firsts: Integers, weights: Pixels, taps: int, channels: int, out: Pixels
) -> None:
    pixel, left = channels * VECTOR, min(firsts[0], firsts[-1])
    if channels == 3:
        for x in range(len(firsts)):
            at = (firsts[x] - left) * _WIDE
            convolve_three(strip, at, _WIDE, weights, x * taps, taps, out, x * _WIDE)
        return
    for x in range(len(firsts)):
        for channel in range(0, pixel, VECTOR):
            at = (firsts[x] - left) * pixel + channel
            convolve_one(strip, at, pixel, weights, x * taps, taps, out, x * pixel + channel)


@helper
def _horizontal(
    source: Pixels, stride: int, rows: int, width: int, channels: int,
    firsts: Integers, weights: Pixels, taps: int, strips: Pixels, out: Pixels,
) -> None:  # fmt: skip
    """Resamples `rows` of `width` bytes into `out`, which has room for whole strips."""
    for y in range(0, rows, VECTOR):
        _turn_strip(source, y * stride, stride, rows - y, width, strips[0])
        for row in range(y + VECTOR, min(y + 2 * VECTOR, rows)):
            for x in range(0, width, 64):
                prefetch(source, row * stride + x)
        _convolve_strip(strips[0], firsts, weights, taps, channels, strips[1])
        for x in range(0, out.shape[1], SPAN):
            columns_to_rows(strips[1], x * VECTOR, out, y * out.shape[1] + x, out.shape[1])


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
    """Resamples vertically into the first `width` bytes of each row of `out`."""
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
def _starts_vertically(window: Integers, reduction: int) -> bool:
    """Whether Pillow does the vertical pass first. It matters, since that pass rounds to bytes."""
    rows_lost = window[EXTENT, 0] - window[SCALED, 0] * reduction
    columns_lost = window[EXTENT, 1] - window[SCALED, 1] * reduction
    return bool(rows_lost > max(2 * columns_lost, 0))


@allocating
def buffers_for(
    memory_size: int, layouts: Integers, channels: int, windows: Integers, radius: int, out: Pixels
) -> Any:
    """Allocates the buffers in which `resample_patch` can work on any of these patches."""
    height, width = out.shape[1], out.shape[2] // channels
    line = -(-out.shape[2] // SPAN) * SPAN
    tallest, widest, most = largest(
        memory_size, layouts, channels, windows, radius, (height, width)
    )
    firsts = np.empty(height, np.int64), np.empty(width, np.int64)
    exact, weights = np.empty(most, np.float64), np.empty((2, most), np.int32)
    strips = np.empty((2, max(widest * channels, line) * VECTOR), np.uint8)
    narrowed = np.empty((max(tallest, height) + VECTOR, line), np.uint8)
    return firsts, exact, weights, strips, narrowed, np.empty((height, widest * channels), np.uint8)


@helper
def resample_patch(
    memory: Pixels, layout: Integers, channels: int, window: Integers, radius: int, out: Pixels,
    buffers: Any,
) -> None:  # fmt: skip
    """Resamples one patch in `memory` into `out`."""
    (ys, xs), exact, weights, strips, narrowed, lowered = buffers
    y_taps = find_taps(radius, window, layout, 0, ys, exact)
    _to_fixed_point(exact, len(ys) * y_taps, weights[0])
    x_taps = find_taps(radius, window, layout, 1, xs, exact)
    _to_fixed_point(exact, len(xs) * x_taps, weights[1])
    top, left, stride = min(ys[0], ys[-1]), min(xs[0], xs[-1]), layout[STRIDE]
    source = memory[layout[START] + top * stride + left * channels :]
    tall, wide = abs(ys[-1] - ys[0]) + y_taps, (abs(xs[-1] - xs[0]) + x_taps) * channels
    starts_vertically = _starts_vertically(window, layout[REDUCTION])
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


# The types of the arguments of `resample_bytes`, from `layouts` on.
RESAMPLING_TYPES = reads(int64, 2), int64, reads(int64, 3), int64, writes(uint8, 3), reads(int64)


@kernel(reads(uint8), *RESAMPLING_TYPES)
def resample_bytes(
    memory: Pixels, layouts: Integers, channels: int, windows: Integers, radius: int,
    out: Pixels, rows: Integers,
) -> None:  # fmt: skip
    """Resamples patch `i` of `memory` into `out[rows[i]]`, for every `i`.

    `out` is a batch of images with their width and channels merged into one axis.
    """
    buffers = buffers_for(len(memory), layouts, channels, windows, radius, out)
    for i in range(len(layouts)):
        resample_patch(memory, layouts[i], channels, windows[i], radius, out[rows[i]], buffers)
