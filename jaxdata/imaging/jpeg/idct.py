"""libjpeg's integer inverse DCTs, to blocks of 8, 4, 2 or 1 samples a side, for 16 blocks at once.

Each element of a vector belongs to a different block, so both passes are plain arithmetic.
libjpeg's own vector and scalar code overflow in different ways, so an image with a block that comes
near to overflowing is left to libjpeg. In practice only damaged files have such blocks.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from jaxdata.imaging.jpeg.workspace import GROUP, Record
from jaxdata.system.blobs import Bytes
from jaxdata.system.kernels import helper
from jaxdata.system.simd import (
    Flag,
    Memory,
    Vector,
    get,
    interleaved,
    packed,
    vector_code,
    weighed,
)

# Each coefficient's position in row-major order, listed in zigzag order.
_NATURAL = sorted(range(64), key=lambda i: (d := i // 8 + i % 8, i // 8 if d % 2 else i % 8))

_SAFE_COLUMN = 1 << 12  # if a column's magnitudes sum to less, 16 bits hold its results
_SAFE_LEVEL = 1 << 9  # how far from mid-grey a sample may lie before it is clamped

# A pass is a matrix: libjpeg's butterflies, multiplied out. Each row has the weights of the eight
# inputs for one output. The mirrored output has the odd inputs' weights negated.
_WEIGHTS = {
    8: [
        [8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260],
        [8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436],
        [8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633],
        [8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363],
    ],
    4: [
        [16384, 20995, 15137, 7373, 0, -4926, -6270, -4176],
        [16384, 8697, -15137, -17799, 0, 11893, 6270, -1730],
    ],
    2: [[32768, 29692, 0, -10426, 0, 6967, 0, -5906]],
}


def _shift(size: int, at_full_size: int) -> int:
    """The bits that a pass drops, which is one more for each halving of the block's size."""
    return at_full_size + (8 // size).bit_length() - 1


def _pass(inputs: list[Vector], size: int, shift: int) -> list[Vector]:
    """A one-dimensional inverse DCT, from eight inputs of 16 bits to `size` outputs of 16 bits.

    The inputs are weighed in pairs, whose products are summed in 32 bits.
    """

    def term(half: int, row: list[int], a: int, b: int) -> Vector:
        # LLVM merges the terms that are equal, but does not see that one is minus another.
        sign = 1 if 0 <= row[a] < 1 << 15 else -1
        product = weighed(interleaved(inputs[a], inputs[b])[half], sign * row[a], sign * row[b])
        return product if sign > 0 else product.like(0) - product

    halves = []
    for half in range(2):
        rising, falling = [], []
        for row in _WEIGHTS[size]:
            even = term(half, row, 0, 4) + (1 << shift - 1) + term(half, row, 2, 6)
            odd = term(half, row, 1, 3) + term(half, row, 5, 7)
            rising.append(even + odd >> shift)
            falling.append(even - odd >> shift)
        halves.append(rising + falling[::-1])
    return [packed(lower, upper) for lower, upper in zip(*halves, strict=True)]


def _transposed(rows: list[Vector]) -> list[Vector]:
    """Transposes the squares of 8x8 elements of 16 bits that lie side by side in `rows`."""
    for group in (1, 2, 4):
        firsts = [row for row in range(8) if not row & group]
        rows = [both for row in firsts for both in interleaved(rows[row], rows[row + group], group)]
    return rows


@vector_code
def _gather(
    coefficients: Memory, quantisers: Memory, jobs: Memory, first: Vector, to: Vector, out: Memory
) -> None:
    """Dequantises eight jobs' blocks into `out`, which has one vector for each coefficient.

    The blocks become the eight elements from `to` on.
    """
    places = [(jobs.load(first + 3 * n), jobs.load(first + 3 * n + 1)) for n in range(8)]
    for k in (0, 32):
        rows = [coefficients.load(at + k, 32) * quantisers.load(by + k, 32) for at, by in places]
        for number, columns in enumerate(_transposed(rows)):
            for start in range(0, 32, 8):
                column = columns.picked(range(start, start + 8))
                out.store(to + _NATURAL[k + start + number] * GROUP, column)


def _transformer(size: int) -> Any:
    """A function that transforms the gathered blocks into squares of `size` in the planes.

    That function, and each of its passes, returns whether any block may overflow.
    """
    first_shift, second_shift = _shift(size, 11), _shift(size, 18)

    @vector_code
    def first_pass(gathered: Memory, x: Vector, sums: Memory) -> Flag:
        """Transforms column `x` of each block."""
        inputs = [gathered.load((x + 8 * y) * GROUP, GROUP) for y in range(8)]
        for y, output in enumerate(_pass(inputs, size, first_shift)):
            sums.store((x + 8 * y) * GROUP, output)
        total = functools.reduce(Vector.saturated_sum, map(abs, inputs))
        return (total & -_SAFE_COLUMN).compared("!=", 0).any()

    @vector_code
    def second_pass(sums: Memory, y: Vector, rows: Memory) -> Flag:
        """Transforms row `y` of each block, and stores its samples as one word."""
        levels = _pass(
            [sums.load((y * 8 + x) * GROUP, GROUP) for x in range(8)], size, second_shift
        )
        padded = levels + levels[:1] * (8 - size)
        # Each half of these vectors has column x of eight blocks, and then their column x + 4.
        a, b, c, d = (packed(padded[x], padded[x + 4]) ^ -128 for x in range(4))
        pairs = [[both.viewed(16) for both in interleaved(*two)] for two in ((a, b), (c, d))]
        left, right = (interleaved(pairs[0][side], pairs[1][side]) for side in range(2))
        for number in range(4):
            words = interleaved(left[number // 2], right[number // 2], 2)[number % 2]
            rows.store(y * GROUP + 4 * number, words)
        every = functools.reduce(operator.or_, map(abs, levels))
        return (every & -_SAFE_LEVEL).compared("!=", 0).any()

    @vector_code
    def scatter(rows: Memory, block: Vector, planes: Memory, to: Vector, stride: Vector) -> None:
        planes.prefetch(to + 64 + stride * (to >> 3 & size - 1))  # each block another row
        word = (block & 6) * 2 + (block >> 3) * 2 + (block & 1)  # as `second_pass` leaves them
        for y in range(size):
            planes.store(to + stride * y, rows.load(word + y * GROUP).resized(8 * size))

    def transform(space: Record, first: int, count: int, planes: Bytes, stride: int) -> bool:
        may_overflow = False
        for x in range(8):
            may_overflow |= first_pass(space.gathered, x, space.sums)
        for y in range(size):
            may_overflow |= second_pass(space.sums, y, space.rows)
        for block in range(count):
            scatter(space.rows, block, planes, get(space.jobs, first + 3 * block + 2), stride)
        return may_overflow

    return helper(transform)


_to_8, _to_4, _to_2 = map(_transformer, (8, 4, 2))


@helper
def transform_blocks(
    space: Record, start: int, end: int, size: int, planes: Bytes, stride: int
) -> bool:
    """Transforms the blocks of the jobs from `start` to `end`. Returns whether any may overflow."""
    jobs, may_overflow = space.jobs, False
    if size == 1:
        for job in range(start, end, 3):
            dc = np.int64(space.coefficients[jobs[job]]) * space.quantisers[jobs[job + 1]]
            may_overflow |= not -_SAFE_LEVEL <= dc + 4 >> 3 < _SAFE_LEVEL
            planes[jobs[job + 2]] = min(max((dc + 4 >> 3) + 128, 0), 255)
        return may_overflow
    for spare in range(end, end + (start - end) % (3 * GROUP)):  # pad a group with the last job
        jobs[spare] = jobs[spare - 3]
    for first in range(start, end, 3 * GROUP):
        for block in range(0, GROUP, 8):
            job = first + 3 * block
            _gather(space.coefficients, space.quantisers, jobs, job, block, space.gathered)
        count = min((end - first) // 3, GROUP)
        if size == 8:
            may_overflow |= _to_8(space, first, count, planes, stride)
        elif size == 4:
            may_overflow |= _to_4(space, first, count, planes, stride)
        else:
            may_overflow |= _to_2(space, first, count, planes, stride)
    return may_overflow
