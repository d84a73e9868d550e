"""The Huffman loop, which steps four streams in turn.

Decoding one stream is a chain of look-ups that each wait for the last, and of branches that cannot
be predicted. Here a step has one branch, which is rarely taken, and four independent chains keep
the core busy. DC and AC symbols take the same step, since `choices` names the table for every
coefficient.

The loop needs no bounds checks. Every symbol advances by at least one coefficient, so a lane
reaches the end of its chunk, and has by then read at most `CHUNK_BYTES`.
"""

from __future__ import annotations

from typing import Any

from jaxdata.imaging.jpeg.tables import long_entry
from jaxdata.imaging.jpeg.workspace import AHEAD, Record
from jaxdata.system.kernels import helper, inlined
from jaxdata.system.simd import (
    Memory,
    Vector,
    get_unsigned,
    is_rarely_zero,
    put,
    top_bits,
    vector_code,
)


@vector_code
def _peek(bits: Memory, position: Vector) -> Vector:
    """A word whose top 57 bits or more are the scan's bits from `position` on."""
    return bits.load(position >> 3, bits=64).swapped_bytes() << (position & 7)


def _part_of_entry(byte: int, bits: int, *, signed: bool) -> Any:
    """A function that loads one field of a table's entry, which `tables` describes.

    Loading each field takes fewer instructions than shifting it out of the whole entry.
    """

    def load(tables: Memory, at: Vector) -> Vector:
        return tables.load(at, bits=bits, skipped=byte).resized(64, signed=signed)

    return vector_code(load)


_minus_bits, _zeros = _part_of_entry(0, 8, signed=True), _part_of_entry(1, 8, signed=False)
_offset = _part_of_entry(2, 16, signed=False)


@inlined
def _step(space: Record, position: int, k: int, notes_ends: bool) -> tuple[int, int, bool]:
    """Decodes the symbol that starts at bit `position`, with `k` as the next coefficient.

    Returns the new `position` and `k`, and whether the lane has stopped because no code matched.
    With a skip table, it passes several symbols, and stores a meaningless coefficient.
    """
    word = _peek(space.bits, position)
    table = 2 * get_unsigned(space.choices, k)
    entry = table + top_bits(word, 64 - AHEAD)
    if not is_rarely_zero(_minus_bits(space.tables, entry)):
        return _apply_entry(space, entry, word, position, k, notes_ends)
    entry = long_entry(space, table, word)
    if _minus_bits(space.tables, entry) == 0:
        return position, k, True
    return _apply_entry(space, entry, word, position, k, notes_ends)


@inlined
def _apply_entry(
    space: Record, entry: int, word: int, position: int, k: int, notes_ends: bool
) -> tuple[int, int, bool]:
    """Skips the zeros of a symbol and stores its coefficient. Returns what `_step` does."""
    minus_bits = _minus_bits(space.tables, entry)
    # A run of zeros that passes the block's end stops there, as in libjpeg.
    k = min(k + _zeros(space.tables, entry), k | 63)
    # Shifts count modulo 64, so this keeps the top `-minus_bits` bits: the code and the value.
    put(space.coefficients, k, top_bits(word, minus_bits) + _offset(space.tables, entry))
    position -= minus_bits
    if notes_ends:
        put(space.block_ends, k >> 6, position)
    return position, k + 1, False


def _loop(notes_ends: bool) -> Any:
    def run(space: Record, lanes: Any) -> int:
        """Steps all lanes until one stops, as at its chunk's end, and returns its number."""
        a, b, c, d = lanes[0], lanes[1], lanes[2], lanes[3]
        at_a, at_b, at_c, at_d = a.position, b.position, c.position, d.position
        k_a, k_b, k_c, k_d = a.coefficient, b.coefficient, c.coefficient, d.coefficient
        while True:
            number, (at_a, k_a, has_stopped) = 0, _step(space, at_a, k_a, notes_ends)
            if has_stopped:
                break
            number, (at_b, k_b, has_stopped) = 1, _step(space, at_b, k_b, notes_ends)
            if has_stopped:
                break
            number, (at_c, k_c, has_stopped) = 2, _step(space, at_c, k_c, notes_ends)
            if has_stopped:
                break
            number, (at_d, k_d, has_stopped) = 3, _step(space, at_d, k_d, notes_ends)
            if has_stopped:
                break
        a.position, b.position, c.position, d.position = at_a, at_b, at_c, at_d
        a.coefficient, b.coefficient, c.coefficient, d.coefficient = k_a, k_b, k_c, k_d
        return number

    return helper(run)


# Writing marks needs the position at which each block ends.
run_lanes, run_lanes_noting_ends = _loop(False), _loop(True)
