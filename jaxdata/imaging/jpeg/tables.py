"""An image's Huffman tables and quantisers, as the decoder looks them up.

A table's entry says all about one symbol. Its low byte is minus the bits that the code and the
value take, and the next is the zeros that come first. The top half, added to those bits as a
number, gives the value. The entry of a code too long for a look-up is 0.
"""

from __future__ import annotations

from jaxdata.imaging.jpeg.header import Header
from jaxdata.imaging.jpeg.workspace import (
    AHEAD,
    CHUNK,
    IDLE,
    IDLE_TABLE,
    LANE_COEFFICIENTS,
    STOP_TABLE,
    TABLE,
    Record,
)
from jaxdata.system.blobs import Bytes
from jaxdata.system.kernels import helper, inlined
from jaxdata.system.simd import fill, get, get_unsigned, put, top_bits

# After the entries: for each length, the code past its last and that one's number; then symbols.
_LIMITS, _NUMBERS, _SYMBOLS = ((1 << AHEAD) + start for start in (0, 20, 40))
_LONG_ENTRY = TABLE - 1
_IS_DC = 256  # added to a symbol
_SIXTEEN_ZEROS = 0xF0
_EMPTY_STEP = 255  # an entry that takes one bit


@inlined
def _entry(code: int, length: int, symbol: int, is_positive: bool) -> int:
    size, zeros = symbol & 15, symbol >> 4 & 15
    if size == 0 and symbol != _SIXTEEN_ZEROS and symbol < _IS_DC:
        zeros = 63  # the end of the block, which writes a zero to its last coefficient
    offset = -(code << size) - (0 if is_positive else (1 << size) - 1)
    return -(length + size) & 255 | zeros << 8 | offset << 16


@inlined
def long_entry(space: Record, table: int, word: int) -> int:
    """Makes an entry for the code at the top of `word`, if there is one, and returns its place."""
    for length in range(AHEAD, 17):
        code = top_bits(word, 64 - length)
        short = get(space.tables, table + _LIMITS + length) - code
        if short > 0:
            number = get(space.tables, table + _NUMBERS + length) - short
            symbol = get(space.tables, table + _SYMBOLS + number)
            put(space.tables, table + _LONG_ENTRY, _entry(code, length, symbol, word << length < 0))
            return table + _LONG_ENTRY
    return STOP_TABLE


@helper
def _build(data: Bytes, start: int, is_dc: int, space: Record, table: int) -> bool:
    """False if libjpeg would refuse the table. The header's parser has checked its length."""
    code, number, filled = 0, 0, table
    for length in range(1, 17):
        for _ in range(data[start + length - 1]):
            symbol = get_unsigned(data, start + 16 + number)
            if code + 1 >= 1 << length or (is_dc and symbol > 15):  # all ones is no code
                return False
            symbol += _IS_DC * is_dc
            space.tables[table + _SYMBOLS + number] = symbol
            if length < AHEAD:  # so the bit that gives the value's sign is in view too
                span = 1 << AHEAD - length - 1
                for sign in range(2):
                    fill(space.tables, filled, span, _entry(code, length, symbol, sign == 1))
                    filled += span
            code, number = code + 1, number + 1
        space.tables[table + _LIMITS + length] = code
        space.tables[table + _NUMBERS + length] = number
        code <<= 1
    fill(space.tables, filled, table + (1 << AHEAD) - filled, 0)
    return True


@inlined
def _first_table(slot: Record, number: int, component: int) -> int:
    """That for DC. The one for AC follows it."""
    return (6 * number + 2 * min(component, 2 - slot.shares_tables)) * TABLE


@helper
def load_tables(data: Bytes, header: Header, space: Record, slot: Record, number: int) -> bool:
    """Into the slot of that `number`."""
    dc, ac = header.dc_table, header.ac_table
    slot.shares_tables = dc[1] == dc[2] and ac[1] == ac[2]
    for c in range(header.components):
        for k in range(64):
            space.quantisers[64 * (3 * number + c) + k] = data[header.quantiser[c] + k]
        for kind in range(0 if c == 2 and slot.shares_tables else 2):
            table = _first_table(slot, number, c) + kind * TABLE
            if not _build(data, ac[c] if kind else dc[c], 1 - kind, space, table):
                return False
    return True


@helper
def choose_tables(space: Record, lane: Record, lane_number: int, slot: Record) -> None:
    """For each coefficient of a lane's chunk, the table of the symbol that would start there."""
    layout = (2 * lane.slot + slot.shares_tables) << 3 | slot.blocks
    if layout != lane.layout:
        lane.layout = layout
        for block in range(CHUNK):
            table = _first_table(slot, lane.slot, slot.component[block % slot.blocks])
            first = lane_number * LANE_COEFFICIENTS + 64 * block
            fill(space.choices, first, 64, table + TABLE)
            space.choices[first] = table


@helper
def load_fixed_tables(space: Record) -> None:
    """One without codes ends every chunk. An idle lane reads zeros, one a step."""
    fill(space.tables, STOP_TABLE, TABLE, 0)
    space.tables[IDLE_TABLE] = _EMPTY_STEP
    fill(space.choices, IDLE * LANE_COEFFICIENTS, 64 * CHUNK, IDLE_TABLE)
    for lane in range(IDLE + 1):
        space.choices[lane * LANE_COEFFICIENTS + 64 * CHUNK] = STOP_TABLE
