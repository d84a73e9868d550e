"""Between two runs of the Huffman loop, one of a lane's chunks ends and the next begins."""

from __future__ import annotations

from jaxdata.imaging.jpeg.header import Header
from jaxdata.imaging.jpeg.idct import transform_blocks
from jaxdata.imaging.jpeg.marks import write_mark
from jaxdata.imaging.jpeg.scan import refill, stored_place
from jaxdata.imaging.jpeg.workspace import CHUNK, JOBS, LANE_COEFFICIENTS, Record
from jaxdata.system.blobs import Bytes
from jaxdata.system.kernels import helper, inlined
from jaxdata.system.simd import fill, get, put


@inlined
def _chunk_end(lane_number: int) -> int:
    """A short chunk starts later, so that all end where the table without codes is."""
    return lane_number * LANE_COEFFICIENTS + 64 * CHUNK


@helper
def begin_chunk(
    data: Bytes, header: Header, request: Record, space: Record, lane: Record, number: int,
    slot: Record,
) -> None:  # fmt: skip
    refill(data, header, space, lane, request.spacing > 0)
    lane.chunk = min(CHUNK // slot.blocks, lane.last - lane.mcu)
    if header.restart_interval:
        lane.chunk = min(lane.chunk, header.restart_interval - lane.mcu % header.restart_interval)
    lane.coefficient = _chunk_end(number) - 64 * lane.chunk * slot.blocks
    lane.chunk_start = lane.position


@helper
def end_chunk(
    header: Header, request: Record, space: Record, lane: Record, number: int, slot: Record,
    planes: Bytes, found: Bytes,
) -> bool:  # fmt: skip
    """Makes samples of the blocks under the window, and writes marks. False if it is unclean."""
    end = _chunk_end(number)
    first = end - 64 * lane.chunk * slot.blocks
    is_clean = lane.coefficient == end and lane.position <= 8 * lane.filled
    if is_clean:
        is_clean = _take_blocks(header, request, space, lane, first, slot, planes, found)
    fill(space.coefficients, first, end - first, 0)
    lane.mcu += lane.chunk
    return bool(is_clean)


@inlined
def _take_blocks(
    header: Header, request: Record, space: Record, lane: Record, first: int, slot: Record,
    planes: Bytes, found: Bytes,
) -> bool:  # fmt: skip
    (row, column), at, is_clean = divmod(lane.mcu, header.mcu_columns), first, True
    luma_jobs, chroma_jobs = 0, JOBS  # apart only if their blocks differ in size
    are_apart = slot.luma_size != slot.chroma_size
    for mcu in range(lane.mcu, lane.mcu + lane.chunk):
        if mcu == lane.next_mark:
            position = lane.chunk_start if at == first else get(space.block_ends, (at >> 6) - 1)
            position = stored_place(space, lane, position) - 8 * header.scan
            is_clean &= write_mark(found, request.found, mcu // request.spacing, position, lane.dc)
            lane.next_mark += request.spacing
        is_wanted = slot.top <= row < slot.bottom and slot.left <= column < slot.right
        y, x = row - slot.top, column - slot.left
        for block in range(slot.blocks):
            c = get(slot.component, block)
            dc = get(lane.dc, c) + get(space.coefficients, at)
            put(lane.dc, c, dc)
            if is_wanted and c < slot.components:
                if c and are_apart:
                    job, chroma_jobs = chroma_jobs, chroma_jobs + 3
                else:
                    job, luma_jobs = luma_jobs, luma_jobs + 3
                moved = y * get(slot.down, block) + x * get(slot.across, block)
                put(space.coefficients, at, dc)
                put(space.jobs, job, at)
                put(space.jobs, job + 1, 64 * (3 * lane.slot + c))
                put(space.jobs, job + 2, get(slot.place, block) + moved)
            at += 64
        column += 1
        if column == header.mcu_columns:
            row, column = row + 1, 0
    for start, end, size in (0, luma_jobs, slot.luma_size), (JOBS, chroma_jobs, slot.chroma_size):
        if start < end:
            is_clean &= not transform_blocks(space, start, end, size, planes, slot.stride)
    return is_clean
