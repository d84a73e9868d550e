"""Tiled JPEG: a baseline JPEG whose restart markers let a reader decode only some of it.

Each run of bytes between two restart markers codes one tile and depends on no other. The runs
under a window, with their markers renumbered and a smaller frame size, are again a valid JPEG.
docs/packs.md gives the layout.
"""

from __future__ import annotations

import struct

import cv2
import numpy as np

from jaxdata.errors import DataError
from jaxdata.imaging import jpeg
from jaxdata.imaging.header import FRAME_SIZE, read_header
from jaxdata.imaging.picture import Box, Patch, Picture, Pixels, check_size, to_color

# height, width, tile height, tile width, offset of the JPEG's frame size, offset of its scan
_HEADER = struct.Struct("<6H")
_TILE_WIDTH = 32
_MAX_SIDE = 65_000
_RESTART_MARKERS = bytes(range(0xD0, 0xD8))


def encode(pixels: Pixels, quality: int) -> bytes:
    """Grey or RGB pixels as a tiled JPEG."""
    height, width, channels = pixels.shape
    if max(height, width) > _MAX_SIDE:
        raise DataError(f"a tiled JPEG holds at most {_MAX_SIDE:,} pixels a side")
    block = 8 if channels == 1 else 16
    padded = cv2.copyMakeBorder(
        pixels if channels == 1 else to_color(pixels, "bgr"),
        *(0, -height % block, 0, -width % _TILE_WIDTH),
        cv2.BORDER_REPLICATE,
    )
    options = (
        *(cv2.IMWRITE_JPEG_QUALITY, quality),
        *(cv2.IMWRITE_JPEG_OPTIMIZE, 1),
        *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420),
        *(cv2.IMWRITE_JPEG_RST_INTERVAL, _TILE_WIDTH // block),
    )
    data = cv2.imencode(".jpg", padded, options)[1].tobytes()
    header = read_header(data)
    scan = np.frombuffer(data, np.uint8, offset=header.scan_offset)
    # Inside a scan, 0xFF is followed by 0x00 unless it starts a marker.
    ends = np.flatnonzero((scan[:-1] == 0xFF) & (scan[1:] != 0)) + 2
    lengths = np.diff(ends, prepend=0).astype("<u2")
    fields = _HEADER.pack(height, width, block, _TILE_WIDTH, header.size_offset, header.scan_offset)
    return fields + lengths.tobytes() + data


class TiledPicture(Picture):
    format = "tiled JPEG"

    def __init__(self, data: memoryview, color: str) -> None:
        self._color = color
        try:
            fields = _HEADER.unpack_from(data)
            self.height, self.width, self._tile_height, self._tile_width = fields[:4]
            self._size_offset, self._scan_offset = fields[4:]
            self._rows = -(-self.height // self._tile_height)
            self._columns = -(-self.width // self._tile_width)
            self._lengths = np.frombuffer(data, "<u2", self._rows * self._columns, _HEADER.size)
        except (struct.error, ValueError, ZeroDivisionError):
            raise DataError("the record's tile table is damaged") from None
        check_size(self.height, self.width)
        self._jpeg = data[_HEADER.size + self._lengths.nbytes :]
        self._ends = np.add.accumulate(self._lengths, dtype=np.intp)
        if self._scan_offset + self._ends[-1] != len(self._jpeg):
            raise DataError("the record's tile table does not match its JPEG")

    def read(self, box: Box, reduction: int = 1) -> Patch:
        tile_height, tile_width, columns = self._tile_height, self._tile_width, self._columns
        # One more pixel on each side, because chroma upsampling looks at neighbours.
        top, left = max(box[0] - 1, 0) // tile_height, max(box[1] - 1, 0) // tile_width
        bottom = min(box[2] // tile_height + 1, self._rows)
        right = min(box[3] // tile_width + 1, columns)

        lengths = self._lengths.reshape(-1, columns)[top:bottom, left:right]
        ends = self._ends.reshape(-1, columns)[top:bottom]
        starts, stops = (ends[:, left] - lengths[:, 0]).tolist(), ends[:, right - 1].tolist()
        scan = self._jpeg[self._scan_offset :]
        runs = [scan[start:stop] for start, stop in zip(starts, stops, strict=True)]
        data = bytearray().join([self._jpeg[: self._scan_offset], *runs])

        markers = (_RESTART_MARKERS * (lengths.size // 8 + 1))[: lengths.size - 1] + b"\xd9"
        places = np.add.accumulate(lengths.ravel(), dtype=np.intp)
        np.frombuffer(data, np.uint8, -1, self._scan_offset - 1)[places] = memoryview(markers)
        height, width = (bottom - top) * tile_height, (right - left) * tile_width
        FRAME_SIZE.pack_into(data, self._size_offset, height, width)
        pixels = jpeg.decode(data, height, width, self._color)
        return Patch(pixels, top * tile_height, left * tile_width)
