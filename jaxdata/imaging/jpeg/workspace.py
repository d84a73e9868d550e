"""The decoder's terms, and the records in which it keeps its state.

- A *region* is the rectangle of an image's pixels that the caller wants decoded.
- A *stream* is a stretch of a scan that is decoded in order: either one row of a region's MCUs,
  from the mark before it (see `marks`), or the scan from its start.
- A *lane* decodes one stream at a time. The Huffman loop steps four lanes in turn.
- A *chunk* is the few MCUs that a lane decodes before their blocks are transformed.
- A chunk is *skipped* if it lies outside the region. It is then read faster (see `skipping`).
- A *bank* holds one chunk's coefficients. Each lane has one, and another for skipped chunks.
- A *slot* holds the state of an image that is being decoded. Several lanes may serve one slot.
- A *plane* holds one component's samples for the MCUs that cover a region.
- A *job* is a block that waits for the inverse DCT.
- An image is *clean* if libjpeg would have nothing to recover from. Others are left to libjpeg.

The state lies in NumPy records, because Numba passes a record as one pointer and knows the sizes of
its arrays when it compiles.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np

from jaxdata.system.kernels import reads, writes

LANES = 4
IDLE = LANES  # lanes without a stream step through the empty buffers of this extra lane

CHUNK = 48  # blocks in a chunk: a whole number of MCUs, which have 1, 3, 4 or 6
LANE_COEFFICIENTS = 64 * (CHUNK + 1)  # a bank: a chunk, and a block at which the lane stops
SKIPPED = LANES + 1  # added to a lane's number, gives its bank for skipped chunks
BANKS = SKIPPED + LANES

AHEAD = 11  # bits that index a Huffman table
TABLE = (1 << AHEAD) + 320  # a table's entries, and room for what longer codes need
SLOT_TABLES = 9  # for each component: DC, AC, and AC for skipped chunks
# Two fixed tables follow those of the slots. See `tables.load_fixed_tables`.
STOP_TABLE, IDLE_TABLE = SLOT_TABLES * LANES * TABLE, (SLOT_TABLES * LANES + 1) * TABLE
SKIP_REACH = 8  # coefficients that one step may pass before its last symbol

# The most that a chunk can read, whatever the data: a symbol and its value take 31 bits at most.
CHUNK_BYTES = CHUNK * 64 * 31 // 8 + 16
BUFFER = (1 << 16) + 320  # bytes of a lane's scan data. A power of two would share cache sets
BUFFER_FILLED = BUFFER - CHUNK_BYTES - 64  # a chunk that starts in the data ends in the buffer

GROUP = 16  # blocks that the inverse DCT takes at once
# The length of a list of jobs. A job is three positions: of a block's coefficients, of its
# quantisation table, and of its samples in the planes.
JOBS = 3 * (CHUNK + GROUP)

Record = Any


def _record(*numbers: str, **arrays: tuple[type, int]) -> np.dtype[Any]:
    fields = [(name, kind, (count,)) for name, (kind, count) in arrays.items()]
    return np.dtype([*fields, *((name, np.int64) for name in numbers)], align=True)


WORKSPACE = _record(
    coefficients=(np.int16, BANKS * LANE_COEFFICIENTS),  # each bank's chunk, in zigzag order
    choices=(np.uint16, BANKS * LANE_COEFFICIENTS),  # half the position of each one's Huffman table
    tables=(np.int32, IDLE_TABLE + TABLE),  # `SLOT_TABLES` for each slot
    shorter=(np.int32, 1 << AHEAD),  # scratch memory for building skip tables
    quantisers=(np.int16, 3 * LANES * 64),  # for each slot and component
    gathered=(np.int16, 64 * GROUP),  # the inverse DCT's input
    sums=(np.int16, 64 * GROUP),  # the results of its first pass
    rows=(np.int64, 8 * GROUP),  # the results of its second, with a block's row in each word
    jobs=(np.int64, 2 * JOBS),  # the second list is for chroma, if its blocks have another size
    bits=(np.uint8, (LANES + 1) * BUFFER),  # each lane's scan data, without the stuffed zeros
    block_ends=(np.int32, BANKS * (CHUNK + 1)),  # the bit of `bits` after each block
)

LANE = _record(
    "slot",  # the slot of its stream's image, or -1 if it has no stream
    *("position", "coefficient"),  # the next bit of `bits`, and the next of the `coefficients`
    *("buffer", "filled"),  # where its bytes start and end in `bits`
    "is_drained",  # whether those reach to a marker or the stream's end
    *("at", "end"),  # the range of the file that is still to be copied to `bits`
    *("counted", "stored"),  # one byte's position in `bits`, and in the file
    *("mcu", "chunk", "last"),  # the chunk's first MCU, its count of MCUs, and the stream's end
    "bank",  # that of the chunk
    "chunk_start",  # the `position` at which the chunk began
    "next_mark",  # the MCU at which to write a mark, or -1
    "choices_key",  # identifies the tables and the kind of MCU that its `choices` were made for
    dc=(np.int64, 3),  # each component's DC predictor
)

SLOT = _record(
    "image",
    *("waiting", "running"),  # how many of the image's streams have yet to start, and are in lanes
    "has_failed",
    *("top", "left", "bottom", "right"),  # the MCUs that cover the region
    "components",  # how many the result needs, which is 1 for grey
    "blocks",  # in an MCU
    *("luma_size", "chroma_size"),  # the side of a block in samples, after reduction
    *("mcu_height", "mcu_width"),  # in pixels, after reduction
    *("stride", "plane"),  # bytes in a row of a plane, and in a whole plane
    "shares_tables",  # whether Cb and Cr have the same Huffman tables
    "skips",  # whether it has skip tables
    "spacing",  # of the marks that the streams start from, or 0 without marks
    # For each block of an MCU: its component, its position in the planes for the region's first
    # MCU, and how far that position moves for each MCU down and across.
    **dict.fromkeys(("component", "place", "down", "across"), (np.int64, 6)),
)

# What the caller wants of one image.
REQUEST = _record(
    *("top", "left", "height", "width"),  # the region, in reduced pixels; it may have no rows
    "reduction",  # 1, 2, 4 or 8
    "out",  # where the region's pixels start in the output
    *("marks", "marks_end"),  # the range of the marks to read, which may be empty
    *("new_marks", "new_spacing"),  # where to write marks, and how many MCUs apart; 0 for none
)

REQUESTS_TYPE = reads(numba.from_dtype(REQUEST))
STATE_TYPES = [writes(numba.from_dtype(record)) for record in (WORKSPACE, LANE, SLOT)]
