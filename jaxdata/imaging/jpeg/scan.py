"""Copies a scan's bytes into a lane's buffer, without the zero that is stuffed after each 0xFF."""

from __future__ import annotations

from jaxdata.imaging.jpeg.header import END_OF_IMAGE, FIRST_RESTART, Header
from jaxdata.imaging.jpeg.workspace import BUFFER_FILLED, CHUNK_BYTES, Record
from jaxdata.system.blobs import Bytes
from jaxdata.system.kernels import helper, inlined
from jaxdata.system.simd import Memory, Vector, get_unsigned, put, vector_code

_STEP = 32  # bytes


def _before_ff(values: Vector) -> Vector:
    return values.compared("==", -1).as_number().trailing_zeros().resized(64, signed=False)


@vector_code
def _plain_bytes(data: Memory, at: Vector) -> Vector:
    """The number of bytes from `at` that come before an 0xFF, up to `_STEP`."""
    return _before_ff(data.load(at, _STEP))


@vector_code
def _copy_plain_bytes(data: Memory, at: Vector, bits: Memory, to: Vector) -> Vector:
    """Copies `_STEP` bytes, and returns how many of them come before an 0xFF."""
    bits.store(to, values := data.load(at, _STEP))
    return _before_ff(values)


@inlined
def start_at(lane: Record, at: int, bit: int) -> None:
    """Empties the lane's buffer, so that it goes on from `bit` of the file's byte `at`."""
    lane.at = lane.stored = at
    lane.filled = lane.counted = lane.buffer
    lane.position, lane.is_drained = 8 * lane.buffer + bit, False


@helper
def stored_place(space: Record, lane: Record, position: int) -> int:
    """Converts a bit's position in the lane's buffer to its position in the files' memory.

    Stuffed zeros are counted from the previous call on, so positions must not decrease.
    """
    stuffed = 0
    for at in range(lane.counted, position >> 3):
        stuffed += get_unsigned(space.bits, at) == 0xFF
    lane.stored += (position >> 3) - lane.counted + stuffed
    lane.counted = position >> 3
    return int(8 * lane.stored + (position & 7))


@helper
def refill(data: Bytes, header: Header, space: Record, lane: Record, writes_marks: bool) -> None:
    """Tops up the lane's buffer, if it may hold too little for a chunk.

    Copying stops at a marker or at the stream's end.
    """
    used = lane.position >> 3
    if lane.is_drained or lane.filled - used >= CHUNK_BYTES:
        return
    if writes_marks:
        stored_place(space, lane, lane.position)
    for byte in range(lane.filled - used):
        put(space.bits, lane.buffer + byte, get_unsigned(space.bits, used + byte))
    lane.position -= 8 * (used - lane.buffer)
    at, end, filled = lane.at, lane.end, lane.filled - (used - lane.buffer)
    room, file_end = lane.buffer + BUFFER_FILLED, header.end
    while at < end and filled < room:
        if at + _STEP <= file_end:
            width, plain = _STEP, _copy_plain_bytes(data, at, space.bits, filled)
        else:
            width, plain = 1, int(data[at] != 0xFF)
            put(space.bits, filled, data[at])
        if plain == width:  # a branch, so that the next load need not wait for `plain`
            at, filled = at + width, filled + width
            continue
        at, filled = at + plain, filled + plain
        if at + 1 == file_end or get_unsigned(data, at + 1):
            break  # at a marker
        at, filled = at + 2, filled + 1  # keep the 0xFF and skip its zero
    lane.at, lane.filled, lane.counted, lane.is_drained = at, filled, lane.buffer, filled < room


@helper
def restart(data: Bytes, header: Header, lane: Record) -> bool:
    """Steps over the restart marker that is due. Returns False if anything else comes next."""
    due = FIRST_RESTART + (lane.mcu // header.restart_interval - 1) % 8
    is_used_up = lane.position > 8 * lane.filled - 8 and lane.at + 2 <= header.end
    if not (is_used_up and data[lane.at] == 0xFF and data[lane.at + 1] == due):
        return False
    start_at(lane, lane.at + 2, 0)
    lane.dc[0] = lane.dc[1] = lane.dc[2] = 0
    return True


@helper
def end_of_image(data: Bytes, at: int, end: int) -> int:
    """The position of the EOI marker, or -1 if a marker other than a restart comes first."""
    while at + 1 < end:
        plain = _plain_bytes(data, at) if at + _STEP <= end else 0
        if plain == 0 and data[at] == 0xFF:
            marker = data[at + 1]
            if 0 < marker < 0xFF and marker & 0xF8 != FIRST_RESTART:
                return at if marker == END_OF_IMAGE else -1
        at += max(plain, 1)
    return -1
