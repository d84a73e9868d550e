"""Which pixels of a patch each resampled one is made of, and with what weights."""

from __future__ import annotations

import math

from jaxdata.imaging.pixels import Pixels
from jaxdata.keys import Integers
from jaxdata.system.kernels import helper, inlined

# `radius` names the filter by how far it reaches: 0 is nearest, 1 bilinear and 2 bicubic.
# A `cut` is one image's row of `Renderer._cuts`, and a `layout` its row of `Patches.layout`.


@inlined
def _filter(radius: int, x: float) -> float:
    if x >= radius:
        return 0.0
    if radius == 1:
        return 1.0 - x
    return (1.5 * x - 2.5) * x * x + 1 if x < 1 else (((x - 5) * x + 8) * x - 4) * -0.5


@inlined
def _most_taps(radius: int, cut: Integers, layout: Integers, axis: int) -> int:
    scale = cut[1, axis] / cut[2, axis] / layout[6]
    return int(min(max(math.ceil(2 * radius * max(scale, 1.0)), 1), layout[2 + axis]))


@helper
def find_taps(
    radius: int, cut: Integers, layout: Integers, axis: int, firsts: Integers, weights: Pixels
) -> int:
    """For each pixel of the result, its first pixel in the patch and a fixed number of weights.

    Returns that number. All of those pixels lie inside the patch, whatever `cut` says.
    """
    origin, extent, scaled, offset = cut[0, axis], cut[1, axis], cut[2, axis], cut[3, axis]
    length, reduction, taps = layout[2 + axis], layout[6], _most_taps(radius, cut, layout, axis)
    # Whole pixels stay out of the floats, so that no rounding depends on where the patch starts.
    base, rest = divmod(origin - layout[4 + axis], reduction)
    shift, scale = rest / reduction, extent / scaled / reduction
    lowest, highest = max(-base, 0), min(-(-(rest + extent) // reduction), length - base)
    support, inverse = radius * max(scale, 1.0), 1.0 / max(scale, 1.0)
    nearest = shift + 0.5 * scale
    for _ in range(offset if radius == 0 else 0):
        nearest += scale  # Pillow sums its steps, which decides ties
    for pixel in range(len(firsts)):
        place = len(firsts) - 1 - pixel if cut[4, axis] else pixel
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
    room: int, layouts: Integers, channels: int, cuts: Integers, radius: int, size: tuple[int, int]
) -> tuple[int, int, int]:
    """The most rows, columns and weights that any patch needs. All must lie within `room`."""
    tallest = widest = most = 0
    for i in range(len(layouts)):
        start, stride, height, width = layouts[i, 0], layouts[i, 1], layouts[i, 2], layouts[i, 3]
        end = start + (height - 1) * stride + width * channels
        if min(start, stride, height - 1, width - 1) < 0 or end > room:
            raise ValueError("a patch lies outside its memory")
        tallest, widest = max(tallest, height), max(widest, width)
        for axis in range(2):
            most = max(most, _most_taps(radius, cuts[i], layouts[i], axis) * size[axis])
    return tallest, widest, most
