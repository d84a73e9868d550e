"""For kernels: steps over a scan's Huffman codes, without decoding any coefficient but the DC.

`bits` is scan data without its stuffed zeros, followed by `SLACK` bytes of anything. A `position`
counts bits in it, and is -1 where the data does not parse.
"""

from __future__ import annotations

import numpy as np
import numpy.typing as npt
from numba.cpython.unsafe.numbers import trailing_zeros

from jaxdata.imaging.jpeg.header import Header
from jaxdata.keys import Integers
from jaxdata.system.blobs import Bytes
from jaxdata.system.kernels import helper, inlined
from jaxdata.system.words import load_64, load_big_endian, store_64

SLACK = 320  # more than one block can take, since positions are checked between blocks
DC_LIMIT = 2048

# A table is looked up by the next `_AHEAD` bits. An entry's top two bytes are the coefficients that
# one symbol covers (for DC, its value's bits), and the bits that it takes with its value. The low
# two are the same for that symbol with the next, where both codes are in view. Longer codes have
# the entry 0, and are found through each length's last code, its symbol's number, and its entry.
Tables = npt.NDArray[np.uint32]  # two rows for each component: DC and AC
_AHEAD = 11
_LIMITS, _NUMBERS, _ENTRIES = (1 << _AHEAD) + np.array([0, 17, 34])
TABLES_SHAPE = (6, int(_ENTRIES) + 256)

_END_OF_BLOCK, _NO_CODE = 128, 255  # in place of a count of coefficients
_ONES, _HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)


@inlined
def bytes_before_ff(word: np.uint64) -> int:
    """How many of a little-endian word's bytes come before its first 0xFF; 8 without one."""
    found = (~word - _ONES) & word & _HIGH_BITS
    return int(np.int64(trailing_zeros(found)) >> 3) if found else 8


@helper
def unstuff(data: Bytes, at: int, end: int, bits: Bytes, filled: int) -> tuple[int, int]:
    """Copies up to `end` or the next marker, and returns both new positions."""
    end = min(end, at + len(bits) - SLACK - filled)
    while at < end:
        if at + 8 <= end:
            word = load_64(data, at)
            store_64(bits, filled, word)
            plain = bytes_before_ff(word)
            if plain == 8:
                at, filled = at + 8, filled + 8
                continue
            at, filled = at + plain, filled + plain
        bits[filled] = byte = data[at]
        if byte == 0xFF and (at + 1 == len(data) or data[at + 1]):
            break
        at, filled = at + 1 + (byte == 0xFF), filled + 1
    return at, filled


@helper
def _build_table(data: Bytes, start: int, is_ac: bool, table: Tables) -> bool:
    code, number, filled = 0, 0, 0
    for length in range(1, 17):
        for _ in range(data[start + length - 1]):
            symbol = data[start + 16 + number]
            if code + 1 >= 1 << length or (symbol > 15 and not is_ac):  # all ones is no code
                return False
            size = symbol & 15
            covered = (symbol >> 4) + 1 if size or symbol == 0xF0 else _END_OF_BLOCK
            entry = (length + size | (covered if is_ac else size) << 8) * 0x10001
            table[_ENTRIES + number] = entry
            if length <= _AHEAD:
                for ahead in range(np.uint64(filled), np.uint64(code + 1 << _AHEAD - length)):
                    table[ahead] = entry
                filled = code + 1 << _AHEAD - length
            code, number = code + 1, number + 1
        table[_LIMITS + length], table[_NUMBERS + length] = code, number
        code <<= 1
    for ahead in range(filled, 1 << _AHEAD):
        table[ahead] = 0
    if is_ac:
        _pair_symbols(data, start, table)
    return True


