"""The tiled records of version 1 packs: a baseline JPEG with a restart marker after each tile.

Each run of bytes between two restart markers codes one tile and depends on no other. The runs
under a box, with their markers renumbered and a smaller frame size, are again a valid JPEG.
docs/packs.md gives the layout.
"""

from __future__ import annotations

import struct

import numpy as np

from jaxdata.errors import DataError
from jaxdata.imaging.jpeg.libjpeg import decode
from jaxdata.imaging.picture import Box, Patch, Picture
from jaxdata.imaging.pixels import check_extent

# height, width, tile height, tile width, offset of the JPEG's frame size, offset of its scan
_HEADER = struct.Struct("<6H")
_FRAME_SIZE = struct.Struct(">HH")  # height, width
_RESTART_MARKERS = bytes(range(0xD0, 0xD8))


class TiledPicture(Picture):
    """A tiled record, of which only the tiles under a box are decoded."""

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
        check_extent(self.height, self.width)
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
        _FRAME_SIZE.pack_into(data, self._size_offset, height, width)
        pixels = decode(data, height, width, self._color)
        return Patch(pixels, top * tile_height, left * tile_width)
