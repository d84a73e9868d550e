"""The decoder's memory. Each record is one pointer to a kernel, and all its arrays have one size.

A *stream* is a stretch of one scan: a row of MCUs from a mark, or a file from its start. Each of
four *lanes* decodes one stream, a *chunk* of blocks at a time. A *slot* holds an open image.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np

from jaxdata.system.kernels import reads, writes

LANES = 4
IDLE = LANES  # the number under which a lane without a stream goes through empty steps

CHUNK = 48  # blocks, which is a whole number of MCUs of 1, 3, 4 or 6
LANE_COEFFICIENTS = 64 * (CHUNK + 1)  # the block after a chunk has no codes, and so ends it

AHEAD = 11  # bits by which a Huffman table is looked up
TABLE = (1 << AHEAD) + 320  # entries, with those that longer codes need
STOP_TABLE, IDLE_TABLE = 6 * LANES * TABLE, (6 * LANES + 1) * TABLE

# No data can make a chunk read further than this: a symbol takes 31 bits at most.
CHUNK_BYTES = CHUNK * 64 * 31 // 8 + 16
BUFFER = (1 << 16) + 320  # bytes of a lane's scan data. Not a power of two, for the caches' sake
BUFFER_FILLED = BUFFER - CHUNK_BYTES - 64

GROUP = 16  # blocks that the inverse DCT takes at once
JOBS = 3 * (CHUNK + GROUP)  # three numbers a block: its coefficients, its quantiser and its place

Record = Any


def _record(*numbers: str, **arrays: tuple[type, int]) -> np.dtype[Any]:
    fields = [(name, kind, (count,)) for name, (kind, count) in arrays.items()]
    return np.dtype([*fields, *((name, np.int64) for name in numbers)], align=True)


WORKSPACE = _record(
    coefficients=(np.int16, (LANES + 1) * LANE_COEFFICIENTS),  # in zigzag order
    choices=(np.uint16, (LANES + 1) * LANE_COEFFICIENTS),  # the table for each one's symbol
    tables=(np.int32, IDLE_TABLE + TABLE),
    quantisers=(np.int16, 3 * LANES * 64),
    gathered=(np.int16, 64 * GROUP),  # these three are the stages of the inverse DCT
    sums=(np.int16, 64 * GROUP),
    rows=(np.int64, 8 * GROUP),
    jobs=(np.int64, 2 * JOBS),
    bits=(np.uint8, (LANES + 1) * BUFFER),  # scan data without its stuffed zeros
    block_ends=(np.int32, (LANES + 1) * (CHUNK + 1)),  # places in that, for marks
)

LANE = _record(
    "slot",  # or -1
    *("position", "coefficient"),  # where the Huffman loop stands, in `bits` and `coefficients`
    *("buffer", "filled", "is_drained"),  # its bytes in `bits`, and whether no more will come
    *("at", "end"),  # the bytes of the file that are still to be copied there
    *("counted", "stored"),  # a byte in `bits`, and where the file has it
    *("mcu", "chunk", "last"),  # the chunk's first MCU, how many it has, and the stream's end
    *("chunk_start", "next_mark"),
    "layout",  # for which its `choices` were made
    dc=(np.int64, 3),
)

SLOT = _record(
    *("image", "waiting", "running", "has_failed"),  # its streams that have not started, or ended
    *("top", "left", "bottom", "right"),  # the MCUs under its window
    *("components", "blocks"),  # those that the result needs, and an MCU's in the file
    *("luma_size", "chroma_size"),  # the side of a block in pixels, once it is reduced
    *("mcu_height", "mcu_width"),  # in those pixels
    *("stride", "plane"),  # bytes of a row of samples, and of one component
    "shares_tables",  # whether its two chroma components do
    "spacing",  # of the marks that it reads, or 0
    # For each block of an MCU: its component, its place, and how that moves from MCU to MCU.
    **dict.fromkeys(("component", "place", "down", "across"), (np.int64, 6)),
)

# What the caller wants of one image.
REQUEST = _record(
    *("top", "left", "height", "width"),  # the window, in reduced pixels; it may have no rows
    *("reduction", "out"),  # and where its pixels go
    *("marks", "marks_end"),  # the marks to read, if any
    *("found", "spacing"),  # where to write marks, and how many MCUs apart; 0 for none
)

REQUESTS_TYPE = reads(numba.from_dtype(REQUEST))
STATE_TYPES = [writes(numba.from_dtype(record)) for record in (WORKSPACE, LANE, SLOT)]
