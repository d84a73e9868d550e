"""Calls our decoder's kernel. For each file it gives libjpeg-turbo's pixels, or gives up."""

from __future__ import annotations

import time
from typing import NamedTuple

import numpy as np

from jaxdata.imaging.jpeg import color as colors
from jaxdata.imaging.jpeg.header import Headers
from jaxdata.imaging.jpeg.marks import marks_bytes, usual_spacing
from jaxdata.imaging.jpeg.planes import most_bytes
from jaxdata.imaging.jpeg.streams import decode_streams
from jaxdata.imaging.jpeg.workspace import LANE, LANES, REQUEST, SLOT, WORKSPACE
from jaxdata.imaging.pictures import Canvas
from jaxdata.imaging.pixels import COLORS
from jaxdata.keys import Flags, Integers
from jaxdata.system import kernels, memory
from jaxdata.system.blobs import Blobs, Bytes

_COLORS = {"rgb": colors.RGB, "bgr": colors.BGR, "gray": colors.GRAY}

_NO_CANVAS = Canvas(np.empty((0, 5, 2), np.int64), 0, np.empty((1, 1, 1), np.uint8), np.arange(0))

ROOM_AFTER = colors.OVERRUN  # bytes that must be free after each region's pixels

# The columns of an array of regions, which are the first fields of a `REQUEST`.
TOP, LEFT, HEIGHT, WIDTH, REDUCTION, OUT = range(6)


class Decoded(NamedTuple):
    are_done: Flags  # False for the files that are left to libjpeg-turbo
    new_marks: Blobs  # the marks that were asked for; empty for a file that is not done


def is_ready() -> bool:
    """Whether the decoder is compiled. If not, this starts compiling it in another process."""
    return kernels.is_ready(decode_streams)


def wait() -> None:
    """Returns once the decoder is compiled."""
    while not is_ready():
        time.sleep(0.2)


def layouts_of(regions: Integers, channels: int) -> Integers:
    """The `Patches.layout` of decoded regions."""
    layouts = regions.take([OUT, WIDTH, HEIGHT, WIDTH, TOP, LEFT, REDUCTION], axis=1)
    layouts[:, 1] *= channels  # the stride
    layouts[:, 4:6] *= layouts[:, 6:]  # the corner, in full-size pixels
    return layouts


def working_bytes(regions: Integers) -> int:
    """The memory that `decode` needs for these regions' planes."""
    return int(most_bytes(regions[:, HEIGHT], regions[:, WIDTH]).max()) * min(len(regions), LANES)


def decode(
    data: Bytes,
    headers: Headers,
    regions: Integers,
    color: str,
    out: Bytes,
    marks: Blobs,
    new_spacing: Integers,
    canvas: Canvas | None = None,
) -> Decoded:
    """Decodes one region of each file into `out`.

    Args:
        data: The memory that holds the files.
        headers: Each file's header.
        regions: A row for each file: the region's top, left, height and width in reduced pixels,
            the reduction, and where its pixels start in `out`.
        color: "rgb", "bgr" or "gray".
        out: Room for the pixels.
        marks: Each file's marks, which may be empty.
        new_spacing: For each file, the spacing of the marks to write on the way, or 0 for none.
        canvas: The batch that regions are resampled into as soon as they are decoded. Those
            regions may share their room in `out`.
    """
    mcus = headers["mcu_rows"] * headers["mcu_columns"]
    sizes = marks_bytes(mcus, np.maximum(new_spacing, 1)) * (new_spacing > 0)
    starts = sizes.cumsum() - sizes
    requests = np.column_stack([regions, marks.spans, starts, new_spacing]).view(REQUEST)[:, 0]
    # A file without marks is one long stream. The longest go first, so that all lanes end together.
    bottoms = (regions[:, TOP] + regions[:, HEIGHT]) * regions[:, REDUCTION]
    share = np.where(new_spacing, 1, bottoms / headers["height"])
    order = ((headers["scan"] - headers["end"]) * share * (marks.sizes == 0)).argsort(kind="stable")
    new_marks, are_done = np.empty(sizes.sum(), np.uint8), np.zeros(len(headers), np.bool_)
    planes = memory.empty((working_bytes(regions),)).reshape(min(len(regions), LANES), -1)
    workspace = memory.empty((1,), WORKSPACE)
    lanes, slots = np.empty(LANES, LANE), np.empty(LANES, SLOT)
    layouts = layouts_of(regions if canvas else regions[:0], COLORS[color])
    windows, radius, batch, rows = canvas or _NO_CANVAS
    lines = batch.reshape(*batch.shape[:2], -1)
    decode_streams(
        data, headers, requests, order, _COLORS[color], marks.memory, new_marks, out, are_done,
        planes, workspace, lanes, slots, layouts, COLORS[color], windows, radius, lines, rows,
    )  # fmt: skip
    return Decoded(are_done, Blobs(new_marks, np.column_stack([starts, starts + sizes * are_done])))


def find_marks(data: Bytes, headers: Headers, spacing: Integers | None = None) -> Blobs:
    """Computes each file's marks. A file that does not decode cleanly to its end gets none."""
    if not len(headers):
        return Blobs.empty(0)
    empty_regions = np.tile([0, 0, 0, 1, 1, 0], (len(headers), 1))
    spacing = usual_spacing(headers) if spacing is None else spacing
    out, marks = np.empty(ROOM_AFTER, np.uint8), Blobs.empty(len(headers))
    return decode(data, headers, empty_regions, "gray", out, marks, spacing).new_marks
