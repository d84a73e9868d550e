"""The decoder's kernel, which deals the streams of a run of images out to the lanes.

If a file has marks, each row of MCUs in its region is a stream. If not, its scan is one stream,
which ends with the region's last MCU, or with the scan's if marks are to be written.
"""

from __future__ import annotations

from typing import Any

from numba import boolean, int64, uint8

from jaxdata.imaging.jpeg.chunks import begin_chunk, end_chunk
from jaxdata.imaging.jpeg.header import HEADER_TYPE, Header, Headers
from jaxdata.imaging.jpeg.huffman import run_lanes, run_lanes_noting_ends
from jaxdata.imaging.jpeg.marks import (
    MAX_FILE_BYTES,
    inlined_marks_bytes,
    read_mark,
    spacing_of,
    write_mark,
)
from jaxdata.imaging.jpeg.planes import lay_out, to_pixels
from jaxdata.imaging.jpeg.scan import end_of_image, restart, start_at
from jaxdata.imaging.jpeg.skipping import load_skip_tables
from jaxdata.imaging.jpeg.tables import choose_tables, load_fixed_tables, load_tables
from jaxdata.imaging.jpeg.workspace import (
    BUFFER,
    IDLE,
    LANE_COEFFICIENTS,
    LANES,
    REQUESTS_TYPE,
    STATE_TYPES,
    Record,
)
from jaxdata.imaging.resample import RESAMPLING_TYPES, buffers_for, resample_patch
from jaxdata.keys import Flags, Integers
from jaxdata.system.blobs import Bytes
from jaxdata.system.kernels import helper, inlined, kernel, reads, writes
from jaxdata.system.simd import fill
from jaxdata.system.words import store_64

_FEWEST_SKIPPED_BYTES = 6000


