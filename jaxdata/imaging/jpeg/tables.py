"""Builds an image's Huffman tables and quantisation tables in the form that the decoder looks up.

A Huffman table is indexed by the scan's next `AHEAD` bits. An entry has three fields:

- Byte 0 is minus the number of bits that the code and the value after it take together.
- Byte 1 is the run of zero coefficients before the value.
- Bytes 2 and 3 are an offset. Adding it to all those bits, read as a number, cancels the code
  and extends the value's sign, which leaves the coefficient.

The entry is 0 for a code of `AHEAD` bits or more, which `long_entry` then decodes.
"""

from __future__ import annotations

from jaxdata.imaging.jpeg.header import Header
from jaxdata.imaging.jpeg.workspace import (
    AHEAD,
    BANKS,
    CHUNK,
    IDLE,
    IDLE_TABLE,
    LANE_COEFFICIENTS,
    SKIP_REACH,
    SKIPPED,
    SLOT_TABLES,
    STOP_TABLE,
    TABLE,
    Record,
)
from jaxdata.system.blobs import Bytes
from jaxdata.system.kernels import helper, inlined
from jaxdata.system.simd import fill, get, get_unsigned, put, top_bits

# For longer codes, three lists follow a table's entries: for each length, the code after its last;
# for each length, how many codes are that long or shorter; and the symbols.
_LIMITS, NUMBERS, SYMBOLS = ((1 << AHEAD) + start for start in (0, 20, 40))
_LONG_ENTRY = TABLE - 1  # where the entry of a long code is made
_IS_DC = 256  # added to a DC symbol, since its 0 does not end the block
_SIXTEEN_ZEROS = 0xF0
_EMPTY_STEP = 255  # an entry that consumes one bit and skips no coefficient


@inlined
def entry_of(code: int, length: int, symbol: int, is_positive: bool) -> int:
    size, zeros = symbol & 15, symbol >> 4 & 15
    if size == 0 and symbol != _SIXTEEN_ZEROS and symbol < _IS_DC:
        zeros = 63  # the end of the block, which writes a zero to its last coefficient
    offset = -(code << size) - (0 if is_positive else (1 << size) - 1)
    return -(length + size) & 255 | zeros << 8 | offset << 16


@inlined
def long_entry(space: Record, table: int, word: int) -> int:
    """Makes an entry for the long code at the top of `word`, and returns its position.

    If no code matches, the position is that of an entry of 0.
    """
    for length in range(AHEAD, 17):
        code = top_bits(word, 64 - length)
        short = get(space.tables, table + _LIMITS + length) - code
        if short > 0:
            number = get(space.tables, table + NUMBERS + length) - short
            symbol = get(space.tables, table + SYMBOLS + number)
            put(
                space.tables,
                table + _LONG_ENTRY,
                entry_of(code, length, symbol, word << length < 0),
            )
            return table + _LONG_ENTRY
    return STOP_TABLE


@helper
def _build(data: Bytes, start: int, is_dc: int, space: Record, table: int) -> bool:
    """Builds a table from the counts and symbols at `start`. False if libjpeg would refuse it.

    The header's parser has checked that the symbols lie inside the file.
    """
    code, number, filled = 0, 0, table
    for length in range(1, 17):
        for _ in range(data[start + length - 1]):
            symbol = get_unsigned(data, start + 16 + number)
            if code + 1 >= 1 << length or (is_dc and symbol > 15):  # all ones is no code
                return False
            symbol += _IS_DC * is_dc
            space.tables[table + SYMBOLS + number] = symbol
            if length < AHEAD:  # the index also holds the value's first bit, which gives its sign
                span = 1 << AHEAD - length - 1
                for sign in range(2):
                    fill(space.tables, filled, span, entry_of(code, length, symbol, sign == 1))
                    filled += span
            code, number = code + 1, number + 1
        space.tables[table + _LIMITS + length] = code
        space.tables[table + NUMBERS + length] = number
        code <<= 1
    fill(space.tables, filled, table + (1 << AHEAD) - filled, 0)
    return True


@inlined
def first_table(slot: Record, number: int, component: int) -> int:
    """The position of a component's DC table in slot `number`. Its other two follow."""
    return (SLOT_TABLES * number + 3 * min(component, 2 - slot.shares_tables)) * TABLE


@helper
def load_tables(data: Bytes, header: Header, space: Record, slot: Record, number: int) -> bool:
    """Loads an image's tables into slot `number`. Returns False if one is invalid."""
    dc, ac = header.dc_table, header.ac_table
    slot.shares_tables = dc[1] == dc[2] and ac[1] == ac[2]
    for c in range(header.components):
        for k in range(64):
            space.quantisers[64 * (3 * number + c) + k] = data[header.quantiser[c] + k]
        for kind in range(0 if c == 2 and slot.shares_tables else 2):
            table = first_table(slot, number, c) + kind * TABLE
            if not _build(data, ac[c] if kind else dc[c], 1 - kind, space, table):
                return False
    return True


@helper
def choose_tables(space: Record, lane: Record, lane_number: int, slot: Record) -> None:
    """Fills a lane's `choices`: a DC table at each block's start, and an AC table after it.

    Skipped chunks use the skip table, except for the last `SKIP_REACH` coefficients of a block.
    """
    key = (4 * lane.slot + 2 * slot.skips + slot.shares_tables) << 3 | slot.blocks
    if key != lane.choices_key:
        lane.choices_key = key
        for block in range(CHUNK):
            table = first_table(slot, lane.slot, slot.component[block % slot.blocks])
            first = lane_number * LANE_COEFFICIENTS + 64 * block
            _choose(space, first, 64, table + TABLE)
            _choose(space, first, 1, table)
            if slot.skips:
                first += SKIPPED * LANE_COEFFICIENTS
                _choose(space, first, 64, table + TABLE)
                _choose(space, first, 64 - SKIP_REACH, table + 2 * TABLE)
                _choose(space, first, 1, table)


@inlined
def _choose(space: Record, first: int, count: int, table: int) -> None:
    fill(space.choices, first, count, table >> 1)  # the whole position would not fit in 16 bits


@helper
def load_fixed_tables(space: Record) -> None:
    """Sets up the two tables that belong to no image.

    `STOP_TABLE` has no codes, so a lane stops on reaching it after its chunk. `IDLE_TABLE` lets a
    lane without a stream step through zero bits, one coefficient at a time.
    """
    fill(space.tables, STOP_TABLE, TABLE, 0)
    space.tables[IDLE_TABLE] = _EMPTY_STEP
    _choose(space, IDLE * LANE_COEFFICIENTS, 64 * CHUNK, IDLE_TABLE)
    for bank in range(BANKS):
        _choose(space, bank * LANE_COEFFICIENTS + 64 * CHUNK, 1, STOP_TABLE)
