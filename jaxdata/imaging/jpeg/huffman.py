"""The Huffman loop, which steps four streams in turn.

One stream is a chain of look-ups that each wait for the last, and of branches that cannot be
predicted. Here a step has one branch, which is rarely taken, and four chains keep the core busy.

The loop checks no bounds, and needs none. Every step moves on by a coefficient or more, so a lane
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
    """At least 57 bits from `position`, at the top of a word."""
    return bits.load(position >> 3, bits=64).swapped_bytes() << (position & 7)


def _part_of_entry(byte: int, bits: int, *, signed: bool) -> Any:
    """Loading each part takes fewer instructions than shifting it out of the whole."""

    def load(tables: Memory, at: Vector) -> Vector:
        return tables.load(at, bits=bits, skipped=byte).resized(64, signed=signed)

    return vector_code(load)


_taken, _zeros = _part_of_entry(0, 8, signed=True), _part_of_entry(1, 8, signed=False)
_offset = _part_of_entry(2, 16, signed=False)


@inlined
def _step(space: Record, position: int, k: int, notes_ends: bool) -> tuple[int, int, bool]:
    """One symbol, DC or AC, for coefficient `k` or a later one. It says if there was no code."""
    word = _peek(space.bits, position)
    table = get_unsigned(space.choices, k)
    entry = table + top_bits(word, 64 - AHEAD)
    if not is_rarely_zero(_taken(space.tables, entry)):
        return _take(space, entry, word, position, k, notes_ends)
    entry = long_entry(space, table, word)
    if _taken(space.tables, entry) == 0:
        return position, k, True
    return _take(space, entry, word, position, k, notes_ends)


@inlined
def _take(
    space: Record, entry: int, word: int, position: int, k: int, notes_ends: bool
) -> tuple[int, int, bool]:
    taken = _taken(space.tables, entry)
    # libjpeg too lets a run that passes the block's end stop there.
    k = min(k + _zeros(space.tables, entry), k | 63)
    put(space.coefficients, k, top_bits(word, taken) + _offset(space.tables, entry))
    position -= taken
    if notes_ends:
        put(space.block_ends, k >> 6, position)
    return position, k + 1, False


def _loop(notes_ends: bool) -> Any:
    def run(space: Record, lanes: Any) -> int:
        """Steps until a lane finds no code, as at its chunk's end, and returns its number."""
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


run_lanes, run_lanes_noting_ends = _loop(False), _loop(True)
