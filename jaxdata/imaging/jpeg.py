"""JPEG decoding that stops after the last row needed and shrinks large photos in the DCT."""

from __future__ import annotations

import re

import numpy as np
import simplejpeg

from jaxdata.errors import DataError
from jaxdata.imaging.header import END_OF_IMAGE, FRAME_SIZE, JpegHeader
from jaxdata.imaging.picture import Box, Patch, Picture, Pixels

# Smaller images are always decoded at full size, so their cached pixels give the same batches.
MIN_REDUCIBLE_PIXELS = 1_000_000

_CANARY = b"\x01\xfe\x7f\x03\xfc\x81\x05\xfa\x7d\x07\xf8\x83"


def decode(data: bytes | bytearray, height: int, width: int, color: str) -> Pixels:
    """Decodes to `height` x `width`: the frame's size, or 1/2, 1/4 or 1/8 of it."""
    buffer = np.empty(height * width * (1 if color == "gray" else 3), np.uint8)
    # A fatal error that follows a warning can pass for a warning and leave rows unwritten.
    tail = buffer.data[-len(_CANARY) :]
    tail[:] = _CANARY[: len(tail)]
    try:
        pixels: Pixels = simplejpeg.decode_jpeg(
            data, color, min_height=height, min_width=width, buffer=buffer, strict=False
        )
    except ValueError as error:
        raise DataError(f"the JPEG cannot be decoded ({error})") from None
    if tail == _CANARY or pixels.shape[:2] != (height, width):
        raise DataError("the JPEG is damaged: decoding stopped before its last row")
    return pixels


class JpegPicture(Picture):
    format = "JPEG"

    def __init__(self, data: bytes, header: JpegHeader, color: str) -> None:
        self._data, self._header, self._color = data, header, color
        self.height, self.width = header.height, header.width
        self.reducible = self.height * self.width >= MIN_REDUCIBLE_PIXELS

    def read(self, box: Box, reduction: int = 1) -> Patch:
        # Chroma upsampling looks one sample below the last row, so that sample must be decoded.
        rows = (box[2] + 4 * reduction + 7) // 8 * 8
        data: bytes | bytearray = self._data
        if rows < self.height and self._header.single_scan:
            data = bytearray(data)
            FRAME_SIZE.pack_into(data, self._header.size_offset, rows, self.width)
        else:
            rows = self.height
        pixels = decode(data, -(-rows // reduction), -(-self.width // reduction), self._color)
        return Patch(pixels, 0, 0, reduction)

    def verify(self) -> None:
        try:
            simplejpeg.decode_jpeg(self._data, "gray", min_height=1, min_width=1, strict=True)
        except ValueError as error:
            if not self._is_harmless(str(error)):
                raise DataError(f"the JPEG is damaged ({error})") from None

    def _is_harmless(self, warning: str) -> bool:
        spare = re.search(r"(\d+) extraneous bytes before marker 0x(..)", warning)
        if spare is None:
            return not re.search("corrupt|premature|inconsistent", warning, re.IGNORECASE)
        if spare[2] != "d9":  # between header segments, unless it is a restart marker
            return not "d0" <= spare[2] <= "d7"
        # Writers leave zeros or text before the end marker. A decoder that lost its place
        # leaves compressed data there.
        end = self._data.find(END_OF_IMAGE, self._header.scan_offset)
        return self._data[end - int(spare[1]) : end].isascii()