@inlined
def _reset(space: Record, lanes: Any, slots: Any) -> None:
    load_fixed_tables(space)
    fill(space.coefficients, 0, LANES * LANE_COEFFICIENTS, 0)
    fill(space.bits, IDLE * BUFFER, LANE_COEFFICIENTS // 8, 0)
    for number in range(LANES):
        lanes[number].slot = lanes[number].choices_key = -1
        lanes[number].buffer = number * BUFFER
        slots[number].waiting = slots[number].running = 0


@helper
def _count_streams(
    header: Header, request: Record, slot: Record, marks: Bytes, new_marks: Bytes
) -> int:
    """The number of streams that an image needs, or 0 if its new marks would not fit.

    It also sets the spacing of the marks to read, or writes that of the new ones.
    """
    slot.spacing = 0
    if request.new_spacing > 0:
        size = inlined_marks_bytes(header.mcu_rows * header.mcu_columns, request.new_spacing)
        if (
            not 0 <= request.new_marks <= len(new_marks) - size
            or header.end - header.scan > MAX_FILE_BYTES
        ):
            return 0
        store_64(new_marks, request.new_marks, request.new_spacing)
        return 1
    slot.spacing = spacing_of(header, marks, request.marks, request.marks_end)
    return int(slot.bottom - slot.top if slot.spacing else slot.bottom > 0)


@inlined
def _skipping_pays(header: Header, request: Record, slot: Record) -> bool:
    """Whether enough of the scan is read outside the region that skip tables save time."""
    mcus = header.mcu_rows * header.mcu_columns
    read = mcus if request.new_spacing > 0 else slot.bottom * header.mcu_columns
    outside = read - (slot.bottom - slot.top) * (slot.right - slot.left)
    is_enough = outside * (header.end - header.scan) >= _FEWEST_SKIPPED_BYTES * mcus
    return bool(is_enough and not slot.spacing)


@helper
def _start_stream(
    header: Header, request: Record, lane: Record, slot: Record, marks: Bytes
) -> None:
    """Points a lane at the slot's next waiting stream."""
    row = slot.bottom - (slot.waiting if slot.spacing else 1)
    lane.mcu, lane.last, lane.next_mark = 0, row * header.mcu_columns + slot.right, -1
    lane.dc[0] = lane.dc[1] = lane.dc[2] = 0
    start, lane.end = 0, header.end
    if slot.spacing:
        stop = read_mark(marks, request.marks, -(-lane.last // slot.spacing), lane.dc)
        number = (row * header.mcu_columns + slot.left) // slot.spacing
        start = read_mark(marks, request.marks, number, lane.dc)
        lane.mcu, lane.end = number * slot.spacing, min(header.scan + (stop >> 3) + 1, header.end)
    elif request.new_spacing > 0:
        lane.last, lane.next_mark = header.mcu_rows * header.mcu_columns, 0
    start_at(lane, header.scan + (start >> 3), start & 7)
    slot.waiting, slot.running = slot.waiting - 1, slot.running + 1


@helper
def _ends_cleanly(
    data: Bytes, header: Header, request: Record, lane: Record, slot: Record, new_marks: Bytes
) -> bool:
    """Whether the file's end marker follows a finished stream. Writes the last new mark.

    A file that libjpeg refuses further down must fail for every region. One that has marks has
    passed this test before.
    """
    if slot.spacing:
        return True
    end = end_of_image(data, lane.at, header.end)
    if end >= 0 and request.new_spacing > 0:
        last = -(-lane.last // request.new_spacing)
        return write_mark(new_marks, request.new_marks, last, 8 * (end - header.scan), lane.dc)
    return end >= 0


@kernel(
    *(reads(uint8), reads(HEADER_TYPE), REQUESTS_TYPE, reads(int64), int64),
    *(reads(uint8), writes(uint8), writes(uint8), writes(boolean), writes(uint8, 2)),
    *STATE_TYPES,
    *RESAMPLING_TYPES,
)
def decode_streams(
    data: Bytes, headers: Headers, requests: Any, order: Integers, color: int,
    marks: Bytes, new_marks: Bytes, out: Bytes, are_done: Flags, planes: Bytes,
    spaces: Any, lanes: Any, slots: Any,
    layouts: Integers, channels: int, windows: Integers, radius: int, batch: Bytes, rows: Integers,
) -> None:  # fmt: skip
    """Decodes the regions that `requests` name into `out`, and sets `are_done` for each success.

    Args:
        data: The memory that holds the files.
        headers: Each image's header.
        requests: Each image's `REQUEST`.
        order: The images' numbers, in the order in which to start them.
        color: `RGB`, `BGR` or `GRAY`, from `color`.
        marks: The memory that holds the marks to read.
        new_marks: Room for the marks to write.
        out: Room for the pixels.
        are_done: False for each image, on entry.
        planes: A row of scratch memory for each slot that can be in use at once.
        spaces, lanes, slots: One `WORKSPACE`, and the `LANE`s and `SLOT`s, all uninitialised.
        layouts, channels, windows, radius, batch, rows: As for `resample_bytes`. An image whose
            row is not negative is resampled into `batch` while its pixels are still in the
            core's cache. With no `rows`, none is.
    """
    buffers = buffers_for(len(out), layouts, channels, windows, radius, batch)
    space, notes_ends = spaces[0], len(new_marks) > 0
    _reset(space, lanes, slots)
    opened = newest = busy = turn = 0
    while True:
        if turn < LANES:  # at the start, every lane needs a stream
            number, turn = turn, turn + 1
        else:
            number = run_lanes_noting_ends(space, lanes) if notes_ends else run_lanes(space, lanes)
        lane = lanes[number]

        # End the lane's chunk, and perhaps with it a stream and an image.
        if lane.slot >= 0:
            slot, own_planes = slots[lane.slot], planes[lane.slot]
            header, request = headers[slot.image], requests[slot.image]
            is_clean = end_chunk(header, request, space, lane, slot, own_planes, new_marks)
            if is_clean and lane.mcu == lane.last:
                is_clean = _ends_cleanly(data, header, request, lane, slot, new_marks)
            elif is_clean and header.restart_interval and lane.mcu % header.restart_interval == 0:
                is_clean = restart(data, header, lane)
            if not is_clean:
                slot.has_failed, slot.waiting = True, 0
            if slot.has_failed or lane.mcu == lane.last:
                lane.slot, slot.running, busy = -1, slot.running - 1, busy - 1
                if not (slot.has_failed or slot.waiting or slot.running):
                    to_pixels(header, request, color, slot, own_planes, out)
                    image, are_done[slot.image] = slot.image, True
                    if image < len(rows) and rows[image] >= 0:
                        row = batch[rows[image]]
                        resample_patch(
                            out, layouts[image], channels, windows[image], radius, row, buffers
                        )

        # If the lane is free and no stream waits, open the next image in a free slot.
        while lane.slot < 0 and not slots[newest].waiting and opened < len(order):
            newest = 0
            while slots[newest].running:
                newest += 1
            slot, image, opened = slots[newest], order[opened], opened + 1
            header, request = headers[image], requests[image]
            slot.image, slot.has_failed = image, False
            if (
                header.is_common
                and lay_out(header, request, color, slot, planes.shape[1], len(out))
                and load_tables(data, header, space, slot, newest)
            ):
                slot.waiting = _count_streams(header, request, slot, marks, new_marks)
                slot.skips = _skipping_pays(header, request, slot)
                if slot.skips:
                    load_skip_tables(space, slot, newest, header.components)

        # Give a free lane a stream. Only the newest image can have any that wait.
        if lane.slot < 0 and slots[newest].waiting:
            lane.slot, slot, busy = newest, slots[newest], busy + 1
            _start_stream(headers[slot.image], requests[slot.image], lane, slot, marks)
            choose_tables(space, lane, number, slot)

        # Begin its next chunk, or let it idle while other lanes are busy.
        if lane.slot >= 0:
            slot = slots[lane.slot]
            begin_chunk(data, headers[slot.image], requests[slot.image], space, lane, number, slot)
        elif busy:
            lane.position, lane.coefficient = 8 * IDLE * BUFFER, IDLE * LANE_COEFFICIENTS
        else:
            return
