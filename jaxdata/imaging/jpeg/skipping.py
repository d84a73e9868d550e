"""Builds skip tables, which pass over several AC symbols in one step of the Huffman loop.

Without marks, about half of the symbols that a lane reads lie outside the region. Only their
lengths matter. So a skip table's entry stands for a run of symbols whose codes lie in its index:

- Byte 0 is minus the number of bits that they take, as in the other `tables`.
- Byte 1 is the number of coefficients that they pass, less one.
- Bytes 2 and 3 are the number of coefficients that all but the last of them pass.

Only an entry's last symbol may end its block, since a DC symbol comes next. So the others pass at
most `SKIP_REACH` coefficients, and the last coefficients of a block use the plain table.
"""

from __future__ import annotations

from jaxdata.imaging.jpeg.tables import NUMBERS, SYMBOLS, entry_of, first_table
from jaxdata.imaging.jpeg.workspace import AHEAD, SKIP_REACH, TABLE, Record
from jaxdata.system.kernels import helper, inlined
from jaxdata.system.simd import fill, get, put


@helper
def load_skip_tables(space: Record, slot: Record, number: int, components: int) -> None:
    """Derives a skip table from each AC table of slot `number`."""
    for c in range(min(components, 3 - slot.shares_tables)):
        plain = first_table(slot, number, c) + TABLE
        skip = plain + TABLE
        # What follows a symbol is in the table for a shorter index. That of w bits starts at 2^w.
        for width in range(1, AHEAD):
            _build(space, plain, width, space.shorter, 1 << width)
        _build(space, plain, AHEAD, space.tables, skip)
        for at in range(1 << AHEAD, TABLE):  # the lists for long codes
            put(space.tables, skip + at, get(space.tables, plain + at))


@inlined
def _build(space: Record, plain: int, width: int, out: Record, start: int) -> None:
    """Builds the skip table for an index of `width` bits, from the AC table at `plain`."""
    at, number = start, 0
    for length in range(1, min(width + 1, AHEAD)):
        span = 1 << width - length
        while number < get(space.tables, plain + NUMBERS + length):
            symbol = get(space.tables, plain + SYMBOLS + number)
            alone = entry_of(0, length, symbol, True) & 0xFFFF
            bits, zeros = length + (symbol & 15), alone >> 8
            if bits >= width or zeros >= SKIP_REACH:  # the end of a block counts as 63 zeros
                fill(out, at, span, alone)
            else:
                _join(space, alone, bits, 1 << width - bits, out, at, span)
            at, number = at + span, number + 1
    fill(out, at, start + (1 << width) - at, 0)


@inlined
def _join(space: Record, alone: int, bits: int, rest: int, out: Record, at: int, span: int) -> None:
    """Writes the entries for a symbol with all that can follow it, once for each of its values."""
    passed = (alone >> 8) + 1
    added = (passed << 16 | passed << 8) - bits
    for first in range(at, at + span, rest):
        for index in range(rest):
            following = get(space.shorter, rest + index)
            fits = following != 0 and (following + added) >> 16 <= SKIP_REACH
            put(out, first + index, following + added if fits else alone)
