"""The resampling filters' taps: which pixels of a patch make each result, and with what weights.

Kernels know a filter by its `radius`: 0 is nearest, 1 is bilinear and 2 is bicubic. They get a
`Window` as `windows`, an array of shape (images, 5, 2).
"""

from __future__ import annotations

import math

from jaxdata.imaging.pixels import Pixels
from jaxdata.keys import Integers
from jaxdata.system.kernels import helper, inlined

# The rows of an image's `window`, which has a column for each axis.
ORIGIN, EXTENT, SCALED, OFFSET, FLIP = range(5)
# The entries of a patch's `layout`, which is its row of `Patches.layout`.
START, STRIDE, HEIGHT, WIDTH, TOP, LEFT, REDUCTION = range(7)


@inlined
def _filter(radius: int, x: float) -> float:
    if x >= radius:
        return 0.0
    if radius == 1:
        return 1.0 - x
    return (1.5 * x - 2.5) * x * x + 1 if x < 1 else (((x - 5) * x + 8) * x - 4) * -0.5


@inlined
def _most_taps(radius: int, window: Integers, layout: Integers, axis: int) -> int:
    scale = window[EXTENT, axis] / window[SCALED, axis] / layout[REDUCTION]
    return int(min(max(math.ceil(2 * radius * max(scale, 1.0)), 1), layout[HEIGHT + axis]))


@helper
def find_taps(
    radius: int, window: Integers, layout: Integers, axis: int, firsts: Integers, weights: Pixels
) -> int:
    """Computes the taps along one axis, and returns how many each pixel of the result has.

    `firsts` gets each result pixel's first pixel in the patch, and `weights` gets its weights. All
    taps lie inside the patch, whatever `window` says.
    """
    origin, extent = window[ORIGIN, axis], window[EXTENT, axis]
    scaled, offset = window[SCALED, axis], window[OFFSET, axis]
    length, reduction = layout[HEIGHT + axis], layout[REDUCTION]
    taps = _most_taps(radius, window, layout, axis)
    # Whole pixels stay out of the floats, so that no rounding depends on where the patch starts.
    base, rest = divmod(origin - layout[TOP + axis], reduction)
    shift, scale = rest / reduction, extent / scaled / reduction
    lowest, highest = max(-base, 0), min(-(-(rest + extent) // reduction), length - base)
    support, inverse = radius * max(scale, 1.0), 1.0 / max(scale, 1.0)
    nearest = shift + 0.5 * scale
    for _ in range(offset if radius == 0 else 0):
        nearest += scale  # Pillow sums its steps, which decides ties
    for pixel in range(len(firsts)):
        place = len(firsts) - 1 - pixel if window[FLIP, axis] else pixel
        center = shift + (offset + pixel + 0.5) * scale
        low = max(int(center - support + 0.5) if radius else int(nearest), lowest)
        high = min(int(center + support + 0.5), highest)
        first = min(base + low, length - taps)
        firsts[place], total = first, 0.0
        nearest += scale
        for tap in range(taps):
            x = first - base + tap
            weight = _filter(radius, abs((x - center + 0.5) * inverse)) if low <= x < high else 0.0
            weights[place * taps + tap] = weight
            total += weight
        for tap in range(place * taps, (place + 1) * taps):
            weights[tap] = weights[tap] / total if total else 1.0 / taps  # nearest has no curve
    return taps


@helper
def largest(
    memory_size: int,
    layouts: Integers,
    channels: int,
    windows: Integers,
    radius: int,
    size: tuple[int, int],
) -> tuple[int, int, int]:
    """The most rows, columns and weights that any patch needs.

    It also checks that every patch lies inside its memory, which the resamplers rely on.
    """
    tallest = widest = most = 0
    for i in range(len(layouts)):
        start, stride = layouts[i, START], layouts[i, STRIDE]
        height, width = layouts[i, HEIGHT], layouts[i, WIDTH]
        end = start + (height - 1) * stride + width * channels
        if min(start, stride, height - 1, width - 1) < 0 or end > memory_size:
            raise ValueError("a patch lies outside its memory")
        tallest, widest = max(tallest, height), max(widest, width)
        for axis in range(2):
            most = max(most, _most_taps(radius, windows[i], layouts[i], axis) * size[axis])
    return tallest, widest, most
