"""A region's planes of samples: where each block goes in them, and how they become pixels.

A slot's memory holds the planes of Y, Cb and Cr, all of one size, and then two spare rows for
upsampled chroma.
"""

from __future__ import annotations

from typing import Any

from jaxdata.imaging.jpeg.color import GRAY, OVERRUN, color_row, gray_row
from jaxdata.imaging.jpeg.header import Header
from jaxdata.imaging.jpeg.upsampling import upsample_row
from jaxdata.imaging.jpeg.workspace import Record
from jaxdata.system.blobs import Bytes
from jaxdata.system.kernels import helper, inlined

_SLACK = 64  # bytes before the first row and after each, for vectors to reach into
_MOST_ADDED = 36  # pixels that the margins and rounding to whole MCUs add to a region's side


def most_bytes(heights: Any, widths: Any) -> Any:
    """The most bytes that the planes of regions of these sizes can need."""
    return _SLACK + (3 * (heights + _MOST_ADDED) + 2) * (widths + _MOST_ADDED + _SLACK)


@inlined
def _mcu_span(low: int, length: int, side: int, chroma_side: int, count: int) -> tuple[int, int]:
    """The range of MCUs, along one axis, that `length` pixels from `low` depend on."""
    margin = 2 * (chroma_side < side)  # upsampling reads the neighbouring sample of chroma
    return max(low - margin, 0) // side, min((low + length + margin - 1) // side + 1, count)


@helper
def lay_out(
    header: Header, request: Record, color: int, slot: Record, planes_size: int, out_size: int
) -> bool:
    """Works out which MCUs cover a region, and where their blocks go, and notes that in `slot`.

    Returns False unless the region lies in the image, and its planes and its pixels fit.
    """
    reduction, across, down = request.reduction, header.mcu_width >> 3, header.mcu_height >> 3
    if not (reduction == 1 or reduction == 2 or reduction == 4 or reduction == 8):
        return False
    size = slot.luma_size = slot.chroma_size = 8 // reduction
    if down == 2 and size < 8:  # libjpeg then reduces chroma less, in place of upsampling it
        slot.chroma_size = 2 * size
    slot.mcu_height, slot.mcu_width = down * size, across * size
    slot.components = 1 if color == GRAY else header.components
    slot.blocks = across * down + header.components - 1
    slot.top, slot.bottom = _mcu_span(
        request.top, request.height, slot.mcu_height, slot.chroma_size, header.mcu_rows
    )
    slot.left, slot.right = _mcu_span(
        request.left, request.width, slot.mcu_width, slot.chroma_size, header.mcu_columns
    )
    if request.height == 0:
        slot.top = slot.bottom = 0
    slot.stride = (slot.right - slot.left) * slot.mcu_width + _SLACK
    slot.plane = (slot.bottom - slot.top) * slot.mcu_height * slot.stride
    for block in range(slot.blocks):
        c = slot.component[block] = max(block - across * down + 1, 0)
        corner = size * ((block >> 1) * slot.stride + (block & 1))
        slot.place[block] = _SLACK + (c * slot.plane if c else corner)
        slot.down[block] = (slot.chroma_size if c else slot.mcu_height) * slot.stride
        slot.across[block] = slot.chroma_size if c else slot.mcu_width
    written = request.height * request.width * (1 if color == GRAY else 3) + OVERRUN
    return bool(
        min(request.top, request.left, request.height, request.width - 1, request.out) >= 0
        and request.top + request.height <= -(-header.height // reduction)
        and request.left + request.width <= -(-header.width // reduction)
        and _SLACK + 3 * slot.plane + 2 * slot.stride <= planes_size
        and request.out + written <= out_size
    )


@helper
def _repeat_edges(header: Header, slot: Record, chroma_width: int, planes: Bytes) -> None:
    """Repeats each row's first and last sample of chroma, for upsampling at the image's sides."""
    last = chroma_width - 1 - slot.left * slot.chroma_size
    for c in range(1, 3):
        for y in range((slot.bottom - slot.top) * slot.chroma_size):
            row = _SLACK + c * slot.plane + y * slot.stride
            planes[row - 1] = planes[row]
            if slot.right == header.mcu_columns:
                planes[row + last + 1] = planes[row + last]


@helper
def to_pixels(
    header: Header, request: Record, color: int, slot: Record, planes: Bytes, out: Bytes
) -> None:
    """Upsamples a slot's planes and converts their colours, into the region's pixels in `out`."""
    stride, width, top = slot.stride, request.width, slot.top * slot.mcu_height
    x, to = request.left - slot.left * slot.mcu_width, request.out
    is_wide, is_tall = slot.mcu_width > slot.chroma_size, slot.mcu_height > slot.chroma_size
    chroma_width = -(-header.width // (2 * request.reduction))
    # libjpeg repeats chroma, without smoothing, in very narrow images and at an eighth of the size.
    is_smooth = chroma_width > 2 and slot.luma_size > 1
    if is_wide and slot.components == 3:
        _repeat_edges(header, slot, chroma_width, planes)
    for y in range(request.top, request.top + request.height):
        luma = _SLACK + (y - top) * stride + x
        cb, cr = luma + slot.plane, luma + 2 * slot.plane
        if is_wide and slot.components == 3:
            near = far = y - top
            if is_tall:
                neighbour = min(max((y >> 1) + 2 * (y & 1) - 1, 0), header.height - 1 >> 1)
                near, far = near >> 1, neighbour - (top >> 1)
            spare, count = _SLACK + 3 * slot.plane, (width >> 1) + 1
            for c in range(2):
                start = _SLACK + (1 + c) * slot.plane + (x >> 1)
                own, other = start + near * stride, start + far * stride
                upsample_row(planes, own, other, count, is_tall, is_smooth, spare + c * stride)
            cb, cr = spare + (x & 1), spare + stride + (x & 1)
        if slot.components == 3:
            color_row(planes, luma, cb, cr, width, color, out, to)
        else:
            gray_row(planes, luma, width, color, out, to)
        to += width if color == GRAY else 3 * width
