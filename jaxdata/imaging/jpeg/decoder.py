"""Our decoder, for the common kinds of JPEG. It gives libjpeg-turbo's pixels, or none."""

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

ROOM_AFTER = colors.OVERRUN  # bytes that must be free after each window's pixels


class Decoded(NamedTuple):
    are_done: Flags
    found: Blobs  # the marks that were asked for; empty for a file that is not done


def is_ready() -> bool:
    """Whether it can be used without waiting for the compiler. If not, that is set going."""
    return kernels.is_ready(decode_streams)


def wait() -> None:
    while not is_ready():
        time.sleep(0.2)


def layouts_of(windows: Integers, channels: int) -> Integers:
    """The `Patches.layout` of decoded windows."""
    layouts = windows.take([5, 3, 2, 3, 0, 1, 4], axis=1)
    layouts[:, 1] *= channels
    layouts[:, 4:6] *= layouts[:, 6:]
    return layouts


def working_bytes(windows: Integers) -> int:
    """What `decode` holds beside its results."""
    return int(most_bytes(windows[:, 2], windows[:, 3]).max()) * min(len(windows), LANES)


def decode(
    data: Bytes,
    headers: Headers,
    windows: Integers,
    color: str,
    out: Bytes,
    marks: Blobs,
    spacing: Integers,
    canvas: Canvas | None = None,
) -> Decoded:
    """Writes the pixels of some windows to `out`.

    Args:
        data: The memory that the files lie in.
        headers: Theirs.
        windows: For each, its top, left, height and width in reduced pixels, the reduction, and
            its start in `out`.
        color: "rgb", "bgr" or "gray".
        out: For the pixels.
        marks: Each file's, which may be empty.
        spacing: That of the marks to find on the way, or 0.
        canvas: Where each is resampled to at once. Such windows may share their start in `out`.
    """
    mcus = headers["mcu_rows"] * headers["mcu_columns"]
    sizes = marks_bytes(mcus, np.maximum(spacing, 1)) * (spacing > 0)
    starts = sizes.cumsum() - sizes
    requests = np.column_stack([windows, marks.spans, starts, spacing]).view(REQUEST)[:, 0]
    # A file without marks is one long stream. The longest go first, so that all lanes end together.
    share = np.where(
        spacing, 1, (windows[:, 0] + windows[:, 2]) * windows[:, 4] / headers["height"]
    )
    order = ((headers["scan"] - headers["end"]) * share * (marks.sizes == 0)).argsort(kind="stable")
    found, are_done = np.empty(sizes.sum(), np.uint8), np.zeros(len(headers), np.bool_)
    planes = memory.empty((working_bytes(windows),)).reshape(min(len(windows), LANES), -1)
    workspace, lanes, slots = (
        memory.empty((1,), WORKSPACE),
        np.empty(LANES, LANE),
        np.empty(LANES, SLOT),
    )
    layouts = layouts_of(windows if canvas else windows[:0], COLORS[color])
    cuts, radius, batch, rows = canvas or _NO_CANVAS
    lines = batch.reshape(*batch.shape[:2], -1)
    decode_streams(
        data, headers, requests, order, _COLORS[color], marks.memory, found, out, are_done, planes,
        workspace, lanes, slots, layouts, COLORS[color], cuts, radius, lines, rows,
    )  # fmt: skip
    return Decoded(are_done, Blobs(found, np.column_stack([starts, starts + sizes * are_done])))


def find_marks(data: Bytes, headers: Headers, spacing: Integers | None = None) -> Blobs:
    """Each file's marks. They are empty for one that does not decode cleanly to its end."""
    if not len(headers):
        return Blobs.empty(0)
    no_rows = np.tile([0, 0, 0, 1, 1, 0], (len(headers), 1))
    spacing = usual_spacing(headers) if spacing is None else spacing
    out, marks = np.empty(ROOM_AFTER, np.uint8), Blobs.empty(len(headers))
    return decode(data, headers, no_rows, "gray", out, marks, spacing).found
