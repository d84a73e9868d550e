"""Ends a lane's chunk and begins its next, between two runs of the Huffman loop."""

from __future__ import annotations

from jaxdata.imaging.jpeg.header import Header
from jaxdata.imaging.jpeg.idct import transform_blocks
from jaxdata.imaging.jpeg.marks import write_mark
from jaxdata.imaging.jpeg.scan import refill, stored_place
from jaxdata.imaging.jpeg.workspace import CHUNK, JOBS, LANE_COEFFICIENTS, SKIPPED, Record
from jaxdata.system.blobs import Bytes
from jaxdata.system.kernels import helper, inlined
from jaxdata.system.simd import fill, get, put


@inlined
def _chunk_end(lane: Record) -> int:
    """The position in `coefficients` at which all chunks in the lane's bank end.

    A short chunk starts later, so that the lane always stops at the same `STOP_TABLE`.
    """
    return int(lane.bank * LANE_COEFFICIENTS + 64 * CHUNK)


@inlined
def _stretch(header: Header, slot: Record, mcu: int) -> tuple[bool, int]:
    """Whether `mcu` lies outside the region, and for how many MCUs that stays the same."""
    row, column = divmod(mcu, header.mcu_columns)
    if slot.top <= row < slot.bottom and slot.left <= column < slot.right:
        return False, slot.right - column
    row = max(row + (column >= slot.right), slot.top)
    return True, row * header.mcu_columns + slot.left - mcu if row < slot.bottom else CHUNK


@helper
def begin_chunk(
    data: Bytes, header: Header, request: Record, space: Record, lane: Record, lane_number: int,
    slot: Record,
) -> None:  # fmt: skip
    """Refills the lane's buffer, and chooses the MCUs of its next chunk.

    A chunk never crosses a restart marker or the stream's end, nor the region's edge if chunks are
    skipped.
    """
    refill(data, header, space, lane, request.new_spacing > 0)
    lane.chunk = min(CHUNK // slot.blocks, lane.last - lane.mcu)
    if header.restart_interval:
        lane.chunk = min(lane.chunk, header.restart_interval - lane.mcu % header.restart_interval)
    lane.bank = lane_number
    if slot.skips:
        is_outside, count = _stretch(header, slot, lane.mcu)
        lane.bank, lane.chunk = lane_number + SKIPPED * is_outside, min(lane.chunk, count)
    lane.coefficient = _chunk_end(lane) - 64 * lane.chunk * slot.blocks
    lane.chunk_start = lane.position


@helper
def end_chunk(
    header: Header, request: Record, space: Record, lane: Record, slot: Record, planes: Bytes,
    new_marks: Bytes,
) -> bool:  # fmt: skip
    """Turns a lane's chunk into samples, clears its coefficients, and returns whether it is clean.

    The chunk is unclean if the lane met an invalid code before its end, or read past its data.
    """
    end = _chunk_end(lane)
    first = end - 64 * lane.chunk * slot.blocks
    is_clean = lane.coefficient == end and lane.position <= 8 * lane.filled
    if is_clean:
        is_clean = _take_blocks(header, request, space, lane, first, slot, planes, new_marks)
    if lane.bank < SKIPPED:  # of a skipped chunk, only the DC coefficients are ever read
        fill(space.coefficients, first, end - first, 0)
    lane.mcu += lane.chunk
    return bool(is_clean)


@inlined
def _take_blocks(
    header: Header, request: Record, space: Record, lane: Record, first: int, slot: Record,
    planes: Bytes, new_marks: Bytes,
) -> bool:  # fmt: skip
    """Undoes DC prediction, writes the marks that are due, and transforms the region's blocks.

    Returns False if a predictor does not fit in a mark, or the inverse DCT might overflow.
    """
    (row, column), at, is_clean = divmod(lane.mcu, header.mcu_columns), first, True
    luma_jobs, chroma_jobs = 0, JOBS  # the ends of the two lists of jobs
    are_apart = slot.luma_size != slot.chroma_size  # or else chroma joins luma's list
    for mcu in range(lane.mcu, lane.mcu + lane.chunk):
        if mcu == lane.next_mark:
            position = lane.chunk_start if at == first else get(space.block_ends, (at >> 6) - 1)
            position = stored_place(space, lane, position) - 8 * header.scan
            is_clean &= write_mark(
                new_marks, request.new_marks, mcu // request.new_spacing, position, lane.dc
            )
            lane.next_mark += request.new_spacing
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