@helper
def _pair_symbols(data: Bytes, start: int, table: Tables) -> None:
    """Lets one look-up step over two short symbols, which nearly halves the look-ups."""
    ahead = 0
    while ahead < 1 << _AHEAD and table[ahead]:
        first = int(np.int64(table[ahead])) & 0xFFFF
        room = _AHEAD - (first & 255)
        if room <= 0 or first >> 8 == _END_OF_BLOCK:
            ahead += 1
            continue
        # The second codes that fit lie in order, as they do in the whole table.
        at, number = ahead, 0
        for length in range(1, room + 1):
            for _ in range(data[start + length - 1]):
                entry = first << 16 | first + (table[_ENTRIES + number] & 0xFFFF)
                for same in range(np.uint64(at), np.uint64(at + (1 << room - length))):
                    table[same] = entry
                at, number = at + (1 << room - length), number + 1
        ahead += 1 << room


@helper
def build_tables(data: Bytes, header: Header, tables: Tables) -> bool:
    for row in range(2 * header.components):
        starts = header.ac_table if row & 1 else header.dc_table
        if row >= 2 and starts[row // 2] == starts[row // 2 - 1]:
            for entry in range(tables.shape[1]):
                tables[row, entry] = tables[row - 2, entry]
        elif not _build_table(data, starts[row // 2], row & 1 == 1, tables[row]):
            return False
    return True


@inlined
def peek(bits: Bytes, position: int) -> np.uint64:
    """At least 57 bits from `position`, at the top of a word."""
    return np.uint64(load_big_endian(bits, position >> 3) << np.uint64(position & 7))


@inlined
def _look_up(table: Tables, word: np.uint64) -> int:
    entry = table[word >> np.uint64(64 - _AHEAD)]
    if entry:
        return int(np.int64(entry))
    for length in range(_AHEAD + 1, 17):
        short = table[_LIMITS + length] - np.int64(word >> np.uint64(64 - length))
        if short > 0:
            return int(np.int64(table[_ENTRIES + table[_NUMBERS + length] - short]))
    return _NO_CODE * 0x1000100


@inlined
def read_dc(bits: Bytes, position: int, table: Tables) -> tuple[int, int]:
    """The position after a block's DC difference, and that difference: huge if there is none."""
    word = peek(bits, position)
    entry = _look_up(table, word)
    taken, size = entry & 63, entry >> 8 & 255
    if size == _NO_CODE:
        return position, 4 * DC_LIMIT
    value = int(np.int64(word >> np.uint64(64 - taken))) & (1 << size) - 1
    is_negative = value < (1 << size) >> 1
    return position + taken, value - is_negative * ((1 << size) - 1)


@inlined
def skip_ac(bits: Bytes, position: int, table: Tables) -> int:
    """The position after a block's other coefficients."""
    word, covered = peek(bits, position), 1
    while covered < 64:
        entry = _look_up(table, word)
        if covered + (entry >> 24) >= 64:  # any second symbol belongs to the next block
            position, covered = position + (entry >> 16 & 63), covered + (entry >> 24)
            break
        # Loading from the old position lets the load run beside the look-up.
        word = peek(bits, position) << np.uint64(entry & 63)
        position, covered = position + (entry & 63), covered + (entry >> 8 & 255)
    return position if covered == 64 or _END_OF_BLOCK < covered <= _NO_CODE else -1


@helper
def skip_mcus(
    bits: Bytes, position: int, limit: int, count: int, header: Header, tables: Tables, dc: Integers
) -> int:
    """The position after `count` MCUs, at most `limit`. `dc` follows each component's predictor."""
    if not 0 <= position <= limit:
        return -1
    for _ in range(count):
        for c in range(header.components):
            dc_table, ac_table = tables[2 * c], tables[2 * c + 1]
            for _ in range(header.blocks[c]):
                position, difference = read_dc(bits, position, dc_table)
                position = skip_ac(bits, position, ac_table)
                dc[c] += difference
                if not (0 <= position <= limit and -DC_LIMIT <= dc[c] < DC_LIMIT):
                    return -1
    return position
