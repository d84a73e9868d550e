"""Upsamples chroma as libjpeg does: each result is 3/4 of a sample and 1/4 of its neighbour."""

from __future__ import annotations

from jaxdata.system.blobs import Bytes
from jaxdata.system.kernels import helper
from jaxdata.system.simd import Memory, Vector, vector_code

_STEP = 16  # samples


@vector_code
def _smooth(planes: Memory, near: Vector, far: Vector, is_tall: Vector, to: Vector) -> None:
    def sums(shift: int) -> Vector:
        own, other = (
            planes.load(at + shift, _STEP).resized(16, signed=False) for at in (near, far)
        )
        return own * 3 + other

    this, tall = sums(0) * 3, is_tall.compared("!=", 0)
    # libjpeg rounds differently for 4:2:0 and for 4:2:2.
    even = this + sums(-1) + tall.choose(this.like(8), this.like(4)) >> 4
    odd = this + sums(1) + tall.choose(this.like(7), this.like(8)) >> 4
    planes.store(to, (even | odd << 8).viewed(8))


@helper
def upsample_row(
    planes: Bytes, near: int, far: int, count: int, is_tall: bool, is_smooth: bool, to: int
) -> None:
    """Writes `count` samples of the row at `near` to `to`, at twice the width.

    `far` is the row above or below if chroma has half the height, and otherwise the same row. Up to
    30 more bytes may be written.
    """
    if is_smooth:
        for x in range(0, count, _STEP):
            _smooth(planes, near + x, far + x, int(is_tall), to + 2 * x)
    else:
        for x in range(count):
            planes[to + 2 * x] = planes[to + 2 * x + 1] = planes[near + x]
